"""The printed reports: what happened, and what to do next."""

from typing import Any

import jax
import numpy as np

from jaxgd.status import Status

_ROWS = 8
_FEW_SEEN = 1e-3  # an estimate of unseen minima under this is not worth more starts


def of_one(result: Any) -> str:
    status = Status(int(result.status))
    lines = [
        f"{status.name} after {int(result.steps):,} steps of {_setting(result)}",
        f"  value {float(result.value):.10g}, gradient {float(result.grad_norm):.2g}",
        f"  x = {format_point(result._points.flat())}",
    ]
    if status != Status.CONVERGED:
        lines.append("  " + _advice(result, status, np.ones((), bool)))
    return "\n".join(lines + _notes(result))


def of_batch(results: Any) -> str:
    shape = " × ".join(f"{length:,}" for length in results.value.shape)
    return "\n".join([f"{shape} runs of {_setting(results)}", *_endings(results), *_notes(results)])


def of_runs(runs: Any) -> str:
    lines = [f"{len(runs):,} starts of {_setting(runs)}", *_endings(runs)]
    best, minima, sign = runs.best, runs.minima(), runs._setting.sign
    status, kind = Status(int(best.status)), "maximum" if sign < 0 else "minimum"
    summary = f"Best: {float(best.value):.10g}, from start {int(runs.best_index):,}"
    if status == Status.CONVERGED:
        count = int(runs.minima(by="value").count[0])
        lines.append(
            f"{summary}; {count:,} of the starts ({count / len(runs):.1%}) reached that value."
        )
    else:
        lines.append(f"{summary}, which did not converge ({status.name}).")
        if len(minima):
            lines.append(f"The best true {kind} is {float(minima.value[0]):.10g}.")
    values = sign * np.asarray(runs.value)
    if np.any((np.asarray(runs.status) == Status.DIVERGED) & (values < sign * float(best.value))):
        beyond = "higher" if sign < 0 else "lower"
        lines.append(f"A diverged start went {beyond} than the best: f may be unbounded.")
    return "\n".join([*lines, of_minima(minima), *_notes(runs)])


def of_minima(minima: Any) -> str:
    count, one, several = (
        len(minima),
        *(("maximum", "maxima") if minima._sign < 0 else ("minimum", "minima")),
    )
    if not count:
        return f"No start converged, so there are no {several} to list."
    lines = [
        f"{count:,} distinct {one if count == 1 else several}:",
        f"  {'value':>17}  {'starts':>9}  x",
    ]
    columns = (
        minima.value,
        minima.count,
        minima._points.flat(),
        minima.degenerate,
        minima.on_bound,
    )
    for value, hits, x, degenerate, on_bound in zip(
        *(np.asarray(c)[:_ROWS] for c in columns), strict=True
    ):
        marks = "  degenerate" * bool(degenerate) + "  on a bound" * bool(on_bound)
        lines.append(f"  {value:>17.10g}  {hits:>9,}  {format_point(x)}{marks}")
    if count > _ROWS:
        lines.append(f"  ... and {count - _ROWS:,} more")
    if minima._by is None and np.sum(minima.degenerate) > 1:
        lines.append(
            f"Degenerate {several} lie on a continuum, and are listed end by end. "
            'Merge them with by="value", or by=g for an invariant g(x).'
        )
    elif minima.unseen >= _FEW_SEEN:
        lines.append(
            f"More starts are likely to find more: the chance is {minima.unseen:.2g} for each."
        )
    else:
        lines.append("More starts from the same region are unlikely to find more.")
    if minima.stopped_by is not None:
        reason = {"unseen": "the estimate fell under unseen", "max_starts": "max_starts was spent"}
        lines.append(
            f"The search stopped after {len(minima.labels):,} starts: {reason[minima.stopped_by]}."
        )
    return "\n".join(lines)


def format_point(x: Any) -> str:
    shown = [f"{value:.7g}" for value in np.asarray(x)[:6].tolist()]
    return "[" + ", ".join(shown + ["..."] * (len(x) > 6)) + "]"


def _setting(result: Any) -> str:
    value = result.value
    device = (
        min(value.devices(), key=lambda d: d.id).device_kind
        if isinstance(value, jax.Array)
        else "an accelerator"
    )
    return f"{result.method} on {device} ({result.backend}), in {value.dtype}"


def _endings(results: Any) -> list[str]:
    statuses, lines = np.asarray(results.status), []
    for status in Status:
        among = statuses == status
        if count := int(among.sum()):
            advice = "" if status == Status.CONVERGED else "  " + _advice(results, status, among)
            lines.append(f"  {status.name:<10} {count:>11,} {count / statuses.size:>7.1%}{advice}")
    return lines


def _advice(results: Any, status: Status, among: np.ndarray) -> str:
    """The likely cause of a way of ending."""
    has_rate = not results._setting.safeguarded
    if status == Status.NON_FINITE and np.mean(np.asarray(results.steps)[among] == 0) > 0.5:
        return "NaN or infinity at the start, or one step from it: check the data and the starts."
    by_rule = {
        Status.SADDLE: "Stationary, but not a minimum. A method without a learning rate goes on.",
        Status.STOPPED: "No minimum is close by: a loose tolerance, or a rate too small.",
        Status.MAX_STEPS: "The learning rate may be too small, or so large that steps oscillate.",
        Status.DIVERGED: "The learning rate is too large, or f is unbounded.",
        Status.NON_FINITE: "A step left f's domain: the learning rate is too large, or set bounds.",
        Status.STALLED: "Steps no longer move x: the learning rate is too small for this dtype.",
    }
    in_general = {
        Status.SADDLE: "Stationary, but not a minimum, and the budget allowed no escape.",
        Status.FLAT: "A plateau or an asymptote: start elsewhere, set bounds, or add a penalty.",
        Status.STOPPED: "The tolerance was met with no minimum close by: tighten it, or drop it.",
        Status.MAX_STEPS: "The budget ran out: raise Stop(max_steps=...).",
        Status.DIVERGED: "The iterate ran away: f may be unbounded. Set bounds.",
        Status.NON_FINITE: "No finite step was found: set bounds that keep x in f's domain.",
        Status.STALLED: "No progress despite a slope: a kink, a wrong gradient or too few digits.",
    }
    return (in_general | by_rule if has_rate else in_general)[status]


def _notes(result: Any) -> list[str]:
    note = (
        'float64 input ran in float32. To keep it, set jax.config.update("jax_enable_x64", True).'
    )
    return [note] if result._setting.narrowed else []
