"""The thorough half of the verdict. Curvature proposes directions, and values decide."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.task import Phase, Record, Task
from jaxgd.engine.verdict.ladder import Finding, Probe, climb, distance_to_move, horizon
from jaxgd.engine.verdict.rounding import has_no_far_wall, may_be_asymptote, with_measured_noise
from jaxgd.engine.verdict.site import (
    Site,
    failure,
    going_on,
    is_broken,
    may_escape,
    may_restart,
    survey,
)
from jaxgd.engine.verdict.spectrum import Spectrum, spectrum_of
from jaxgd.linalg.dense import dot, matmul, unit
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import is_coarse
from jaxgd.status import Status
from jaxgd.trees import only_if, select

_MIXTURES = 2


def probe(task: Task, record: Record) -> dict[str, Array]:
    site, resolves = with_measured_noise(survey(task, record))
    record, spectrum = site.record, spectrum_of(site)
    count = len(spectrum.curvatures)
    widths = lax.map(lambda pair: _confirmed_width(site, spectrum, *pair), spectrum[:2])
    doubtful = jnp.any(spectrum.directions != 0, axis=1) & ~(widths > 0)
    directions, curvatures, wanted = _directions_to_climb(site, spectrum, doubtful)
    findings, distances, lowest = _climb_all(
        site, spectrum, widths > 0, directions, curvatures, wanted
    )

    # Both ways, side by side. A wall says nothing, so it takes the finding of the other way.
    findings = jnp.where(findings == Finding.WALL, findings[:, ::-1], findings)
    level, rises = findings == Finding.LEVEL, findings == Finding.RISES
    one_sided = lax.map(
        lambda row: _is_one_sided(site, *row), (directions, level, rises, distances)
    )
    continuum = jnp.all(level, axis=1) | jnp.any(findings == Finding.VALLEY, axis=1)
    continuum |= jnp.any(level, axis=1) & ~one_sided
    sizes = jax.vmap(lambda direction: distance_to_move(site, direction, site.spans))(directions)
    continuum |= jnp.all(rises, axis=1) & (jnp.max(distances, axis=1) > sizes / 2)  # a flat floor
    curved = jnp.any(widths > 0) | jnp.any(findings >= Finding.VALLEY) | ~jnp.all(site.free)
    flat = jnp.any(one_sided) | ~curved
    degenerate = jnp.any(continuum[:count])
    if not spectrum.complete:  # without corrections, a curved valley seems to rise
        degenerate |= jnp.any(doubtful & (jnp.abs(spectrum.curvatures) < spectrum.weak))
    flat |= jnp.any(findings == Finding.VALLEY) & may_be_asymptote(site)

    lower, close = lowest.finding == Finding.LOWER, site.is_close(spectrum.step)
    stationary = (close | (spectrum.gain <= 64 * site.noise)) & ~(lower & lowest.sloped)
    broken = is_broken(record)
    escapes = (
        ~broken
        & lower
        & may_escape(task, record)
        & (stationary | (record.status != Status.STOPPED))
    )
    unfinished = (~close & ~flat) | ~site.is_polished(spectrum.gain + lowest.depth)
    again = escapes | (~broken & unfinished & may_restart(task, record))
    saddle = ~broken & stationary & lower
    status = failure(
        record._replace(status=jnp.where(saddle, jnp.int32(Status.SADDLE), record.status))
    )
    settled = ~broken & stationary & ~lower & resolves
    lost = jnp.any(doubtful) & has_no_far_wall(site, _threshold(site, spectrum))
    status = jnp.where(settled & close & ~lost, jnp.int32(Status.CONVERGED), status)
    status = jnp.where(settled & flat, jnp.int32(Status.FLAT), status)

    risen = jnp.where(degenerate | ~wanted, 0, jnp.max(jnp.where(rises, distances, 0), axis=1))
    spread = matmul(jnp.maximum(widths, risen[:count]), jnp.abs(spectrum.directions))
    spread += 4 * jnp.abs(spectrum.step) + jnp.where(site.free, jnp.sqrt(16 * site.noise), 0)
    x = jnp.where(escapes, lowest.x, record.x)
    return {
        "x": x,
        "reach": jnp.maximum(record.reach, jnp.abs(x)),
        "steps": record.steps + escapes,
        "value": record.value,
        "grad_norm": record.grad_norm,
        "accuracy": site.accuracy(spread),
        "value_accuracy": 2 * (_threshold(site, spectrum) + lowest.depth),
        "degenerate": degenerate,
        "singular": jnp.any(doubtful),
        "status": status,
        "phase": jnp.where(again, jnp.int32(going_on(task)), jnp.int32(Phase.DONE)),
        "rounds": record.rounds + again,
    }


def _threshold(site: Site, spectrum: Spectrum) -> Array:
    """The least change of the value that is neither noise nor the remaining step's doing."""
    return 16 * site.noise + 4 * spectrum.gain


def _confirmed_width(site: Site, spectrum: Spectrum, curvature: Array, direction: Array) -> Array:
    """The minimum's scaled width along a direction where f rises as predicted. Otherwise zero."""
    problem, x = site.problem, site.record.x
    near = jnp.sqrt((128 * site.noise + 512 * spectrum.gain) / curvature)
    # A second, longer try for objectives that are rough up close, such as adaptive solves.
    longer = jnp.maximum(distance_to_move(site, direction, 1e-3 * site.spans), 4 * near)
    distances = jnp.stack([near, -near, longer, -longer])
    positive = (curvature > 16 * problem.eps) & jnp.any(direction != 0)

    def rise(distance: Array) -> Array:
        moved = x + jnp.where(positive, distance, 0) * direction / site.scales
        return problem.value(problem.confine(moved, x)) - site.record.value

    ratios = lax.map(rise, distances) / (curvature * distances**2 / 2)
    agrees = positive & jnp.all(((ratios > 0.5) & (ratios < 2)).reshape(2, 2), axis=1)
    agrees &= (curvature > spectrum.weak) | jnp.all(agrees)  # a weak one might agree by chance
    return jnp.where(agrees[0], near / 4, jnp.where(agrees[1], jnp.maximum(near, longer / 64), 0))


def _directions_to_climb(
    site: Site, spectrum: Spectrum, doubtful: Array
) -> tuple[Array, Array, Array]:
    """The eigenvectors, then mixtures of the doubtful ones, then rays along which x has moved."""
    record = site.record
    basis = jnp.where(doubtful[:, None], spectrum.directions, 0)
    travel = jnp.where(site.free, (record.x - record.origin) * site.scales, 0)
    falling = jnp.where(spectrum.curvatures < -spectrum.weak, 1, 0).astype(travel.dtype)
    weights = jnp.concatenate(
        [
            scatter((_MIXTURES, len(basis)), travel.dtype, seed=3),
            jnp.stack([falling, matmul(basis, travel)]),
        ]
    )
    extra = jnp.concatenate([matmul(weights, basis), jnp.stack([spectrum.step, travel])])
    extra = jax.vmap(unit)(extra)
    several = jnp.sum(doubtful) > 1
    wanted = jnp.any(extra != 0, axis=1) & jnp.stack(
        [several] * len(weights) + [jnp.any(doubtful)] * 2
    )
    return (
        jnp.concatenate([spectrum.directions, extra]),
        jnp.concatenate([spectrum.curvatures, jnp.zeros(len(extra), travel.dtype)]),
        jnp.concatenate([doubtful, wanted]),
    )


def _climb_all(
    site: Site,
    spectrum: Spectrum,
    confirmed: Array,
    directions: Array,
    curvatures: Array,
    wanted: Array,
) -> tuple[Array, Array, Probe]:
    """Findings and distances both ways along each direction, and a lower probe if there is one."""
    threshold, eps = _threshold(site, spectrum), site.problem.eps
    is_ray = jnp.arange(len(directions)) >= len(directions) - 2
    correction = None
    if spectrum.complete:  # a Newton step along the confirmed directions alone
        compliances = jnp.where(confirmed, 1 / spectrum.curvatures, 0)
        inverse = matmul(spectrum.directions.T * compliances[None], spectrum.directions)
        correction = functools.partial(matmul, inverse)

    def one_way(lowest: Probe, item: Any) -> Any:
        direction, curvature, wanted, is_ray = item
        slope = dot(direction, site.grad)
        weak = jnp.abs(curvature) <= spectrum.weak
        nearest = jnp.minimum(
            jnp.sqrt(threshold), distance_to_move(site, direction, eps**0.5 * site.spans)
        )
        nearest = jnp.maximum(nearest, distance_to_move(site, direction, 64 * site.resolved))
        nearest = jnp.maximum(nearest, 8 * jnp.abs(slope) / jnp.where(weak, 1, jnp.abs(curvature)))
        found = climb(site, direction, nearest, threshold, wanted, correction, ~is_ray)
        # Later directions are mixtures, which leave more saddles at once. Rays are a last resort.
        better = (lowest.finding != Finding.LOWER) | (~found.sloped & ~is_ray)
        lowest = select((found.finding == Finding.LOWER) & better, found, lowest)
        return lowest._replace(depth=jnp.maximum(lowest.depth, found.depth)), found[:2]

    both_ways = jnp.stack([directions, -directions], axis=1).reshape(-1, site.problem.size)
    items = (both_ways, *(jnp.repeat(row, 2) for row in (curvatures, wanted, is_ray)))
    zero = jnp.zeros((), site.grad.dtype)
    nothing = Probe(jnp.int32(Finding.NONE), zero, site.record.x, zero, jnp.zeros((), bool))
    lowest, (findings, distances) = lax.scan(one_way, nothing, items)
    return findings.reshape(-1, 2), distances.reshape(-1, 2), lowest


def _is_one_sided(
    site: Site, direction: Array, level: Array, rises: Array, distances: Array
) -> Array:
    """Whether f rises one way and is level the other, as on an asymptote.

    A function of `x / norm(x)` looks like that too, but it is level right up to the origin, and
    has no slope beyond it.
    """
    problem, x = site.problem, site.record.x
    distance = jnp.where(rises[0], distances[0], -distances[1])
    suspect = jnp.any(level) & jnp.any(rises) & (jnp.abs(distance) < horizon(site, direction) / 20)

    def is_symmetry() -> Array:
        to_origin = -0.999 * dot(direction, x * site.scales)
        ray = direction / site.scales

        def look(distance: Array) -> tuple[Array, Array]:
            value, grad = problem.value_and_grad(problem.confine(x + distance * ray, x))
            return jnp.abs(value - site.record.value), jnp.abs(distance * dot(grad, ray))

        changes, slopes = lax.map(look, jnp.stack([to_origin, distance]))
        crossed = (to_origin * distance > 0) & (jnp.abs(distance) > jnp.abs(to_origin))
        small = (1e-2 if is_coarse(problem.eps) else 1e3 * problem.eps**0.5) * changes[1]
        return crossed & (changes[0] < small) & (slopes[1] < small)

    return suspect & ~only_if(suspect, is_symmetry, jnp.zeros((), bool))
