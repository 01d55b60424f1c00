"""What a walker carries from hop to hop, and the options that all its hops share."""

from typing import Any, NamedTuple

import numpy as np

from jaxgd.problem.tracing import Traced

KINDS = 4  # of kick
MOST_HOPS = 2**24
MARKS = np.unique(np.append(0, np.geomspace(1, MOST_HOPS, 73).round())).astype(np.int32)
"""The hops at which a walker's best value is kept."""


class Find(NamedTuple):
    """The end of a descent, with all that a verdict needs of its past. `Record` has the fields."""

    x: Any
    value: Any
    travel: Any
    milestones: Any
    falls: Any
    units: Any
    steps: Any
    ending: Any


class Walker(NamedTuple):
    descents: Any  # so far, the one from the start included
    evaluations: Any
    x: Any  # the minimum that it accepted last
    value: Any
    best: Find
    found_at: Any
    bests: Any  # the best value at each of the marks
    spread: Any  # the same as the search's, or what the first descent showed
    sizes: Any  # the logarithm of a kick that just leaves a basin, for each kind, in spreads
    merits: Any  # how well each way of kicking has paid
    gap: Any  # a small but usual difference between neighbouring minima; zero until one is seen


class Hopping(NamedTuple):
    """One leg of a search. An option of None is left to adapt."""

    walker: Walker  # as the leg begins
    until: Any  # the count of descents at which the leg ends
    is_last: Any  # then the best is examined
    number: Any  # of the walker
    seed: Any
    spread: Any  # of each variable over the region of the search; zero if that is not known
    period: Any
    step: Any
    temperature: Any
    target: Any
    move: tuple[Traced, list[Any]] | None  # (seed, x, carried) -> x, and what x carries


def first_walker(size: int, dtype: Any) -> Walker:
    """In NumPy. It has not descended yet."""

    def reals(*shape: int, fill: float = 0) -> np.ndarray:
        return np.full(shape, fill, dtype)

    none, x, worst = np.zeros((), np.int32), reals(size), reals(fill=np.inf)
    best = Find(x, worst, x, reals(3, size), reals(3), x, none, none)
    bests, sizes = reals(len(MARKS), fill=np.inf), reals(KINDS, fill=-1.5)
    return Walker(none, none, x, worst, best, none, bests, x, sizes, reals(2 * KINDS), reals())
