"""All that is known about one end while it is examined."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, length
from jaxgd.problem.problem import Problem, sizes_of
from jaxgd.trees import select
from jaxgd.verdict.thresholds import (
    BORROWED,
    CLEAR,
    CLOSE,
    DIFFERENCE,
    SHORTEST,
    SURVEYED_VARIABLES,
)


class End(NamedTuple):
    """Where a run stopped, and the little of its past that gives the variables a scale."""

    x: Array
    origin: Array
    travel: Array  # the furthest that each variable has been from there
    anchor: Array  # an iterate from about halfway through the steps
    fall: Array  # of the value since then; zero if that is not known
    units: Array  # lengths over which f should change about alike
    least_rank: Array  # f was seen to depend on so many directions, at much the same value
    earlier: Array  # the value that the last stretch led to before, if it was run again; or NaN
    rested_at: Array  # the value from which the last verdict sent it on; or infinity
    was_cut_short: Array  # by a budget or a tolerance


class Lengths(NamedTuple):
    """For each variable. Only the resolution depends on where its zero is."""

    span: Array  # how far it came, or might as well have
    resolution: Array  # the least change that counts
    difference: Array  # the move by which its curvature is measured
    close: Array  # a minimum within this is here


class Told(NamedTuple):
    """The answer to a stage's question."""

    x: Array
    value: Array
    grad: Array


class Lowest(NamedTuple):
    x: Array
    value: Array


class Basis(NamedTuple):
    """A direction for each variable. All are conjugate to the firm ones."""

    rows: Array  # or only one, where there are too many variables
    firm: Array  # f is known to curve up along it, and it is scaled to a curvature of 1
    open: Array  # it is yet to be walked
    doubted: Array  # it seemed firm, but failed the check


class Findings(NamedTuple):
    curved: Array  # f rises in some direction, or a bound holds it
    singular: Array  # more slowly than a parabola
    continuum: Array  # some direction is level both ways
    one_sided: Array  # some direction is level one way, and rises the other
    unclear: Array  # some direction is neither smooth nor level
    ran_off: Array
    crept: Array  # the run came a long way along the floor of a valley that seems level
    lower: Array  # a lower point was found
    far_lower: Array  # and it is not close, or the end is on a hump
    sloped: Array  # the slope at the end explains it
    walked: Array
    misled: Array  # a walk slid into a direction that was known already
    bent: Array  # a level valley was followed, but not far


class Case(NamedTuple):
    end: End
    lengths: Lengths
    asked: Array
    answers: Array  # that the stage has had
    value: Array
    grad: Array  # zero for the variables that are held
    grad_norm: Array
    held: Array  # by a bound that the gradient clearly presses against
    value_noise: Array
    grad_noise: Array
    samples: tuple[Array, Array]  # of that noise, which show how its entries go together
    scales: Array  # the square root of the curvature of each variable alone
    softness: Array  # how far each variable moves for a rise of 1/2, along the firm directions
    basis: Basis
    step: Array  # to the minimum of the model
    doubt: Array  # a further step that the values call for, against the gradients
    bracket: Array  # how far from the end a walk first saw f rise
    lowest: Lowest
    loose: Array  # the direction that nothing holds, if there is one
    straight: Array  # the variables whose rows are level in a straight line
    found: Findings
    is_closed: Array  # no stage has anything to add


class Stage(NamedTuple):
    """Its functions take the problem, the case, and but for the first two the stage's own state."""

    wanted: Callable[[Problem, Case], Any]
    enter: Callable[[Problem, Case], tuple[Case, Any]]
    hear: Callable[[Problem, Case, Any, Told], tuple[Case, Any]]
    goes_on: Callable[[Problem, Case, Any], Array]
    leave: Callable[[Problem, Case, Any], Case]
    repeats: bool = False  # for as long as it is wanted


def lengths_of(problem: Problem, end: End, is_thorough: bool, retries: Array) -> Lengths:
    """A run that was not thorough was asked for no more than a few digits of x.

    Each retry takes shorter differences, as f's features may be far smaller than a span.
    """
    sizes = jnp.abs(end.x)
    # One that hardly moved may have started near its minimum by chance, or be in other units.
    usual = end.units * jnp.mean(end.travel / end.units) / BORROWED
    span = jnp.clip(jnp.nan_to_num(usual), end.travel, BORROWED * end.travel)
    travel = jnp.where(end.travel > problem.precision * sizes, end.travel, 0)
    span = jnp.where(travel > 0, span, jnp.minimum(sizes, jnp.max(travel)))
    # One that began at zero and stayed by it has no scale of its own: rounding moved it.
    stayed = (end.origin == 0) & (end.travel < problem.eps**0.5 * usual) & (travel > 0)
    span = jnp.where(stayed, jnp.minimum(usual, jnp.max(travel)), span)
    span = jnp.where(span > 0, span, sizes_of(sizes))
    held_at = jnp.maximum(sizes, problem.eps**2 * span)
    shortest = SHORTEST * problem.eps * held_at
    difference = problem.eps**0.5 * span * jnp.maximum(DIFFERENCE, 2 * jnp.sqrt(sizes / span))
    difference /= (1 << 2 * jnp.minimum(retries, 2)).astype(span.dtype)
    difference = jnp.where(
        is_unmoved(end),
        CLEAR * SHORTEST * problem.eps * jnp.maximum(sizes, span),
        jnp.maximum(difference, shortest),
    )
    close = CLOSE * (span if is_thorough else jnp.maximum(span, sizes)) + shortest
    return Lengths(span, problem.eps * held_at, difference, close)


def is_unmoved(end: End) -> Array:
    """A start that was at rest says nothing of the size of f's features, so probes begin short."""
    is_first = (end.rested_at == jnp.inf) & ~end.was_cut_short
    return jnp.all(end.travel == 0) & jnp.any(end.x != 0) & is_first


def without_far_past(case: Case) -> Case:
    """Shorter spans for variables that have shrunk a long way, but not to zero.

    Judged by the way that it came, the amplitude of an exponential would seem settled too soon.
    """
    span, least, _, close = case.lengths
    effects = case.scales * jnp.abs(case.end.x)
    # Differences that were too long overstate the other scales. The noise sets them a limit.
    most = jnp.sqrt(CLEAR * case.grad_noise * jnp.abs(case.end.x) * (jnp.abs(case.end.x) / least))
    has_shrunk = CLEAR**2 * jnp.abs(case.end.x) < span
    others = jnp.minimum(jnp.minimum(effects, most), case.scales * span)
    usual = jnp.max(jnp.where(has_shrunk, 0, others)) / case.scales
    matters = (effects**2 > CLEAR**2 * (gain(case) + case.value_noise)) & (usual > 0)
    matters &= jnp.abs(case.end.x) < CLOSE * span  # or else it is no nearer zero than any end
    shorter = jnp.where(
        matters, jnp.minimum(span, CLEAR * jnp.maximum(usual, jnp.abs(case.end.x))), span
    )
    close = jnp.maximum(close * (shorter / span), SHORTEST * least)
    return case._replace(lengths=case.lengths._replace(span=shorter, close=close))


def open_case(end: End, lengths: Lengths) -> Case:
    x, size = end.x, len(end.x)
    zero, zeros, no = jnp.zeros((), x.dtype), jnp.zeros_like(x), jnp.zeros((), bool)
    none = jnp.zeros(size if size <= SURVEYED_VARIABLES else 1, bool)
    basis = Basis(jnp.zeros((len(none), size), x.dtype), none, none, none)
    return Case(
        end=end,
        lengths=lengths,
        asked=x,
        answers=jnp.int32(0),
        samples=(zeros, zeros),
        basis=basis,
        lowest=Lowest(x, zero),
        found=Findings(*[no] * len(Findings._fields)),
        is_closed=no,
        **dict.fromkeys(("value", "grad_norm", "value_noise"), zero),
        **dict.fromkeys(("grad", "grad_noise", "scales", "softness", "step", "doubt"), zeros),
        **dict.fromkeys(("bracket", "loose"), zeros),
        **dict.fromkeys(("held", "straight"), jnp.zeros(size, bool)),
    )


def noting(case: Case, **findings: Array) -> Case:
    """The case with more findings. None is ever taken back."""
    now = {name: getattr(case.found, name) | holds for name, holds in findings.items()}
    return case._replace(found=case.found._replace(**now))


def is_cramped(problem: Problem, x: Array, room: Array) -> Array:
    """The variables that lack so much room on both sides."""
    if problem.bounds is None:
        return jnp.zeros(x.shape, bool)
    return (x - room < problem.bounds[0]) | (x + room > problem.bounds[1])


def is_close(case: Case, move: Array) -> Array:
    return jnp.all(jnp.abs(move) <= case.lengths.close)


def free_part(problem: Problem, case: Case, grad: Array) -> Array:
    return grad if problem.bounds is None else jnp.where(case.held, 0, grad)


def is_finite(case: Case) -> Array:
    return jnp.isfinite(case.value) & jnp.isfinite(case.grad_norm)


def gain(case: Case) -> Array:
    """Twice what the step that is left would take off the value."""
    return jnp.abs(jnp.sum(case.grad * case.step))


def slope_noise(problem: Problem, case: Case, move: Array) -> Array:
    """In a narrow valley most of the noise points at the walls, and little along the floor."""
    at_worst = length(move * case.grad_noise)
    return jnp.minimum(at_worst, slope_rounding(problem, case, move) + at_worst / CLEAR**2)


def slope_rounding(problem: Problem, case: Case, move: Array) -> Array:
    """What the gradient's own arithmetic adds. Its terms are about the root of the value."""
    seen = sum(jnp.abs(dot(move, sample)) for sample in case.samples)
    return 2 * seen + problem.eps * length(case.scales * move) * jnp.sqrt(jnp.abs(case.value))


def hum_of(problem: Problem, case: Case) -> Array:
    """Rounding that depends on a variable with no effect is too sparse for a few points to show."""
    return problem.eps * jnp.max(case.scales * case.lengths.span) ** 2


def is_explained(case: Case, told: Told) -> Array:
    """Whether the slope at the end, and not a curvature, leads down to this point."""
    move = told.x - case.end.x
    return jnp.sum(move * (4 * case.grad - jnp.where(move == 0, 0, told.grad))) < 0


def with_lower(case: Case, told: Told, is_lower: Array) -> Case:
    move = told.x - case.end.x
    lowest = select(is_lower, Lowest(told.x, told.value), case.lowest)
    # A span may be far longer than f's features, so a hump counts however narrow it is.
    is_sloped = is_explained(case, told)
    is_hump = ~is_sloped & (case.value - told.value > CLEAR**2 * case.value_noise)
    far = is_lower & (~is_close(case, move) | is_hump)
    sloped = far & ~case.found.far_lower & is_sloped
    return noting(case._replace(lowest=lowest), lower=is_lower, far_lower=far, sloped=sloped)
