"""Which back end runs a job. The choice depends on the job alone, and never on a clock."""

import functools
from typing import Any

import jax

from jaxgd import kernel
from jaxgd.engine.kernels import Kernels
from jaxgd.engine.task import Job
from jaxgd.problem.problem import traits

BACKENDS = ("xla", "kernel")

# Beyond these, XLA's library is faster: on long rows, on the verdict's matrices, and on products.
_MOST_OPERATIONS = 200_000  # in one evaluation
_MOST_VARIABLES = 128
_MOST_PRODUCTS = 1_000_000  # in one Hessian
_MOST_SCRATCH_BYTES = 2**28  # for each thread
_FEW_RUNS, _SHORT_CODE = 16, 200  # equations


def read_backend(backend: Any) -> str | None:
    if backend is not None and not (isinstance(backend, str) and backend in BACKENDS):
        raise ValueError(f'backend must be None, "kernel" or "xla", not {backend!r}.')
    return backend


def kernels_for(
    job: Job,
    arrays: list[Any],
    starts: Any,
    platform: str,
    backend: str | None,
    traced_runs: int | None = None,
) -> Kernels | None:
    """The job's kernels, or None if XLA is to run it. Only the types of the arrays are read.

    Args:
        traced_runs: the number of runs, if the call is part of a compiled program.
    """
    kind, size = traits(job.outline.objective), starts.shape[-1]
    is_large = kind.all_operations > _MOST_OPERATIONS or size > _MOST_VARIABLES
    is_large |= kind.matrix_operations * size > _MOST_PRODUCTS
    # Leaving a compiled program for the kernel costs more than a few starts do.
    is_brief = traced_runs is not None and traced_runs < _FEW_RUNS and kind.equations < _SHORT_CODE
    if backend == "xla" or (backend is None and (is_large or is_brief)):
        return None
    built: Kernels | str = f"the platform {platform}, as it runs on CPUs alone"
    if platform == "cpu":
        types = tuple(_type_for_one(a, len(axes)) for a, axes in zip(arrays, job.axes, strict=True))
        dtype = jax.dtypes.canonicalize_dtype(starts.dtype)
        built = _build(job, types, size, dtype, jax.config.jax_enable_x64)  # type: ignore[attr-defined]
    if isinstance(built, Kernels):
        return built
    if backend is None:
        return None
    raise ValueError(
        f'backend="kernel" cannot take this problem, because of {built}. '
        "Leave backend=None, and XLA will run it."
    )


def _type_for_one(array: Any, leading: int) -> jax.ShapeDtypeStruct:
    own = jax.typeof(array)
    return jax.ShapeDtypeStruct(own.shape[leading:], own.dtype, weak_type=own.weak_type)


@functools.lru_cache(maxsize=16)
def _build(job: Job, types: tuple[Any, ...], size: int, dtype: Any, x64: bool) -> Kernels | str:
    """The kernels, or what stands in their way."""
    try:
        kernels = Kernels(job, types, size, dtype, x64)
    except kernel.Unsupported as obstacle:
        return str(obstacle)
    if kernels.scratch_bytes > _MOST_SCRATCH_BYTES:
        return (
            f"its size: it needs {kernels.scratch_bytes >> 20:,} MiB for each thread, "
            f"and the limit is {_MOST_SCRATCH_BYTES >> 20}"
        )
    return kernels
