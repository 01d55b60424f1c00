"""Launching PTX on an NVIDIA card. This is all that only a card can run."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.target.ptx import LIBRARY, ptx_of
from jaxgd.kernel.target.thread import ENTRY

_STACK_SHARE = 8  # of the card's memory; by default JAX leaves a quarter
_WARP = 32  # threads, which make one block
_FEWEST_WARPS, _MOST_WARPS = 4, 64  # for each processor
_PROPERTIES = (
    "COMPUTE_CAPABILITY_MAJOR",
    "COMPUTE_CAPABILITY_MINOR",
    "MULTIPROCESSOR_COUNT",
    "MAX_THREADS_PER_MULTIPROCESSOR",
)


class Card:
    """The threads' code, loaded for every card of the process."""

    library = LIBRARY

    def __init__(self, texts: Sequence[str]) -> None:
        major, minor, self.processors, threads = _properties()
        code = ptx_of(texts, 10 * major + minor).encode() + b"\0"
        library = _call(driver.cuLibraryLoadData, code, [], [], 0, [], [], 0)
        weakref.finalize(self, driver.cuLibraryUnload, library).atexit = False
        kernel = _call(driver.cuLibraryGetKernel, library, ENTRY.encode())
        self.kernel = driver.CUfunction(int(kernel))
        # The driver reserves a stack for every thread that the card can hold, beside JAX's memory.
        size = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        stack = _call(driver.cuKernelGetAttribute, size, kernel, 0)
        most = _call(driver.cuDeviceTotalMem, 0) // (_STACK_SHARE * self.processors * threads)
        if stack > most:
            raise Unsupported(f"its size: a thread needs {stack:,} bytes, and has {most:,}")

    def launch(self, context: Any, buffers: Sequence[Any], rows: int) -> None:
        """On XLA's stream, without waiting. Few rows are spread over many warps."""
        addresses = np.array([b.__cuda_array_interface__["data"][0] for b in buffers], np.uint64)
        arguments = addresses.ctypes.data + 8 * np.arange(len(buffers), dtype=np.uint64)
        threads = min(-(-rows // (self.processors * _FEWEST_WARPS)), _WARP)
        blocks = min(-(-rows // threads), self.processors * _MOST_WARPS)
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(
            driver.cuLaunchKernel, self.kernel, *shape, 0, context.stream, arguments.ctypes.data, 0
        )


@functools.cache
def _properties() -> list[int]:
    _call(driver.cuInit, 0)
    kinds = (getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{n}") for n in _PROPERTIES)
    return [_call(driver.cuDeviceGetAttribute, kind, 0) for kind in kinds]


def _call(function: Any, *arguments: Any) -> Any:
    code, *results = function(*arguments)
    if code != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(
            f'The GPU kernel failed in {function.__name__} with {code.name}. Try backend="xla".'
        )
    return results[0] if results else None
