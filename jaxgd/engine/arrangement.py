"""How wide the pool is, from the device and the cost of the objective."""

from typing import Any, NamedTuple

from jaxgd.engine.task import Job, Phase
from jaxgd.linalg.dense import DENSE_LIMIT, SWEEP_LIMIT
from jaxgd.problem.problem import traits

_CPU_CACHE_BYTES = 2**19  # the part of one core's cache that a pool should fill
_CPU_NARROWEST = 32  # XLA unrolls shorter lane axes, and then does not vectorise them
_CPU_WIDEST = 1024
_CPU_MOST_BYTES = 2**25
_FEW_LANES = 8  # enough to share the cost of dispatching each kernel
_STREAMING_LANES = 32  # enough to share the cost of reading a matrix of data
_STREAMING = 32  # multiplications for each element made, above which that reading dominates
_LONG_ARRAYS = 256  # elements: one start's arrays fill the SIMD registers without lanes
_SHORT_SUMS = 12  # terms
_SMALL = 6  # variables
_FINE = 64  # variables
_COSTLY = 10_000  # operations in one evaluation
_GPU_BYTES = 2**30
_GPU_WIDEST = 2**17


class Arrangement(NamedTuple):
    width: int
    ticks: int  # between refills; on a GPU, also between tests on the host
    on_cpu: bool
    rows_last: bool = False  # SIMD runs along one start's arrays, and not across the lanes
    fuses: bool = False  # the work is so fine that it should be one kernel


def arrange(
    job: Job, phase: Phase, size: int, itemsize: int, starts: int, platform: str
) -> Arrangement:
    """The pool for one stage of a block of `starts`."""
    task = job.outline
    kind = traits(task.objective)
    method = task.rescue if phase == Phase.RESCUE and task.rescue else task.method
    kept, gradients = method.footprint(size)
    if phase >= Phase.SCREEN:
        kept, gradients = (6 * size**2, size) if size <= DENSE_LIMIT else (64 * size, 2)
    own_data = _own_data(job)
    lane_bytes = itemsize * (kept + own_data + 2 * gradients * kind.largest)
    ticks = (4 if gradients > 1 else 8) if method.safeguarded else 32

    if platform != "cpu":
        width = min(_GPU_WIDEST, _GPU_BYTES // lane_bytes, starts)
        return Arrangement(max(width, 1), 2 * ticks, on_cpu=False)

    is_rare = phase in (Phase.RESCUE, Phase.PROBE)  # few starts come here
    is_shared = phase >= Phase.SCREEN and shares_verdicts(job, size, platform)
    calls_lapack = phase == Phase.PROBE or (gradients > 2 and size > SWEEP_LIMIT)
    is_long = kind.largest >= _LONG_ARRAYS and not kind.gathers
    # Gathers vectorise only across lanes, and a verdict's matrices are read only a few times.
    room = _CPU_CACHE_BYTES * (8 if kind.gathers or phase >= Phase.SCREEN else 1)
    is_few = starts < _CPU_NARROWEST // 2 or is_shared or (phase == Phase.RESCUE and size > _SMALL)
    if not (kind.irregular or is_long or is_few) and _CPU_NARROWEST * lane_bytes <= room:
        fitting = 0 if is_rare else min(_CPU_CACHE_BYTES // lane_bytes, _CPU_WIDEST, starts // 8)
        width = max(_CPU_NARROWEST, _power_of_two(fitting))
        return Arrangement(width, ticks, True, fuses=not (calls_lapack or kind.gathers))

    if kind.irregular or is_rare or phase >= Phase.SCREEN:
        width = 1
    elif kind.matrix_operations >= _STREAMING * kind.largest and not own_data and gradients == 1:
        width = min(_STREAMING_LANES, _CPU_MOST_BYTES // lane_bytes, starts)
    else:
        width = min(_FEW_LANES, 4 * _CPU_CACHE_BYTES // lane_bytes, starts // 4)
    width = _power_of_two(width)
    is_fine = width == 1 and kind.operations < _COSTLY and size < _FINE and not calls_lapack
    return Arrangement(width, ticks, True, rows_last=True, fuses=is_fine)


def compiler_options(job: Job, size: int, platform: str) -> dict[str, Any]:
    if platform != "cpu":
        return {}
    # LLVM's highest level takes twice as long, and pays only by unrolling longer sums.
    is_short = max(size, traits(job.outline.objective).largest) <= _SHORT_SUMS
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": 1 if is_short else 3,
    }


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _own_data(job: Job) -> int:
    """How many numbers of the objective's data differ from lane to lane."""
    function = job.outline.objective.function
    first = len(function.constants)
    inputs: Any = function.code.jaxpr.invars[first + 1 :]
    return sum(var.aval.size for var, axes in zip(inputs, job.axes[first:], strict=False) if axes)


def shares_verdicts(job: Job, size: int, platform: str) -> bool:
    """Whether a verdict costs enough to take ends one by one, and skip those that coincide."""
    kind = traits(job.outline.objective)
    costly = (
        kind.irregular
        or size > DENSE_LIMIT
        or (kind.multiplies and size > _SMALL and kind.operations > _COSTLY)
    )
    return costly and platform == "cpu" and not any(job.axes)


def block_capacity(job: Job, size: int, share: int, platform: str) -> int:
    """The most starts in one block: a power of two, so that similar sweeps share their programs."""
    rows, elements = (2**14, 2**20) if platform == "cpu" else (2**21, 2**25)
    fitting = elements // (size + job.history * (size + 2))
    return min(rows, _power_of_two(fitting), 1 << (share - 1).bit_length())


def estimated_seconds(job: Job, size: int, platform: str) -> float:
    """A first guess at one start's time, used until one is measured."""
    task = job.outline
    kept, gradients = task.method.footprint(size)
    ticks = 50 if task.method.safeguarded else 1000
    seconds_per_operation = 1e-9 if platform == "cpu" else 1e-11
    return ticks * (kept + gradients * traits(task.objective).operations) * seconds_per_operation
