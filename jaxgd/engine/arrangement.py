"""How wide the pool is and how its arrays lie, from the device and the cost of the objective."""

from typing import Any, NamedTuple

from jaxgd import verdict
from jaxgd.engine.task import Job
from jaxgd.problem.problem import batches, traits

PACKET = 16  # points that XLA evaluates for a kernel in one call

_CACHE_BYTES = 2**19  # the part of one core's cache that a pool should fill
_MOST_BYTES = 2**25  # of a pool that streams through memory anyway
_NARROWEST = 32  # XLA unrolls shorter lane axes, and then does not vectorise them
_WIDEST = 1024
_FEW_LANES = 8  # enough to share the cost of dispatching each kernel
_STREAMING_LANES = 32  # enough to share the cost of reading a matrix of data
_STREAMING = 32  # multiplications for each element made, above which that reading dominates
_LONG_AXIS = 100  # one start's arrays fill the SIMD registers without lanes
_SHORT_SUMS = 12  # terms
_TICK_OPERATIONS = 20  # of the engine's own
_GPU_BYTES = 2**31
_GPU_WIDEST = 2**18
_GPU_BUSY = 2**22  # operations in a tick, below which launching its kernels takes longer
_NARROWING = 16
_GPU_TICKS = 8  # between tests on the host; a plain rule's are cheaper, and it gets more


class Arrangement(NamedTuple):
    width: int
    ticks: int  # on a GPU, between tests on the host
    on_cpu: bool
    narrow: int = 0  # on a GPU, the width of a second pool for the last starts, if there is one
    rows_last: bool = False  # SIMD runs along one start's arrays, and not across the lanes


class _Lane(NamedTuple):
    """What one start needs."""

    gradients: int  # for each tick
    state_bytes: int
    all_bytes: int  # with its own data, and the objective's intermediates
    has_own_data: bool


def arrange(job: Job, size: int, itemsize: int, starts: int, platform: str) -> Arrangement:
    """The pool for a block of `starts`."""
    lane = _lane_of(job, size, itemsize)
    if platform != "cpu":
        return _wide(job, size, itemsize, starts)
    if width := _lanes_last(job, starts, lane):
        return Arrangement(width, 1, True)
    return Arrangement(_lanes_first(job, starts, lane), 1, True, rows_last=True)


def _wide(job: Job, size: int, itemsize: int, starts: int) -> Arrangement:
    """A GPU's pool. A gradient may save every intermediate, so all of them are counted."""
    method, kind = job.outline.method, traits(job.outline.objective)
    (kept, gradients), own_data = method.footprint(size), _own_data(job)
    made = (kind.all_operations if own_data else kind.operations) - kind.matrix_operations
    # A lane's state is there before and after each choice, and in the ledger.
    numbers = 3 * (kept + verdict.footprint(size) + own_data) + gradients * (made + kind.largest)
    width = min(_GPU_WIDEST, _GPU_BYTES // (itemsize * numbers), starts)
    if width < 2 or not batches(job.outline.objective):
        return Arrangement(1, 1, on_cpu=False)
    work = width * _tick_operations(job, size)
    narrow = width // _NARROWING if work > _GPU_BUSY and width >= 2 * _NARROWING else 0
    ticks = _GPU_TICKS if method.safeguarded else 4 * _GPU_TICKS
    return Arrangement(width, 1 if kind.iterates else ticks, False, narrow)


def arrange_packet(job: Job, size: int, itemsize: int, starts: int) -> Arrangement:
    """The lanes that evaluate the objective for a kernel."""
    width = _lanes_first(job, starts, _lane_of(job, size, itemsize))
    return Arrangement(min(width, PACKET), 1, True, rows_last=True)


def _lane_of(job: Job, size: int, itemsize: int) -> _Lane:
    kept, gradients = job.outline.method.footprint(size)
    own_data, largest = _own_data(job), traits(job.outline.objective).largest
    numbers = kept + verdict.footprint(size) + own_data + 2 * gradients * largest
    return _Lane(gradients, itemsize * kept, itemsize * numbers, own_data > 0)


def _lanes_last(job: Job, starts: int, lane: _Lane) -> int:
    """The width of a CPU pool whose SIMD runs across the lanes, or 0 if that does not pay."""
    kind = traits(job.outline.objective)
    is_long = kind.longest >= _LONG_AXIS and not kind.gathers  # gathers need lanes to vectorise
    fits = _NARROWEST * max(lane.all_bytes, 8 * lane.state_bytes) <= 8 * _CACHE_BYTES
    if kind.irregular or starts < _NARROWEST // 2 or is_long or not fits:
        return 0
    return max(_NARROWEST, _power_of_two(min(_CACHE_BYTES // lane.all_bytes, _WIDEST, starts // 8)))


def _lanes_first(job: Job, starts: int, lane: _Lane) -> int:
    """The width of a CPU pool whose SIMD runs along each start's own arrays."""
    kind = traits(job.outline.objective)
    if kind.irregular:
        return 1
    streams = kind.matrix_operations >= _STREAMING * kind.largest and not lane.has_own_data
    if streams and lane.gradients == 1:
        return _power_of_two(min(_STREAMING_LANES, _MOST_BYTES // lane.all_bytes, starts))
    return _power_of_two(min(_FEW_LANES, 4 * _CACHE_BYTES // lane.all_bytes, starts // 4))


def compiler_options(job: Job, size: int, platform: str) -> dict[str, Any]:
    if platform != "cpu":
        return {}
    # LLVM's level 3 is slow, and pays only by unrolling longer sums. At level 1, a start's
    # rounding would depend on its lane.
    level = 2 if max(size, traits(job.outline.objective).largest) <= _SHORT_SUMS else 3
    return {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": level}


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _own_data(job: Job) -> int:
    """How many numbers of the objective's data differ from lane to lane."""
    function = job.outline.objective.function
    inputs: Any = list(function.code.jaxpr.invars)
    del inputs[len(function.constants)]  # x
    return sum(var.aval.size for var, axes in zip(inputs, job.axes, strict=False) if axes)


def block_capacity(job: Job, size: int, share: int, platform: str) -> int:
    """The most starts in one block: a power of two, so that similar sweeps share their programs."""
    rows, elements = (2**14, 2**20) if platform == "cpu" else (2**21, 2**25)
    fitting = elements // (size + job.history * (size + 2))
    return min(rows, _power_of_two(fitting), 1 << (share - 1).bit_length())


def seconds_per_tick(job: Job, size: int, platform: str) -> float:
    """A first guess for one start, used until its time is measured."""
    return _tick_operations(job.of_steps(), size) * (1e-9 if platform == "cpu" else 1e-11)


def _tick_operations(job: Job, size: int) -> int:
    kept, gradients = job.outline.method.footprint(size)
    return _TICK_OPERATIONS + kept + gradients * traits(job.outline.objective).operations
