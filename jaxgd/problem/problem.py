"""One run's view of its problem: values, derivatives and bounds of a flat vector."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.compiling import bounded_jit
from jaxgd.problem.objective import Objective
from jaxgd.problem.traits import Traits, is_batchable, traits_of

# For the intermediates of a Hessian or Jacobian: what stays in a cache, and the most allowed.
_ELEMENTS_AT_ONCE = (2**16, 2**22)
_LEAST_COLUMNS = 16  # for products with a shared matrix to run at full speed
_ROUGHNESS = 1e-6  # Hager and Zhang allow the same
_OTHER_UNITS = 1e-6  # a random start is seldom this much smaller than its neighbours


def traits(objective: Objective) -> Traits:
    return traits_of(objective.function.code, len(objective.function.constants))


def batches(objective: Objective) -> bool:
    return is_batchable(objective.function.code, len(objective.function.constants))


def is_coarse(eps: float) -> bool:
    """Whether this is float32 or less, which has no digits to spare."""
    return eps > 1e-10


def sizes_of(x: Array) -> Array:
    """`abs(x)`, where a zero, which says nothing of its units, takes the largest size, or 1."""
    sizes = jnp.abs(x)
    largest = jnp.max(sizes)
    return jnp.where(sizes > 0, sizes, jnp.where(largest > 0, largest, 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """What a method sees: a function to minimise over a flat vector, within optional bounds.

    Derivatives that the objective lacks (those of a reverse-only one) are central differences.

    Attributes:
        bounds: `(lower, upper)` as two flat vectors, or None.
        length: a typical size for each variable, always positive.
        measured: the variables' units, if a verdict has measured them.
    """

    objective: Objective
    bounds: tuple[Array, Array] | None
    length: Array
    measured: Array | None = None

    @property
    def size(self) -> int:
        return self.length.shape[0]

    @property
    def eps(self) -> float:
        """The relative precision of `x` and of the value."""
        return self.objective.eps

    @property
    def precision(self) -> float:
        """The relative change of a variable under which a step is not worth taking."""
        return 16 * self.eps if is_coarse(self.eps) else self.eps**0.75

    @property
    def roughness(self) -> float:
        """The share of the value by which an adaptive inner solve may set it against the slopes."""
        return _ROUGHNESS * traits(self.objective).iterates

    @property
    def units(self) -> Array:
        """Lengths over which f should change about alike: one for all that are not far smaller."""
        if self.measured is not None:
            return self.measured
        longest = jnp.max(self.length)
        return jnp.where(self.length < _OTHER_UNITS * longest, 10 * self.length, longest)

    @property
    def floor(self) -> float:
        """Changes of the value below this are lost to underflow."""
        info = jnp.finfo(self.length.dtype)
        return float(info.tiny / info.eps)

    def value(self, x: Array) -> Array:
        return self._evaluate(Problem._value, x)

    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        return self._evaluate(Problem._value_and_grad, x)

    def grad(self, x: Array) -> Array:
        return self.value_and_grad(x)[1]

    def hessian_product(self, x: Array) -> Callable[[Array], Array]:
        """The function `v -> H v`."""
        if traits(self.objective).forward:
            return jax.linearize(self.grad, x)[1]
        return lambda v: self.difference(self.grad, x, v)

    def value_grad_hessian(self, x: Array) -> tuple[Array, Array, Array]:
        if traits(self.objective).forward:
            return self._evaluate(Problem._value_grad_hessian, x)
        return *self.value_and_grad(x), self._differences(self.grad, x)

    def residual_and_jacobian(self, x: Array) -> tuple[Array, Array]:
        """For a `SumOfSquares`: the residuals, and their derivatives, a row for each variable."""
        if traits(self.objective).forward:
            return self._evaluate(Problem._residual_and_jacobian, x)
        residual = functools.partial(self._evaluate, Problem._residual)
        return residual(x), self._differences(residual, x)

    def clip(self, x: Array) -> Array:
        if self.bounds is None:
            return x
        lower, upper = self.bounds  # jnp.clip would halve derivatives on a bound
        return jnp.where(x < lower, lower, jnp.where(x > upper, upper, x))

    def confine(self, x: Array, fallback: Array) -> Array:
        """Like `clip`, for an `x` that may hold NaN, which lies within no bounds."""
        if self.bounds is None:
            return x
        return self.clip(jnp.where(jnp.isnan(x), jnp.nan_to_num(fallback), x))

    def pressed(self, x: Array, grad: Array) -> Array:
        """Which variables lie on a bound that the gradient presses against, or are fixed."""
        if self.bounds is None:
            return jnp.zeros(x.shape, bool)
        lower, upper = self.bounds
        return ((x <= lower) & (grad > 0)) | ((x >= upper) & (grad < 0)) | (lower == upper)

    def projected(self, x: Array, grad: Array) -> Array:
        """The gradient without the components that press against a bound."""
        return grad if self.bounds is None else jnp.where(self.pressed(x, grad), 0, grad)

    def difference(self, function: Callable[[Array], Any], x: Array, direction: Array) -> Any:
        """The derivative along `direction` by a central difference, one-sided at a bound."""
        sizes = jnp.maximum(jnp.abs(x), 1e-2 * self.length)
        reach = jnp.max(jnp.abs(direction) / sizes)
        step = self.eps ** (1 / 3) / jnp.where(reach > 0, reach, 1)
        ends = jnp.stack([self.confine(x + side * direction, x) for side in (step, -step)])
        unit = direction / sizes * step
        covered = jnp.sum((ends[0] - ends[1]) / sizes * unit) / jnp.sum(unit * unit) * step
        scale = jnp.where(covered > 0, 1 / covered, 0)
        return jax.tree.map(lambda y: (y[0] - y[1]) * scale, lax.map(function, ends))

    def _differences(self, function: Callable[[Array], Array], x: Array) -> Array:
        unit_vectors = jnp.eye(self.size, dtype=x.dtype)
        return lax.map(lambda v: self.difference(function, x, v), unit_vectors)

    def _evaluate(self, evaluation: Callable[..., Any], x: Array) -> Any:
        if self.objective.stand_in is not None:
            return self.objective.stand_in(evaluation, x)
        return _once(evaluation, self.objective, x)

    def _value(self, x: Array) -> Array:
        return self.objective.value(x)

    def _residual(self, x: Array) -> Array:
        return self.objective.output(x)

    def _value_and_grad(self, x: Array) -> tuple[Array, Array]:
        if traits(self.objective).reverse:
            return jax.value_and_grad(self._value)(x)
        return self._columns(self._value, x)

    def _value_grad_hessian(self, x: Array) -> tuple[Array, Array, Array]:
        (value, grad), (_, hessian) = self._columns(self._value_and_grad, x)
        return value, grad, hessian

    def _residual_and_jacobian(self, x: Array) -> tuple[Array, Array]:
        return self._columns(self._residual, x)

    def _columns(self, function: Callable[[Array], Any], x: Array) -> tuple[Any, Any]:
        """A function's value, and its derivatives along every axis, in bounded memory."""

        def push(v: Array) -> Any:
            return jax.jvp(function, (x,), (v,))

        unit_vectors = jnp.eye(self.size, dtype=self.length.dtype)
        kind = traits(self.objective)
        cached, most = (elements // max(1, kind.largest) for elements in _ELEMENTS_AT_ONCE)
        is_serial = kind.irregular or kind.fans_out or self.objective.by_columns
        at_once = 1 if is_serial else max(1, cached, min(most, _LEAST_COLUMNS))
        if at_once >= self.size:
            return jax.vmap(push, out_axes=(None, 0))(unit_vectors)
        if at_once == 1:
            primals, tangents = lax.map(push, unit_vectors)
            return jax.tree.map(lambda copies: copies[0], primals), tangents
        # Equal batches, so that their code is compiled once.
        batches = -(-self.size // at_once)
        padded = jnp.eye(batches * -(-self.size // batches), self.size, dtype=x.dtype)
        primal, linear = jax.linearize(function, x)
        tangents = lax.map(jax.vmap(linear), padded.reshape(batches, -1, self.size))
        return primal, jax.tree.map(lambda t: lax.collapse(t, 0, 2)[: self.size], tangents)


@bounded_jit(static=1, most=32)
def _once(method: Callable[..., Any], objective: Objective, x: Array) -> Any:
    """One jitted function for all callers: it is traced once, and the kernel compiles it once."""
    return method(Problem(objective, None, x), x)
