"""Derivatives of a solution: the implicit function theorem, and the envelope one for `value`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid
from jaxgd.engine.task import Job, Task
from jaxgd.linalg.dense import DENSE_LIMIT, diagonal, dot, factorize, identity, matmul, norm
from jaxgd.linalg.krylov import conjugate_gradients
from jaxgd.linalg.scaling import equilibrate, scatter
from jaxgd.problem.problem import Problem, traits
from jaxgd.trees import usual_promotion

_MOST_PRODUCTS = 20_000


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_derivatives(
    job: Job,
    grid: Grid,
    arrays: list[Any],
    x: Array,
    value: Array,
    converged: Array,
    regular: Array,
) -> tuple[Array, Array]:
    """`x` and `value` unchanged, but differentiable with respect to the job's arrays."""
    return x, value


def _rule(job: Job, grid: Grid, primals: Any, tangents: Any) -> Any:
    arrays, _, _, converged, regular = primals
    x, value = with_derivatives(job, grid, *primals)  # through itself, for higher derivatives
    numbered = job.task(list(range(len(arrays))))
    moving = {
        n: jnp.asarray(tangents[0][n])
        for n in jax.tree.leaves((numbered.objective, numbered.bounds))
        if not isinstance(tangents[0][n], SymbolicZero)
        and jax.typeof(tangents[0][n]).dtype != jax.dtypes.float0
    }
    if not moving:
        return (x, value), (jnp.zeros_like(x), jnp.zeros_like(value))
    return (x, value), _tangents(job, grid, arrays, moving, x, converged, regular)


with_derivatives.defjvp(_rule, symbolic_zeros=True)


@bounded_jit(static=2)
@usual_promotion()
def _tangents(
    job: Job,
    grid: Grid,
    arrays: list[Any],
    moving: dict[int, Array],
    x: Array,
    converged: Array,
    regular: Array,
) -> tuple[Array, Array]:
    count, everywhere = len(arrays), tuple(range(-len(grid.shape), 0))

    def one(row: list[Array]) -> tuple[Array, Array]:
        *inputs, x, converged, regular = row
        arrays, tangents = inputs[:count], dict(zip(moving, inputs[count:], strict=True))
        touch = sum(dot(t, scatter(t.shape, t.dtype)).astype(x.dtype) for t in tangents.values())
        unknown = _nan_unless_zero(jnp.broadcast_to(touch, (len(x) + 1,)))
        dx = _Sensitivity(job, arrays, tangents, x, regular).of_x()
        dvalue = _Sensitivity(job, arrays, tangents, x, converged).of_value()
        return jnp.where(regular, dx, unknown[1:]), jnp.where(converged, dvalue, unknown[0])

    size = x.shape[-1]
    elements = (traits(job.outline.objective).largest + size) * min(size, DENSE_LIMIT)
    axes = (*job.axes, *(job.axes[n] for n in moving), *[everywhere] * 3)
    return grid.map(one, [*arrays, *moving.values(), x, converged, regular], axes, elements)


def _nan_unless_zero(b: Array) -> Array:
    """A linear map that keeps zero and spoils all else, forwards and backwards.

    So a failed start has NaN derivatives, yet adds exactly zero to those of the others.
    """
    return lax.custom_linear_solve(
        lambda v: v, b, lambda _, v: jnp.where(v == 0, v, jnp.nan), symmetric=True
    )


class _Sensitivity:
    """One run's tangents. Unless it is `valid`, no derivative passes in or out, NaN included."""

    def __init__(
        self, job: Job, arrays: list[Array], tangents: dict[int, Array], x: Array, valid: Array
    ) -> None:
        def gate(array: Array) -> Array:
            return jnp.where(valid, array, lax.stop_gradient(array))

        self.job, self.arrays, self.valid, self.x = job, arrays, valid, gate(x)
        self.inputs = {n: gate(arrays[n]) for n in tangents}
        self.tangents = {n: jnp.where(valid, t, jnp.zeros_like(t)) for n, t in tangents.items()}
        self.problem = self.problem_at(self.inputs)
        self.grad = self.problem.grad(self.x)
        self.pressed = self.problem.pressed(self.x, self.grad)
        self.forced = jnp.zeros_like(x)  # a variable on an active bound moves with it
        if self.problem.bounds is not None:
            _, (lower, upper) = jax.jvp(
                lambda v: self.task_at(v).bounds, (self.inputs,), (self.tangents,)
            )
            self.forced = jnp.where(self.pressed, jnp.where(self.grad >= 0, lower, upper), 0)

    def task_at(self, inputs: dict[int, Array]) -> Task:
        return self.job.task([inputs.get(n, array) for n, array in enumerate(self.arrays)])

    def problem_at(self, inputs: dict[int, Array]) -> Problem:
        return self.task_at(inputs).problem(lax.stop_gradient(self.x))

    def slope(self, x: Array) -> dict[int, Array]:
        return jax.grad(lambda inputs: self.problem_at(inputs).value(x))(self.inputs)

    def along_tangents(self, slope: dict[int, Array]) -> Array:
        """Contract slopes, which may have one leading axis, with the tangents."""
        terms = [
            jnp.tensordot(slope[n], t, t.ndim, precision=lax.Precision.HIGHEST)
            for n, t in self.tangents.items()
        ]
        return sum(term.astype(self.x.dtype) for term in terms)  # type: ignore[return-value]

    def of_value(self) -> Array:
        if traits(self.problem.objective).forward:
            direct = jax.jvp(
                lambda v: self.problem_at(v).value(self.x), (self.inputs,), (self.tangents,)
            )[1]
        else:
            direct = self.along_tangents(self.slope(self.x))
        return direct + dot(jnp.nan_to_num(self.grad), self.forced)

    def of_x(self) -> Array:
        problem, x = self.problem, self.x
        if traits(problem.objective).forward:
            push = jax.jvp(lambda v: self.problem_at(v).grad(x), (self.inputs,), (self.tangents,))[
                1
            ]
        else:
            axes = identity(problem.size, x.dtype)
            push = self.along_tangents(
                lax.map(lambda v: problem.difference(self.slope, x, v), axes)
            )
        product, solve = self.dense_system() if problem.size <= DENSE_LIMIT else self.large_system()
        if problem.bounds is not None:
            push += product(self.forced)

        def reduced(v: Array) -> Array:
            return jnp.where(self.pressed, v, product(jnp.where(self.pressed, 0, v)))

        free_move = lax.custom_linear_solve(
            reduced, jnp.where(self.pressed, 0, -push), solve, symmetric=True
        )
        return free_move + self.forced

    def dense_system(self) -> tuple[Callable[[Array], Array], Callable[..., Array]]:
        hessian = self.problem.value_grad_hessian(self.x)[2]
        hessian = jnp.where(jnp.isfinite(hessian), hessian, 0)
        apart = self.pressed[:, None] | self.pressed[None] | ~self.valid
        reduced = lax.stop_gradient(
            jnp.where(apart, identity(len(hessian), hessian.dtype), hessian)
        )
        scales = jnp.sqrt(diagonal(reduced))
        solve = factorize(reduced / scales[:, None] / scales[None])[0]
        return lambda v: matmul(hessian, v), lambda _, b: solve(b / scales) / scales

    def large_system(self) -> tuple[Callable[[Array], Array], Callable[..., Array]]:
        eps = self.problem.eps

        def solve(product: Callable[[Array], Array], b: Array) -> Array:
            scales = equilibrate(product, jnp.ones_like(b))
            side = b / scales
            found = conjugate_gradients(
                lambda v: product(v / scales) / scales, side, 16 * eps, _MOST_PRODUCTS
            )
            return jnp.where(
                norm(found.residual) <= eps**0.5 * norm(side),
                found.x / scales,
                jnp.where(jnp.all(b == 0), b, jnp.nan),
            )

        return self.problem.hessian_product(self.x), solve
