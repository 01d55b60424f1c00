"""A compiled kernel, and running it on NumPy tables."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxgd.kernel.host import Host
from jaxgd.kernel.pool import Pool, PyTree, Work
from jaxgd.kernel.target.machine import Cpu, Loaded, lanes_for, scratch_bytes, unit_of
from jaxgd.kernel.target.rows import Entry, Word
from jaxgd.kernel.target.storage import ALIGNMENT

_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


class Cancellation:
    """Set it from any thread, and the kernels that were given it soon return, unfinished."""

    def __init__(self) -> None:
        self.flags = _aligned(ALIGNMENT)  # all alike
        self.flags[:] = 0

    def set(self) -> None:
        self.flags[:] = 1

    def __bool__(self) -> bool:
        return bool(self.flags[0])


class Kernel:
    """Making one traces and translates, and may raise `Unsupported`. LLVM runs on first use.

    Args:
        shared: examples of what all rows read.
        row: examples of one row's own inputs.
        dtype: the float that most of the work is in, which sets the number of lanes.
        functions: a dict that kernels share, so that a jitted function is compiled once for all.
        packet: if the work asks the host, how many lanes share the cost of a call.
    """

    def __init__(
        self,
        work: Work,
        shared: PyTree,
        row: PyTree,
        dtype: Any,
        functions: dict[Any, Any] | None = None,
        cpu: Cpu | None = None,
        packet: int = 0,
    ) -> None:
        self.cpu, self.dtype = cpu or Cpu.host(), np.dtype(dtype)
        pool = Pool(work, shared, row, {} if functions is None else functions)
        self.shared, self.inputs, self.outputs = pool.shared, pool.inputs, pool.outputs
        self.trail = (
            None if pool.note is None else pool.note.update(shape=(work.trail, *pool.note.shape))
        )
        lanes = lanes_for(pool.function, self.cpu, 8 * self.dtype.itemsize, packet)
        self.width, self.scratch_bytes = lanes.width, scratch_bytes(pool.function, lanes)
        first_word = Word.TABLES + 2 * len(self.inputs) + len(jax.tree.leaves(self.outputs))
        entry = Entry(
            "entry", [], [], pool=pool.function, first_word=first_word, is_x86=self.cpu.is_x86
        )
        self.unit = unit_of(entry, lanes)
        self._loaded: Loaded | None = None
        self._loading = threading.Lock()

    def load(self) -> Loaded:
        with self._loading:
            self._loaded = self._loaded or Loaded(self.unit, self.cpu)
            return self._loaded

    def load_in_background(self) -> None:
        """LLVM lets other threads run Python meanwhile."""
        threading.Thread(target=self.load, name="jaxgd compiler").start()

    def run(
        self,
        shared: Sequence[Any],
        inputs: Sequence[tuple[Any, np.ndarray | None]],
        outputs: Sequence[np.ndarray],
        queue: np.ndarray,
        trail: np.ndarray | None = None,
        cancellation: Cancellation | None = None,
        host: Host | None = None,
    ) -> None:
        """Work through the rows in `queue`, on this thread. All are given as flat lists of leaves.

        Args:
            inputs: for each, a table, and the place of each row in it or None for the row itself.
            outputs: tables to write in. They may be the inputs' tables too.
            host: answers `ask_host`, in the kernel's dtype.
        """
        count = min(len(table) for table in (*outputs, *([] if self.trail is None else [trail])))  # type: ignore[arg-type]
        queue, own_places = _indices(queue, count), np.arange(count, dtype=np.int32)
        cancellation = Cancellation() if cancellation is None else cancellation
        tables = [queue if self.trail is None else _writable(trail, self.trail)]
        for n, aval in self.inputs.items():
            table, places = inputs[n]
            if len(table if places is None else places) < count:
                raise ValueError("An input has fewer rows than the outputs.")
            table = _readable(table, (len(table), *aval.shape), aval.dtype)
            tables += [table, own_places if places is None else _indices(places, len(table))]
        tables += map(_writable, outputs, jax.tree.leaves(self.outputs))
        tables += [_readable(shared[n], aval.shape, aval.dtype) for n, aval in self.shared.items()]
        if len(outputs) != len(jax.tree.leaves(self.outputs)):
            raise ValueError("Each output needs a table.")
        memory = _aligned(self.unit.stack_bytes + self.scratch_bytes)
        failures: list[BaseException] = []
        callback = host and self._callback(host, memory, cancellation, failures)
        to_host = (callback and ctypes.cast(callback, ctypes.c_void_p).value) or 0
        words = [_address(cancellation.flags), 0, len(queue), self.width, to_host, 0]
        control = np.array([*words, *map(_address, (queue, *tables))], np.uint64)
        self.load().call(_address(memory) + self.unit.stack_bytes, _address(control))
        if failures:
            raise failures[0]

    def _callback(
        self, host: Host, memory: np.ndarray, cancellation: Cancellation, failures: list[Any]
    ) -> Any:
        first = _address(memory)

        def lanes_at(address: int, size: int, dtype: Any) -> np.ndarray:
            return np.ndarray((size, self.width), dtype, memory, address - first).T

        def answer(topic: int, asked: int, told: int, *addresses: int) -> None:
            try:
                rows = lanes_at(addresses[0], 1, np.int64)[:, 0]
                lanes, answers = np.flatnonzero(rows >= 0), lanes_at(addresses[2], told, self.dtype)
                answers[...] = np.nan
                if len(lanes) and not cancellation:
                    questions = lanes_at(addresses[1], asked, self.dtype)[lanes]
                    answers[lanes] = host(topic, rows[lanes], questions)
            except BaseException as failure:  # it cannot pass through the machine code
                failures.append(failure)
                cancellation.set()

        return _CALLBACK(answer)


def _aligned(length: int) -> np.ndarray:
    raw = np.empty(length + ALIGNMENT, np.uint8)
    return raw[-_address(raw) % ALIGNMENT :][:length]


# The machine code trusts its addresses, so everything that they rest on is checked here.


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _indices(indices: np.ndarray, count: int) -> np.ndarray:
    indices = np.array(indices, np.int32)
    if indices.ndim != 1 or (indices.size and indices.view(np.uint32).max() >= count):
        raise ValueError("An index lies outside its table.")
    return indices


def _readable(array: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        array = np.asarray(array, dtype, order="C")
    if array.shape != shape:
        raise ValueError(f"The kernel was compiled for the shape {shape}, not {array.shape}.")
    return array


def _writable(table: Any, row: Any) -> np.ndarray:
    is_fit = (table.shape[1:], table.dtype) == (row.shape, row.dtype)
    if not (is_fit and table.flags.c_contiguous and table.flags.writeable):
        raise ValueError(f"An output needs a contiguous table with rows of {row}.")
    return table
