"""Which devices do the work, and how several share it."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import threadpoolctl
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxgd.trees import PyTree, home_of, is_staged, is_traced

type Devices = tuple[Any, ...]


def read_devices(devices: Any) -> Devices | None:
    if devices is None:
        return None
    listed = np.ravel(np.asarray(getattr(devices, "devices", devices), dtype=object))
    if not len(listed) or not all(isinstance(device, jax.Device) for device in listed):
        raise TypeError(
            f"devices must be a list of devices, such as jax.devices(), not {devices!r}."
        )
    if len({device.platform for device in listed}) > 1:
        raise ValueError("devices mixes platforms. Give CPUs alone, or GPUs alone.")
    return tuple(dict.fromkeys(listed))


class Placement(NamedTuple):
    devices: Devices
    platform: str
    home: Any  # the device that results are committed to, or None

    def at_home(self, tree: PyTree) -> PyTree:
        """With nothing committed to another device than the results are."""
        if self.home is None or is_staged():
            return tree
        return jax.tree.map(
            lambda a: jax.device_put(a, self.home) if is_traced(a) or home_of(a) else a, tree
        )

    def has_room(self, tree: PyTree) -> bool:
        """Whether these arrays would leave most of an accelerator's memory free."""
        device = self.home or jax.local_devices()[0]
        needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
        return 4 * needed <= _memory_of(device)

    def keeps(self, ends: PyTree) -> bool:
        """Whether these ends can stay where they are made."""
        return self.platform != "cpu" and len(self.devices) == 1 and self.has_room(ends)


def place(devices: Devices | None, arrays: list[Any]) -> Placement:
    """On the devices that the user named, or else where JAX would compute with these arrays."""
    held = filter(None, map(home_of, arrays))
    home = devices[0] if devices and len(devices) == 1 else next(held, None)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if not (devices or home or isinstance(default, jax.Device)):
        default = jax.local_devices(backend=default)[0]
    devices = devices or (home or default,)
    return Placement(devices, devices[0].platform, home)


@functools.cache
def _memory_of(device: Any) -> float:
    return (device.memory_stats() or {}).get("bytes_limit", np.inf)


def workers_on(placement: Placement, leave_a_core: bool) -> list[Any]:
    """A device for each thread. One XLA loop keeps one core busy, so a CPU gets many threads.

    Code that waits on XLA's own threads must leave a core, or all of them may wait for ever.
    """
    local = [d for d in placement.devices if d.process_index == jax.process_index()]
    if not local:
        raise ValueError("devices holds none of this process's devices. Pass jax.devices().")
    if placement.platform != "cpu":
        return local
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = max(cores or 1, len(local)) - leave_a_core
    return [local[n % len(local)] for n in range(max(count, 1))]


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the LAPACK that JAX calls)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


_limiting = threading.Lock()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """With a thread on every core already, LAPACK's own threads only get in the way.

    The limit holds for the whole process, so of sweeps that overlap only the first sets it.
    """
    with contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


def share_of(process: int, devices: Devices, rows: int) -> range:
    """The rows that one process works on, in proportion to its devices."""
    before = sum(device.process_index < process for device in devices)
    own = sum(device.process_index == process for device in devices)
    return range(rows * before // len(devices), rows * (before + own) // len(devices))


def connect(devices: Devices) -> None:
    """The first collective times out if processes reach it far apart, as they may at the end."""
    if _has_several_processes(devices):
        multihost_utils.process_allgather(np.int32(0))


def _has_several_processes(devices: Devices) -> bool:
    return len({device.process_index for device in devices}) > 1


def exchange(tables: PyTree, devices: Devices) -> None:
    """Fill in, in place, the rows that other processes worked on."""
    if not _has_several_processes(devices):
        return
    for table in jax.tree.leaves(tables):
        shares = [share_of(process, devices, len(table)) for process in range(jax.process_count())]
        own = shares[jax.process_index()]
        padded = np.zeros((max(map(len, shares)), *table.shape[1:]), table.dtype)
        padded[: len(own)] = table[own.start : own.stop]
        for share, part in zip(shares, multihost_utils.process_allgather(padded), strict=True):
            table[share.start : share.stop] = part[: len(share)]


def pinned(array: Any, device: Any) -> Any:
    """Under a trace, this puts the whole program on the device."""
    if not is_staged():
        return jax.device_put(array, device)
    mesh = Mesh(np.array([device]), ("starts",))
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, PartitionSpec()))
