"""Launching PTX on an NVIDIA card. This is all that only a card can run."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from jaxgd.kernel.target.ptx import LIBRARY, ptx_of
from jaxgd.kernel.target.thread import ENTRY

TUNE = {"warps": 64, "spread": 4, "block": 32}


class Card:
    """The threads' code, loaded for every card of the process."""

    library = LIBRARY

    def __init__(self, texts: Sequence[str]) -> None:
        major, minor, self.processors = _properties()
        library = _call(
            driver.cuLibraryLoadData,
            ptx_of(texts, 10 * major + minor).encode() + b"\0",
            [],
            [],
            0,
            [],
            [],
            0,
        )
        self.kernel = driver.CUfunction(
            int(_call(driver.cuLibraryGetKernel, library, ENTRY.encode()))
        )
        weakref.finalize(self, driver.cuLibraryUnload, library).atexit = False

    def launch(self, context: Any, buffers: Sequence[Any], rows: int) -> None:
        """On XLA's stream, without waiting. Few rows are spread over many warps."""
        addresses = np.array([b.__cuda_array_interface__["data"][0] for b in buffers], np.uint64)
        arguments = addresses.ctypes.data + 8 * np.arange(len(buffers), dtype=np.uint64)
        threads = min(-(-rows // (self.processors * TUNE["spread"])), TUNE["block"])
        blocks = min(-(-rows // threads), self.processors * TUNE["warps"] * 32 // TUNE["block"])
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(
            driver.cuLaunchKernel, self.kernel, *shape, 0, context.stream, arguments.ctypes.data, 0
        )


@functools.cache
def _properties() -> list[int]:
    names = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    _call(driver.cuInit, 0)
    kinds = (getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names)
    return [_call(driver.cuDeviceGetAttribute, kind, 0) for kind in kinds]


def _call(function: Any, *arguments: Any) -> Any:
    code, *results = function(*arguments)
    if code != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(
            f'The GPU kernel failed in {function.__name__} with {code.name}. Try backend="xla".'
        )
    return results[0] if results else None
