"""Which back end runs a job. The choice depends on the job alone, and never on a clock."""

import functools
from typing import Any

import jax

from jaxgd import kernel
from jaxgd.engine.arrangement import Arrangement, arrange_packet
from jaxgd.engine.hosting import Hosted
from jaxgd.engine.kernels import Kernels
from jaxgd.engine.task import Job
from jaxgd.engine.threads import Threads
from jaxgd.meshes import off_mesh
from jaxgd.problem.problem import traits

BACKENDS = ("xla", "kernel")

type Compiled = Kernels | Threads | None
"""What our own compiler made of a job: for a CPU, for a GPU, or nothing."""

# Beyond these, XLA's library is faster: on long rows, on a method's matrices, and on products.
_MOST_OPERATIONS = 200_000  # in one evaluation
_MOST_VARIABLES = 128  # unless a CPU's kernel runs alone, and the method keeps no matrix
_MOST_PRODUCTS, _FEW_PRODUCTS = 1_000_000, 100_000  # in one Hessian; in one evaluation
_FULL_LANES, _MOST_SHARED_PRODUCTS = 8, 10_000_000  # runs; and the products in a tick for so many
_LONG_SUMS = 32  # terms; with fewer, the work on their results costs more than the products
_MOST_ANSWERED = 200_000  # numbers in a Jacobian that XLA hands to a kernel
_MOST_SCRATCH_BYTES = {"cpu": 2**28, "gpu": 2**16}  # for each thread
_WORTH_A_CALL, _MANY_RUNS = 20_000, 2048  # or else calls to XLA cost more than compiling it all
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
    runs: int,
    is_compiled: bool = False,
) -> Compiled:
    """The job's kernels, or None if XLA is to run it all. Only the types of the arrays are read.

    Args:
        is_compiled: the call is part of a compiled program.
    """
    kind, size = traits(job.of_steps().outline.objective), starts.shape[-1]
    # Leaving a compiled program for the kernel costs more than a few starts do.
    is_brief = (
        is_compiled and platform == "cpu" and runs < _FEW_RUNS and kind.equations < _SHORT_CODE
    )
    (kept, gradients), is_long = job.outline.method.footprint(size), size > _MOST_VARIABLES
    is_too_long = is_long and (platform != "cpu" or kept >= size**2)
    if backend == "xla" or (backend is None and (is_brief or is_too_long)):
        return None
    types = tuple(_type_for_one(a, len(axes)) for a, axes in zip(arrays, job.axes, strict=True))
    dtype = jax.dtypes.canonicalize_dtype(starts.dtype)

    def build(packet: Arrangement | None) -> Kernels | Threads | str:
        with off_mesh():
            return _build(job, types, size, dtype, jax.config.jax_enable_x64, platform, packet)  # type: ignore[attr-defined]

    if backend == "kernel":
        if not isinstance(built := build(None), str):
            return built
        raise ValueError(
            f'backend="kernel" cannot take this problem, because of {built}. '
            "Leave backend=None, and XLA will run it."
        )
    products = kind.matrix_operations
    suits_lanes = not kind.irregular and kind.all_operations <= 2 * kind.operations
    if platform == "cpu" and runs >= _FULL_LANES and suits_lanes:
        is_large = products > max(_MOST_SHARED_PRODUCTS / gradients, _LONG_SUMS * kind.largest)
    else:
        is_large = kind.all_operations > _MOST_OPERATIONS
        is_large |= products * size > _MOST_PRODUCTS and (gradients > 1 or products > _FEW_PRODUCTS)
    # A few threads leave a GPU idle, while XLA spreads one evaluation over all of it.
    is_large |= platform == "gpu" and kind.operations > _WORTH_A_CALL and runs < _MANY_RUNS
    if not is_large and not isinstance(built := build(None), str):
        return built
    is_cheap = kind.operations < _WORTH_A_CALL and not kind.irregular
    is_bulky = job.outline.objective.output_size * size > _MOST_ANSWERED
    is_declined = is_long or is_bulky or job.outline.minibatch or (is_cheap and runs > _MANY_RUNS)
    if is_compiled or platform != "cpu" or is_declined:
        return None
    built = build(arrange_packet(job, size, dtype.itemsize, runs))
    return built if isinstance(built, Kernels) else None


def is_kernel_alone(kernels: Compiled) -> bool:
    return kernels.hosted is None if isinstance(kernels, Kernels) else kernels is not None


def _type_for_one(array: Any, leading: int) -> jax.ShapeDtypeStruct:
    own = jax.typeof(array)
    return jax.ShapeDtypeStruct(own.shape[leading:], own.dtype, weak_type=own.weak_type)


@functools.lru_cache(maxsize=16)
def _build(
    job: Job,
    types: tuple[Any, ...],
    size: int,
    dtype: Any,
    x64: bool,
    platform: str,
    packet: Arrangement | None,
) -> Kernels | Threads | str:
    """The kernels, or what stands in their way. With a `packet`, XLA evaluates the objective."""
    if platform not in _MOST_SCRATCH_BYTES:
        return "its device, which is neither a CPU nor an NVIDIA GPU"
    kernels: Kernels | Threads
    try:
        if platform == "cpu":
            kernels = Kernels(job, types, size, dtype, x64, packet and Hosted(job, types, packet))
        else:
            kernels = Threads(job, types, size, dtype, x64)
        if kernels.scratch_bytes > (most := _MOST_SCRATCH_BYTES[platform]):
            return (
                f"its size: it needs {kernels.scratch_bytes:,} bytes for each thread, "
                f"and the limit is {most:,}"
            )
        if isinstance(kernels, Threads):
            kernels.kernel.load()
    except kernel.Unsupported as obstacle:
        return str(obstacle)
    return kernels
