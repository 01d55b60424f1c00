"""Paths over the objective: on a curve, on contours, on a surface, and as a race."""

from collections.abc import Callable
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.colors import BoundaryNorm

from jaxgd.plot.common import Track, axes_or_new, label_plane, legend_if_labelled, tracks_of
from jaxgd.problem.objective import read_objective
from jaxgd.status import has_failed

_RESOLUTION = 160
_LEVELS = 18


class _Section:
    """The objective along one or two variables, through the end of the best run."""

    def __init__(
        self, f: Callable[..., Any], results: Any, args: Any, region: Any, plane: tuple[int, int]
    ) -> None:
        self.tracks = tracks_of(results)
        sign = self.tracks[0].result._setting.sign
        sound = [track for track in self.tracks if not has_failed(int(track.result.status))]
        best = min(sound or self.tracks, key=lambda track: sign * track.value[-1])
        points, self.anchor = best.result._points, best.x[-1 if sound else 0]
        self.objective = read_objective(
            f, points.layout, points.carried, args, best.result.aux is not None
        )
        self.plane = list(plane) if len(self.anchor) > 1 else [0]
        if len(self.anchor) > 1 and (len(set(plane)) != 2 or max(plane) >= len(self.anchor)):
            raise ValueError(
                f"plane must name two of the {len(self.anchor)} variables, not {plane}."
            )
        if region is None:  # a run that diverged would shrink the others to a dot
            seen = np.concatenate([t.x for t in sound] + [t.x[:1] for t in self.tracks])[
                :, self.plane
            ]
            low, high = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
            margin = np.where(high > low, 0.2 * (high - low), np.max(high - low) / 2 or 1)
            region = low - margin, high + margin
        self.low, self.high = (
            np.broadcast_to(np.asarray(side, float), len(self.plane)) for side in region
        )
        self.mesh = np.meshgrid(*np.linspace(self.low, self.high, _RESOLUTION).T)
        self.heights = self.at(np.stack(self.mesh, axis=-1))

    def at(self, places: np.ndarray) -> np.ndarray:
        x = np.tile(self.anchor, (places.size // len(self.plane), 1))
        x[:, self.plane] = places.reshape(len(x), -1)
        values = jax.lax.map(self.objective.value, x, batch_size=_RESOLUTION)
        return np.ma.masked_invalid(np.asarray(values).reshape(places.shape[:-1]))

    def levels(self) -> np.ndarray:
        """By quantile, and denser near the bottom, so that valleys show whatever the range."""
        levels = np.unique(
            np.quantile(
                self.heights[np.isfinite(self.heights)].data, np.linspace(0, 1, _LEVELS) ** 2
            )
        )
        return levels if len(levels) > 1 else levels + np.array([-1, 1])

    def draw_contours(self, ax: Any) -> None:
        levels = self.levels()
        norm = BoundaryNorm(levels, 256)
        ax.contourf(*self.mesh, self.heights, levels, cmap="bone", norm=norm, alpha=0.35)
        ax.contour(*self.mesh, self.heights, levels, colors="white", linewidths=0.5)
        ax.set(xlim=(self.low[0], self.high[0]), ylim=(self.low[1], self.high[1]))
        label_plane(ax, (self.plane[0], self.plane[1]))


def _draw_track(ax: Any, track: Track, *coordinates: np.ndarray) -> None:
    style = {"color": track.colour, "zorder": 3}
    ax.plot(*coordinates, ".-", linewidth=1.2, markersize=4, label=track.label, **style)
    ax.plot(*(c[:1] for c in coordinates), "o", markerfacecolor="white", **style)
    ax.plot(*(c[-1:] for c in coordinates), "*", markersize=12, markeredgecolor="white", **style)


def paths(
    f: Callable[..., Any],
    results: Any,
    *,
    args: tuple[Any, ...] = (),
    region: Any = None,
    plane: tuple[int, int] = (0, 1),
    ax: Any = None,
) -> Any:
    """Paths on the curve of `f`, or on its contours. Circles are starts, and stars are ends.

    Args:
        results: of runs made with `history=True`.
        region: `(lower, upper)` of the variables drawn. By default it frames the paths.
        plane: which two of the flattened variables to draw. The others stay at the best end.
    """
    section, ax = _Section(f, results, args, region, plane), axes_or_new(ax)
    if len(section.plane) == 1:
        ax.plot(section.mesh[0], section.heights, color="0.6", linewidth=2)
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim(), xlabel="x", ylabel="f(x)")
    else:
        section.draw_contours(ax)
    for track in section.tracks:
        _draw_track(ax, track, *[*track.x[:, section.plane].T, track.value][:2])
    legend_if_labelled(ax)
    return ax


def surface(
    f: Callable[..., Any],
    results: Any,
    *,
    args: tuple[Any, ...] = (),
    region: Any = None,
    plane: tuple[int, int] = (0, 1),
    ax: Any = None,
) -> Any:
    """Paths on the 3-D surface of `f`. The options are those of `paths`."""
    section = _Section(f, results, args, region, plane)
    if len(section.plane) == 1:
        raise ValueError("A surface needs two variables. For one, use paths.")
    ax = axes_or_new(ax, projection="3d")
    ax.computed_zorder = False
    ax.plot_surface(*section.mesh, section.heights, cmap="bone", alpha=0.45, linewidth=0)
    for track in section.tracks:
        places = track.x[:, section.plane]
        places = np.where((places >= section.low) & (places <= section.high), places, np.nan)
        _draw_track(ax, track, *places.T, section.at(places))
    label_plane(ax, plane)
    ax.set_zlabel("f(x)")
    ax.set_box_aspect(None, zoom=0.88)
    legend_if_labelled(ax, loc="upper right")
    return ax


def race(
    f: Callable[..., Any],
    results: Any,
    path: Any,
    *,
    args: tuple[Any, ...] = (),
    region: Any = None,
    plane: tuple[int, int] = (0, 1),
    frames: int = 50,
) -> FuncAnimation:
    """Save a GIF of several runs stepping together over the contours, faster as they go on."""
    section, ax = _Section(f, results, args, region, plane), axes_or_new(None)
    if len(section.plane) == 1:
        raise ValueError("A race needs two variables. For one, use paths.")
    section.draw_contours(ax)
    lines = [
        ax.plot([], [], "o-", markevery=[-1], color=t.colour, label=t.label)[0]
        for t in section.tracks
    ]
    legend_if_labelled(ax, loc="upper right")
    longest = max(len(track.x) for track in section.tracks)
    counts = np.unique(np.geomspace(1, longest, frames).round().astype(int)).tolist()

    def draw(count: int) -> Any:
        for line, track in zip(lines, section.tracks, strict=True):
            line.set_data(*track.x[:count, section.plane].T)
        ax.set_title(f"step {count - 1:,}")
        return lines

    animation = FuncAnimation(ax.figure, draw, counts)
    animation.save(path, writer="pillow", fps=8, dpi=80)
    plt.close(ax.figure)
    return animation
