"""A search that draws its own starts, until more are unlikely to find anything new."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxgd.problem.each import STARTS
from jaxgd.result import Runs
from jaxgd.search.minima import Minima
from jaxgd.search.sample import sample
from jaxgd.solve import multistart
from jaxgd.trees import PyTree, is_staged, require_eager

_SMALLEST_ROUND, _LARGEST_ROUND = 64, 2**15


def find_minima(
    f: Callable[..., Any],
    *,
    key: jax.Array,
    bounds: Any = None,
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
        region: `(lower, upper)` to draw starts from; by default the bounds.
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
        (key, bounds, region, like, options, jnp.zeros(()) if is_staged() else None), "find_minima"
    )
    if not isinstance(max_starts, numbers.Integral) or max_starts < 1:
        raise ValueError(f"max_starts must be a whole number, at least 1, not {max_starts!r}.")
    if not 0 <= unseen <= 1:
        raise ValueError(f"unseen is a chance, from 0 to 1, not {unseen!r}.")
    region = bounds if region is None else region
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
        rounds.append(multistart(f, starts, bounds=bounds, checkpoint=folder, **options))
        require_eager(rounds[-1], "find_minima")
        if rounds[-1].value.ndim > 1:
            raise ValueError("find_minima takes one problem. For Each(...), use multistart.")
        spent += len(rounds[-1])
        if spent >= max_starts or (
            spent >= needed and (len(rounds) <= 16 or len(rounds).bit_count() == 1)
        ):
            minima = _joined(rounds).minima(by)
            if minima.unseen < unseen and spent >= needed:
                return dataclasses.replace(minima, stopped_by="unseen")
            if spent >= max_starts:
                return dataclasses.replace(minima, stopped_by="max_starts")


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
