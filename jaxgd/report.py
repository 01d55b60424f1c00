"""The printed reports: what happened, and what to do next."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgd.status import Status, has_failed

_ROWS, _RATES = 8, 16
_FEW_SEEN = 1e-3  # an estimate of unseen minima under this is not worth more starts
_MOST_NAMED = 3
_RARE = 2  # times that a best value was seen


def of_one(result: Any) -> str:
    status = Status(int(result.status))
    lines = [
        f"{status.name} after {int(result.steps):,} steps of {_setting(result)}",
        f"  value {_number(result.value)}, gradient {float(result.grad_norm):.2g}",
        f"  x = {_point(result._points.flat())}",
    ]
    if status != Status.CONVERGED:
        lines.append("  " + _advice(result, status, np.ones((), bool)))
    elif result.degenerate:
        lines.append("  It is degenerate: other points nearby have the same value.")
    return "\n".join(lines + _notes(result))


def of_batch(results: Any) -> str:
    shape = " × ".join(f"{length:,}" for length in results.value.shape)
    lines = [f"{shape} runs of {_setting(results)}", *_endings(results), *_by_rate(results)]
    return "\n".join(lines + _notes(results))


def _by_rate(results: Any) -> list[str]:
    """A row for each learning rate, or for some that are spread over them, with the best."""
    if results._rates is None:
        return []
    rates, which = np.unique(np.asarray(results._rates), return_inverse=True)
    sign, status = results._setting.sign, np.ravel(results.status)
    values = np.where(has_failed(status), np.inf, sign * np.ravel(results.value))
    groups = np.split(values[np.argsort(which.ravel())], np.cumsum(np.bincount(which.ravel()))[:-1])
    medians = [np.sort(group)[(len(group) - 1) // 2] for group in groups]
    best = int(np.argmin(medians))
    shown = {best, *np.linspace(0, len(rates) - 1, _RATES).round().astype(int).tolist()}
    lines = [f"  {'rate':>10}  {'median value':>14}  {'best value':>14}  {'failed':>7}"]
    for n in sorted(shown):
        cells = (_number(sign * v, 6) if v < np.inf else "-" for v in (medians[n], groups[n].min()))
        row = f"  {rates[n]:>10.4g}  " + "  ".join(f"{cell:>14}" for cell in cells)
        lines.append(f"{row}  {np.sum(groups[n] == np.inf):>7,}" + "  best median" * (n == best))
    return lines


def of_runs(runs: Any) -> str:
    best, minima, sign = runs.best, runs.minima(), runs._setting.sign
    status, kind = Status(int(best.status)), "maximum" if sign < 0 else "minimum"
    one = "start" if runs.found_at is None else "walker"
    summary = f"Best: {_number(best.value)}, from {one} {int(runs.best_index):,}"
    if status == Status.CONVERGED:
        count = int(runs.minima(by="value").count[0])
        if runs.found_at is not None:
            lines = _of_walkers(runs, summary)
        else:
            share = f"{count:,} of the starts ({count / len(runs):.1%})"
            lines = [*_if_rare(count, len(runs)), f"{summary}; {share} reached that value."]
    else:
        lines = [f"{summary}, which did not converge ({status.name})."]
        if len(minima):
            lines.append(f"The best true {kind} is {_number(minima.value[0])}.")
    values = sign * np.asarray(runs.value)
    went_on = (np.asarray(runs.status) == Status.DIVERGED) & (values < sign * float(best.value))
    if np.any(went_on):
        beyond, doubt = "higher" if sign < 0 else "lower", ": f may be unbounded"
        doubt *= not runs._setting.is_bounded
        lines.append(f"A diverged start went {beyond} than the best{doubt}.")
    lines += [f"{len(runs):,} {one}{'s' * (len(runs) > 1)} of {_setting(runs)}", *_endings(runs)]
    return "\n".join([*lines, of_minima(minima, runs.found_at is None), *_notes(runs)])


def _if_rare(count: int, starts: int) -> list[str]:
    if count > _RARE or count == starts:
        return []
    return [
        f"The best value was seen only {'once' if count == 1 else 'twice'}, so there may be a "
        "better one. Try more starts, or basin_hopping if minima are very many."
    ]


def _of_walkers(runs: Any, summary: str) -> list[str]:
    """How many agree on the best, and how long they have looked for a better one since."""
    found = np.sort(np.asarray(runs.found_at)[np.asarray(runs.minima(by="value").labels) == 0])
    hops, count = int(np.max(runs._walk.hops)), len(found)
    when = f"at hop {found[0]:,}"
    if found[0] < found[-1]:
        when = f"at hops {found[0]:,} to {found[-1]:,} (median {int(np.median(found)):,})"
    many = "walker" if len(runs) == 1 else "walkers"
    advice = "They agree, and have long found nothing better."
    if count <= _RARE:
        advice = "So few agree that there may be a better one: add hops or walkers."
    elif 2 * found[0] > hops:
        advice = "They found it late, so there may be a better one: add hops."
    return [f"{summary}; {count:,} of {len(runs):,} {many} found it, {when} of {hops:,}.", advice]


def of_minima(minima: Any, with_outlook: bool = True) -> str:
    one, several = ("maximum", "maxima") if minima._sign < 0 else ("minimum", "minima")
    if not len(minima):
        return f"No start converged, so there are no {several} to list."
    groups, degenerate = _copies(minima), np.asarray(minima.degenerate)
    # A row shows the copy that the most starts reached.
    rows = np.lexsort((-np.asarray(minima.count), groups))[np.diff(groups, prepend=-1) > 0]
    has_continuum = minima._is_by_x and np.any(degenerate[1:] & (np.diff(groups) == 0))
    title = f"{len(minima):,} distinct {one if len(minima) == 1 else several}"
    if has_continuum:
        values = "one value" if len(rows) == 1 else f"{len(rows):,} values"
        title = f"{several.capitalize()} of {values}, with copies folded"
    lines = [f"{title}:", f"  {'value':>17}  {'starts':>9}  x"]
    columns = (minima.value, minima._points.flat(), degenerate, minima.on_bound)
    for hits, copies, value, x, is_degenerate, on_bound in zip(
        np.bincount(groups, np.asarray(minima.count)).astype(int),
        np.bincount(groups),
        *(np.asarray(column)[rows[:_ROWS]] for column in columns),
        strict=False,
    ):
        marks = "  degenerate" * bool(is_degenerate) + "  on a bound" * bool(on_bound)
        marks += f"  and {copies - 1:,} more of this value" * bool(copies > 1 and not is_degenerate)
        lines.append(f"  {_number(value):>17}  {hits:>9,}  {_point(x)}{marks}")
    if len(rows) > _ROWS:
        lines.append(f"  ... and {len(rows) - _ROWS:,} more values")
    if with_outlook:
        lines.append(_outlook(minima, bool(has_continuum)))
    if len(rows) < len(minima) and not has_continuum and minima._is_by_x:
        lines.append(
            "If copies differ by whole turns, give period=. For a symmetry, use minima(by=g)."
        )
    if minima.stopped_by is not None:
        reason = {"unseen": "the estimate fell under unseen", "max_starts": "max_starts was spent"}
        lines.append(
            f"The search stopped after {len(minima.labels):,} starts: {reason[minima.stopped_by]}."
        )
    return "\n".join(lines)


def _copies(minima: Any) -> np.ndarray:
    """A row of the table for each minimum. Those of one value share it if many, or a continuum."""
    values, accuracy = np.asarray(minima.value), np.asarray(minima._value_accuracy)
    alike = np.abs(np.diff(values)) <= 2 * np.minimum(accuracy[1:], accuracy[:-1])
    if len(minima) <= _ROWS:
        degenerate = np.asarray(minima.degenerate)
        alike &= degenerate[1:] & degenerate[:-1] & minima._is_by_x
    return np.concatenate([[0], np.cumsum(~alike)])


def _outlook(minima: Any, has_continuum: bool) -> str:
    converged = int(np.sum(minima.count))
    if has_continuum:
        return (
            "minima() lists a continuum end by end. "
            'Merge it with by="value", or by=g for an invariant g(x).'
        )
    if 2 * converged < len(minima.labels):
        return f"Only {converged:,} of the starts converged, so there may well be more to find."
    if minima.unseen >= _FEW_SEEN:
        return f"More starts may find more: the chance is about {minima.unseen:.2g} for each."
    return "More starts from the same region are unlikely to find more."


def _number(value: Any, most: int = 10) -> str:
    """With no more digits than its dtype holds."""
    return f"{float(value):.{min(jnp.finfo(value.dtype).precision, most)}g}"


def _point(x: Any) -> str:
    shown = [_number(value, 7) for value in np.asarray(x)[:6]]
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
    if status == Status.STALLED and np.mean(np.isnan(np.asarray(results.grad_norm)[among])) > 0.5:
        return (
            "The value is finite, but its gradient is NaN. The usual cause is a sqrt or a norm at "
            "zero, or a NaN in the unused branch of a jnp.where."
        )
    unbounded = "" if results._setting.is_bounded else ", or f is unbounded"
    by_rule = {
        Status.SADDLE: "Stationary, but not a minimum. A method without a learning rate goes on.",
        Status.STOPPED: "No minimum is close by: a loose tolerance, or a rate too small.",
        Status.MAX_STEPS: "The learning rate may be too small, or so large that steps oscillate.",
        Status.DIVERGED: f"The learning rate is too large{unbounded}, or a step left f's domain.",
        Status.STALLED: "Steps no longer move x: the learning rate is too small for this dtype.",
    }
    if results._setting.has_batches:
        by_rule[Status.MAX_STEPS] = (
            "All steps were taken, as is usual with Batches: compare values."
        )
    in_general = {
        Status.SADDLE: "Stationary, but not a minimum, and the budget allowed no escape.",
        Status.FLAT: "A plateau or an asymptote: start elsewhere, set bounds, or add a penalty.",
        Status.STOPPED: "The tolerance was met with no minimum close by: tighten it, or drop it.",
        Status.MAX_STEPS: "The budget ran out: raise Stop(max_steps=...).",
        Status.DIVERGED: "The iterate ran away: f may be unbounded. Set bounds.",
        Status.NON_FINITE: "NaN or infinity at the start: check the data and the starts.",
        Status.STALLED: (
            "No progress, and no minimum shown: "
            "a kink, the edge of f's domain, a wrong gradient, or too few digits (try float64)."
        ),
    }
    return _runaways(results, among) + (in_general | by_rule if has_rate else in_general)[status]


def _runaways(results: Any, among: np.ndarray) -> str:
    counts = np.sum(np.isinf(np.asarray(results._precision.x)[among]), axis=0)
    places = np.flatnonzero(counts > counts.max() / 2)
    names = [results._points.layout.name_of(place) for place in places[:_MOST_NAMED]]
    others = f" and {len(places) - len(names):,} more" * (len(places) > len(names))
    return f"{', '.join(names)}{others} ran off. " if names else ""


def _notes(result: Any) -> list[str]:
    note = (
        'float64 input ran in float32. To keep it, set jax.config.update("jax_enable_x64", True).'
    )
    notes = [note] * bool(result._setting.narrowed)
    if result.value.dtype == np.float32 and np.any(result.degenerate):
        notes.append("If f has no symmetry, what is degenerate in float32 may not be in float64.")
    return notes
