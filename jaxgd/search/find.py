"""A search that draws its own starts, until more are unlikely to find anything new."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.problem.bounds import read_bounds
from jaxgd.problem.each import STARTS, axes_of, values_of
from jaxgd.problem.layout import read_starts
from jaxgd.problem.periods import read_period
from jaxgd.result import Runs
from jaxgd.search.minima import Minima
from jaxgd.search.sample import like_sides, sample
from jaxgd.solve import multistart
from jaxgd.trees import PyTree, is_staged, require_eager

_ONE_PROBLEM = "find_minima takes one problem. For Each(...), use multistart."
_SMALLEST_ROUND, _LARGEST_ROUND = 64, 2**15


def find_minima(
    f: Callable[..., Any],
    *,
    key: jax.Array,
    bounds: Any = None,
    period: PyTree = None,
    region: Any = None,
    like: PyTree = None,
    max_starts: int = 2**17,
    unseen: float = 1e-4,
    by: Any = None,
    kind: str = "sobol",
    log: bool = False,
    scale: PyTree = 1.0,
    checkpoint: Any = None,
    **options: Any,
) -> Minima:
    """The distinct minima of `f`, from rounds of starts. `stopped_by` says what ended the search.

    Args:
        bounds: they confine the runs.
        period: as for `minimize`.
        region: `(lower, upper)` to draw starts from; by default the bounds. Where it is open, a
            periodic variable has one whole turn.
        max_starts: the most starts to spend.
        unseen: stop once the estimated chance that a further start finds a new minimum is under
            this. So small an estimate takes at least `1 / unseen` starts.
        by: as for `Runs.minima`.
        like, kind, log, scale: as for `sample`.
        checkpoint, options: as for `multistart`.

    >>> double_well = lambda x: (x**2 - 1) ** 2
    >>> len(find_minima(double_well, bounds=(-3, 3), key=jax.random.key(0), unseen=0.01))
    2
    """
    require_eager(
        (key, bounds, period, region, like, options, jnp.zeros(()) if is_staged() else None),
        "find_minima",
    )
    if not isinstance(max_starts, numbers.Integral) or max_starts < 1:
        raise ValueError(f"max_starts must be a whole number, at least 1, not {max_starts!r}.")
    if not 0 <= unseen <= 1:
        raise ValueError(f"unseen is a chance, from 0 to 1, not {unseen!r}.")
    region = bounds if region is None else region
    if period is not None:
        like = like_sides([*(region or ()), period]) if like is None else like
        region = _with_turns(region, period, like)
    if region is None and kind != "normal":
        raise ValueError("find_minima needs somewhere to draw starts: give region= or bounds=.")
    needed = math.ceil(1 / unseen) if unseen else max_starts
    # Rounds of one size share their compiled programs.
    size = min(max(1 << (needed - 1).bit_length(), _SMALLEST_ROUND), _LARGEST_ROUND)
    sample(key, 1, region, like, kind, log, scale)  # so that bad input is named by its checks

    rounds: list[Runs] = []
    spent = 0
    while True:
        starts = sample(
            jax.random.fold_in(key, len(rounds)),
            min(size, max_starts - spent),
            region,
            like,
            kind,
            log,
            scale,
        )
        folder = checkpoint and Path(checkpoint) / f"round-{len(rounds)}"
        rounds.append(
            multistart(f, starts, bounds=bounds, period=period, checkpoint=folder, **options)
        )
        require_eager(rounds[-1], "find_minima")
        if rounds[-1].value.ndim > 1:
            raise ValueError(_ONE_PROBLEM)
        spent += len(rounds[-1])
        if spent >= max_starts or (
            spent >= needed and (len(rounds) <= 16 or len(rounds).bit_count() == 1)
        ):
            minima = _joined(rounds).minima(by)
            if minima.unseen < unseen and spent >= needed:
                return dataclasses.replace(minima, stopped_by="unseen")
            if spent >= max_starts:
                return dataclasses.replace(minima, stopped_by="max_starts")


def _with_turns(region: Any, period: PyTree, like: PyTree) -> tuple[PyTree, PyTree]:
    layout = read_starts(like, many=False)[0]
    half = values_of(read_period(period, layout, None)) / 2
    sides: Any = read_bounds(region or (None, None), layout)
    if any(map(axes_of, sides)) or half.ndim > 1:
        raise ValueError(_ONE_PROBLEM)
    closed = (np.where(np.isinf(side) & (half > 0), np.sign(side) * half, side) for side in sides)
    lower, upper = (layout.assemble(layout.split(side)) for side in closed)
    return lower, upper


def _joined(rounds: list[Runs]) -> Runs:
    if len(rounds) == 1:
        return rounds[0]
    bare = [dataclasses.replace(runs, _source=None) for runs in rounds]  # type: ignore[arg-type]
    source = rounds[0]._source
    arrays = [
        jnp.concatenate([runs._source.arrays[n] for runs in rounds])
        if STARTS in axes
        else source.arrays[n]
        for n, axes in enumerate(source.axes)
    ]
    joined = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *bare)
    return dataclasses.replace(joined, _source=dataclasses.replace(source, arrays=arrays))
