"""Pictures of how runs went: convergence, final values, basins and learning rates."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_rgba_array

from jaxgd.plot.common import (
    COLOURS,
    STATUS_COLOURS,
    axes_or_new,
    label_plane,
    legend_if_labelled,
    tracks_of,
)
from jaxgd.problem.layout import read_starts
from jaxgd.result import Result, Runs
from jaxgd.status import Status, has_failed

_MOST_DOTS = 20_000


def convergence(results: Any, *, axes: Any = None) -> Any:
    """The value's gap to the best one seen, and the gradient, against steps, on a pair of axes."""
    tracks = tracks_of(results)
    if axes is None:
        axes = plt.subplots(1, 2, figsize=(9, 3.8), sharex=True, layout="constrained")[1]
    sign = tracks[0].result._setting.sign
    best = np.nanmin(np.concatenate([sign * track.value for track in tracks]))
    for track in tracks:
        for ax, series in zip(axes, (sign * track.value - best, track.grad_norm), strict=True):
            ax.plot(
                np.where(series > 0, series, np.nan),
                ".-" if len(series) < 60 else "-",
                color=track.colour,
                label=track.label,
            )
    for ax, name in zip(axes, ("gap to the best value", "largest gradient component"), strict=True):
        ax.set(yscale="log", xlabel="step", ylabel=name)
        if max(len(track.x) for track in tracks) > 10 * min(len(track.x) for track in tracks):
            ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=0)
        ax.grid(alpha=0.3)
    legend_if_labelled(axes[0])
    return axes


def waterfall(runs: Runs, *, ax: Any = None) -> Any:
    """The final values, sorted and coloured by status. Each plateau is a minimum's value."""
    _require_one_problem(runs)
    ax, values, statuses = axes_or_new(ax), np.asarray(runs.value), np.asarray(runs.status)
    failed = has_failed(statuses)
    order = np.lexsort((runs._setting.sign * values, failed))
    ranks = np.unique(np.linspace(0, len(order) - 1, _MOST_DOTS).astype(int))
    # A failed start's value means nothing, so it is drawn just past the worst of the others.
    sound = values[~failed] if not failed.all() else np.zeros(1)
    worst = sound.max() if runs._setting.sign > 0 else sound.min()
    heights = np.where(failed, worst + 0.08 * runs._setting.sign * (np.ptp(sound) or 1), values)
    _scatter_by_status(ax, ranks + 1, heights[order[ranks]], statuses[order[ranks]], statuses)
    ax.set(xlabel="starts, best first", ylabel="final value")
    return ax


def hops(runs: Runs, *, ax: Any = None) -> Any:
    """Each walker's best value against hops, for `basin_hopping`. Lines that meet agree."""
    _require_one_problem(runs)
    ax, (counts, bests) = axes_or_new(ax), runs.best_by_hop
    lines = ax.plot(counts, bests.T, color=COLOURS[1], alpha=max(len(runs) ** -0.5, 0.1))
    lines[int(runs.best_index)].set(color=COLOURS[0], alpha=1, zorder=3, label="best walker")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="hops", ylabel="best value so far", xlim=(0, None))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def basins(
    runs: Runs, starts: Any, *, by: Any = None, plane: tuple[int, int] = (0, 1), ax: Any = None
) -> Any:
    """Each start coloured by the minimum that it reached, or grey if it did not converge."""
    _require_one_problem(runs)
    points, minima = np.asarray(read_starts(starts, many=True)[1].values), runs.minima(by)
    if len(points) != len(runs) or points.shape[1] < 2:
        raise ValueError("basins needs the starts that made these runs, in two variables or more.")
    ax, labels = axes_or_new(ax), np.asarray(minima.labels)
    palette = (
        to_rgba_array(COLOURS[:6])
        if len(minima) <= 6
        else plt.get_cmap("tab20")([*range(14), *range(16, 20)])
    )
    colours = np.where(labels[:, None] < 0, to_rgba_array("0.85"), palette[labels % len(palette)])
    size = np.clip(2e5 / len(points), 0.5, 40)
    ax.scatter(*points[:, plane].T, c=colours, s=size, linewidths=0, rasterized=True)
    ax.margins(0)
    ends = np.asarray(minima._points.flat())[:, plane]
    ax.plot(
        *ends.T,
        "*",
        color="white",
        markeredgecolor="black",
        markersize=13 if len(ends) < 30 else 6,
        scalex=False,
        scaley=False,
    )
    label_plane(ax, plane)
    return ax


def learning_rates(results: Result, rates: Any, *, y: str | None = None, ax: Any = None) -> Any:
    """How each run ended against its learning rate, for a sweep made with `Each(rates)`.

    Args:
        y: `"steps"` or `"value"`. By default it is the value if the runs saw `Batches`.
    """
    y = y or ("value" if results._setting.has_batches else "steps")
    if y not in ("steps", "value"):
        raise ValueError(f'y must be "steps" or "value", not {y!r}.')
    rates, heights = np.asarray(rates), np.asarray(getattr(results, y))
    if rates.ndim != 1 or heights.shape[:1] != rates.shape:
        raise ValueError("rates must be the vector that was given to the method as Each(rates).")
    ax, statuses = axes_or_new(ax), np.ravel(results.status)
    heights = np.maximum(heights.ravel(), 1) if y == "steps" else heights.ravel()
    # The value of a run that failed would squash the others, so it is marked at the top edge.
    shown = (statuses != Status.DIVERGED) & np.isfinite(heights) | (y == "steps")
    along = np.repeat(rates, len(heights) // len(rates))
    _scatter_by_status(ax, along[shown], heights[shown], statuses[shown], statuses)
    edge = {"transform": ax.get_xaxis_transform(), "clip_on": False, "linestyle": "none"}
    failed = along[~shown]
    ax.plot(failed, np.ones_like(failed), marker="^", color=STATUS_COLOURS[Status.DIVERGED], **edge)
    scale = "log" if np.all(heights[shown] > 0) else "linear"
    ax.set(xscale="log", yscale=scale, xlabel="learning rate", ylabel=y)
    return ax


def _scatter_by_status(
    ax: Any, x: np.ndarray, y: np.ndarray, shown: np.ndarray, counted: np.ndarray
) -> None:
    for status, colour in STATUS_COLOURS.items():
        if count := int(np.sum(counted == status)):
            among = shown == status
            ax.scatter(
                x[among],
                y[among],
                s=16,
                color=colour,
                linewidths=0,
                label=f"{status.name} ({count:,})",
            )
    ax.grid(alpha=0.3)
    ax.legend()


def _require_one_problem(runs: Any) -> None:
    if not isinstance(runs, Runs) or runs.value.ndim != 1:
        raise ValueError("This plot takes one problem's runs: what multistart returns, or runs[p].")
