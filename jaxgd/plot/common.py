"""What the plots share: colours, axes, and the tracks of runs."""

from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from jaxgd.result import Result
from jaxgd.status import Status

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
STATUS_COLOURS = dict(zip(Status, (COLOURS[n] for n in (1, 3, 7, 5, 4, 0, 6, 2)), strict=True))


class Track(NamedTuple):
    """One run's history, without its padding."""

    label: str | None
    colour: str
    x: np.ndarray
    value: np.ndarray
    grad_norm: np.ndarray
    result: Result


def axes_or_new(ax: Any, **options: Any) -> Any:
    return ax or plt.subplots(layout="constrained", subplot_kw=options)[1]


def tracks_of(results: Any) -> list[Track]:
    if isinstance(results, Result):
        results = [results]
    named = results.items() if isinstance(results, dict) else [(None, each) for each in results]
    tracks = []
    for number, (label, batch) in enumerate(named):
        if not isinstance(batch, Result) or batch.history is None:
            raise ValueError("This plot needs results of runs made with history=True.")
        if label is None and len(named) > 1:
            label = batch.method
        for count, index in enumerate(np.ndindex(batch.value.shape)):
            one: Any = batch[index] if index else batch
            history, rows = one.history, int(one.steps) + 1
            columns = (history._points.flat(), history.value, history.grad_norm)
            colour = COLOURS[(number if len(named) > 1 else count) % len(COLOURS)]
            x, value, grad_norm = (np.asarray(column)[:rows] for column in columns)
            tracks.append(Track(None if count else label, colour, x, value, grad_norm, one))
    return tracks


def legend_if_labelled(ax: Any, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**options)


def label_plane(ax: Any, plane: tuple[int, int]) -> None:
    ax.set(xlabel=f"x[{plane[0]}]", ylabel=f"x[{plane[1]}]")
