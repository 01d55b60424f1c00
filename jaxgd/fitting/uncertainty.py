"""Covariances and standard errors of a fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid
from jaxgd.linalg.dense import diagonal, dot, matmul
from jaxgd.methods.protocol import MOST_MATRIX_ROWS
from jaxgd.problem.bounds import read_bounds
from jaxgd.problem.each import PROBLEMS, Varying, count_problems, values_of
from jaxgd.problem.objective import read_objective
from jaxgd.problem.problem import Problem, sizes_of, traits
from jaxgd.problem.source import Source
from jaxgd.result import Result, Runs
from jaxgd.trees import PyTree, usual_promotion


def covariance(
    f: Callable[..., Any],
    result: Result,
    *,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    has_aux: bool = False,
    absolute_sigma: bool = False,
) -> Array:
    """The covariance of a fit's parameters, in the order of the flattened leaves of `x`.

    For a `SumOfSquares` it is `s² (JᵀJ)⁻¹`, where `s²` is the sum over the degrees of freedom.
    Any other `f` is taken as a negative log-likelihood (a log-likelihood, if it was maximised),
    and the covariance is its inverse Hessian. It is NaN where the fit did not converge or the
    parameters cannot be told apart.

    Args:
        f, args, has_aux: as given to the fit. `Each` runs along the result's first axis.
        result: one fit's, or a batch.
        bounds: as given to the fit. A parameter on an active bound is held fixed, and gets NaN.
        absolute_sigma: the residuals are already divided by their errors, so `s²` is 1.
    """
    if not isinstance(result, Result):
        raise TypeError(
            f"result must be what minimize or multistart returned, not {type(result).__name__}."
        )
    points, batch = result._points, result.value.shape
    layout, rank = points.layout, len(batch)
    if layout.size > MOST_MATRIX_ROWS:
        raise ValueError(
            f"A covariance of {layout.size:,} parameters is past the limit of {MOST_MATRIX_ROWS:,}."
        )
    # The grid has the result's first axis as its problems, and all the others as its starts.
    grid = Grid((batch[0] if batch else 1, result.value.size // (batch[0] if batch else 1)))

    def on_grid(leaf: Any) -> Varying:
        return Varying(leaf.reshape(grid.shape + leaf.shape[rank:]), (-2, -1))

    carried = [on_grid(leaf) for leaf in points.carried]
    objective = read_objective(f, layout, carried, args, has_aux, result._setting.sign < 0)
    box = read_bounds(bounds, layout)
    problems = count_problems((objective, box))
    lacks_problems = rank == 0 or (isinstance(result, Runs) and not result._has_problems)
    has_each = any(
        getattr(leaf, "axes", ()) == (PROBLEMS,) for leaf in jax.tree.leaves((objective, box))
    )
    if has_each and (lacks_problems or problems != grid.shape[0]):
        raise ValueError(
            f"Each(...) holds {problems} problems, but the result has shape {batch}. "
            "Give one problem's result that problem's data, without Each."
        )
    x, converged = (values_of(on_grid(leaf)) for leaf in (points.flat(), result.converged))
    matrices = _covariances(grid, absolute_sigma, Source.of(objective, box), x, converged)
    return matrices.reshape(*batch, layout.size, layout.size)


def standard_errors(f: Callable[..., Any], result: Result, **options: Any) -> PyTree:
    """The square roots of the diagonal of `covariance`, in the structure of `x`.

    >>> import jaxgd
    >>> mean = jaxgd.SumOfSquares(lambda m: m - jnp.array([1.0, 2.0, 3.0, 6.0]))
    >>> round(float(standard_errors(mean, jaxgd.minimize(mean, 0.0))), 4)
    1.0801
    """
    variances = jnp.diagonal(covariance(f, result, **options), axis1=-2, axis2=-1)
    layout = result._points.layout
    return layout.assemble(layout.split(jnp.sqrt(variances)))


@bounded_jit(static=2)
@usual_promotion()
def _covariances(
    grid: Grid, absolute_sigma: bool, source: Source, x: Array, converged: Array
) -> Array:
    def one(row: list[Array]) -> Array:
        *arrays, x, converged = row
        objective, bounds, _ = source.skeleton.fill(arrays)
        problem = Problem(objective, bounds, sizes_of(x))
        x = problem.confine(x, x)
        free = ~problem.pressed(x, problem.grad(x))
        if objective.is_squares and objective.sign > 0:
            matrix, sound = _of_squares(problem, x, free, absolute_sigma)
        else:
            matrix, sound = _of_likelihood(problem, x, free)
        return jnp.where(converged & sound & free[:, None] & free[None], matrix, jnp.nan)

    elements = (traits(source.open()[0]).largest + x.shape[-1]) * x.shape[-1]
    return grid.map(
        one, [*source.arrays, x, converged], (*source.axes, (-2, -1), (-2, -1)), elements
    )


def _of_squares(
    problem: Problem, x: Array, free: Array, absolute_sigma: bool
) -> tuple[Array, Array]:
    """By the singular values of the Jacobian: forming JᵀJ would lose half the digits."""
    residual, rows = problem.residual_and_jacobian(x)
    held = jnp.diag(~free).astype(x.dtype)
    rows = jnp.concatenate([jnp.where(free[:, None], rows, 0), held], axis=1)
    scales = jnp.max(jnp.abs(rows), axis=1)
    scaled = rows / scales[:, None]
    vectors, singular, _ = jnp.linalg.svd(
        jnp.where(jnp.isfinite(scaled), scaled, 0), full_matrices=False
    )
    factor = vectors / singular[None] / scales[:, None]
    freedom = len(residual) - jnp.sum(free, dtype=x.dtype)
    variance = (
        1 if absolute_sigma else jnp.where(freedom > 0, dot(residual, residual) / freedom, jnp.nan)
    )
    return variance * matmul(factor, factor.T), singular[-1] > _least(problem) * singular[0]


def _of_likelihood(problem: Problem, x: Array, free: Array) -> tuple[Array, Array]:
    value, grad, hessian = problem.value_grad_hessian(x)
    hessian = jnp.where(free[:, None] & free[None], hessian, jnp.eye(len(x), dtype=x.dtype))
    scales = jnp.sqrt(diagonal(hessian))
    scaled = hessian / scales[:, None] / scales[None]
    values, vectors = jnp.linalg.eigh(jnp.where(jnp.isfinite(scaled), scaled, 0))
    factor = vectors / jnp.sqrt(values)[None] / scales[:, None]
    # Along a symmetry, the gradient that is left over shows as a curvature.
    reach = jnp.maximum(jnp.max(scales * problem.length), jnp.sqrt(jnp.abs(value)))  # x may be 0
    leftover = jnp.max(jnp.where(free, jnp.abs(grad) / scales, 0)) / reach
    return matmul(factor, factor.T), values[0] > _least(problem) * values[-1] + 16 * leftover


def _least(problem: Problem) -> float:
    """The relative size under which a derivative is rounding."""
    return 32 * (problem.eps if traits(problem.objective).forward else problem.eps ** (2 / 3))
