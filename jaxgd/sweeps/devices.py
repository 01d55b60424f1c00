"""Which devices do the work, and how several share it."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import threadpoolctl
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from jaxgd.trees import PyTree

Devices = tuple[Any, ...]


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


def device_of(arrays: list[Any]) -> Any:
    """Where JAX would compute with these arrays."""
    for array in arrays:
        if isinstance(array, jax.Array) and array.committed:
            return array.addressable_shards[0].device
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def workers_on(devices: Devices, leave_a_core: bool) -> list[Any]:
    """A device for each thread. One XLA loop keeps one core busy, so a CPU gets many threads.

    Code that waits on XLA's own threads must leave a core, or all of them may wait for ever.
    """
    local = [device for device in devices if device.process_index == jax.process_index()]
    if not local:
        raise ValueError("devices holds none of this process's devices. Pass jax.devices().")
    if local[0].platform != "cpu":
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


def exchange(tables: PyTree, devices: Devices) -> None:
    """Fill in, in place, the rows that other processes worked on."""
    if len({device.process_index for device in devices}) == 1:
        return
    for table in jax.tree.leaves(tables):
        shares = [share_of(process, devices, len(table)) for process in range(jax.process_count())]
        own = shares[jax.process_index()]
        padded = np.zeros((max(map(len, shares)), *table.shape[1:]), table.dtype)
        padded[: len(own)] = table[own.start : own.stop]
        for share, part in zip(shares, multihost_utils.process_allgather(padded), strict=True):
            table[share.start : share.stop] = part[: len(share)]


def sharded(
    function: Callable[[PyTree, PyTree], PyTree], devices: Devices
) -> Callable[..., PyTree]:
    """`function(shared, rows)` under a trace, with the rows split evenly among the devices."""
    whole, split = PartitionSpec(), PartitionSpec("starts")
    mesh = Mesh(np.array(devices), ("starts",))
    return jax.shard_map(
        function, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
