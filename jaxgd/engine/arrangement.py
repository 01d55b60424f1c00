"""How wide the pool is, from the device and the cost of the objective."""

from typing import Any, NamedTuple

from jaxgd.engine.task import Job, Phase
from jaxgd.linalg.dense import DENSE_LIMIT
from jaxgd.problem.problem import traits

_CPU_CACHE_BYTES = 2**19  # the part of one core's cache that a pool should fill
_CPU_NARROWEST = 32  # XLA unrolls shorter loops, and then does not vectorise them
_CPU_WIDEST = 1024
_SMALL = 6  # variables
_COSTLY = 10_000  # operations in one evaluation
_CPU_MOST_BYTES = 2**25
_GPU_BYTES = 2**30
_GPU_WIDEST = 2**17


class Arrangement(NamedTuple):
    width: int
    ticks: int  # between refills; on a GPU, also between tests on the host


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
        return Arrangement(max(width, 1), 2 * ticks)
    # Lanes turn products with a shared matrix into one matrix product, which pays at any size.
    most = _CPU_MOST_BYTES if kind.multiplies and not own_data else 8 * _CPU_CACHE_BYTES
    is_few = starts < _CPU_NARROWEST // 2 or (phase == Phase.RESCUE and size > _SMALL)
    is_shared = phase >= Phase.SCREEN and shares_verdicts(job, size, platform)
    if kind.irregular or is_few or is_shared or _CPU_NARROWEST * lane_bytes > most:
        return Arrangement(1, ticks)
    fitting = min(_CPU_CACHE_BYTES // lane_bytes, _CPU_WIDEST, starts // 8)
    if phase in (Phase.RESCUE, Phase.PROBE):  # few starts come here
        fitting = 0
    return Arrangement(max(_CPU_NARROWEST, 1 << max(fitting.bit_length() - 1, 0)), ticks)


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
    fitting = max(elements // (size + job.history * (size + 2) // 8), 1)
    return min(rows, 1 << (fitting.bit_length() - 1), 1 << (share - 1).bit_length())


def estimated_seconds(job: Job, size: int, platform: str) -> float:
    """A first guess at one start's time, used until one is measured."""
    task = job.outline
    kept, gradients = task.method.footprint(size)
    ticks = 50 if task.method.safeguarded else 1000
    seconds_per_operation = 1e-9 if platform == "cpu" else 1e-11
    return ticks * (kept + gradients * traits(task.objective).operations) * seconds_per_operation
