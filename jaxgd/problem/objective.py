"""The user's objective, traced as a function of one flat vector."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxgd.meshes import gathered
from jaxgd.problem.batches import at_step, dealt, whole
from jaxgd.problem.each import Varying, one_of, spread
from jaxgd.problem.layout import Layout
from jaxgd.problem.repeatable import require_repeatable
from jaxgd.problem.tracing import Traced, trace
from jaxgd.trees import PyTree, is_dynamic, partition


@dataclasses.dataclass(frozen=True)
class SumOfSquares:
    """The objective `sum(residual(x, *args) ** 2)`, with no factor ½, that keeps its residual.

    The residual may be any pytree of arrays. With `has_aux=True` it returns `(residual, aux)`.

    >>> float(SumOfSquares(lambda x: x - 1.0)(jnp.array([2.0, 3.0])))
    5.0
    """

    residual: Callable[..., PyTree]

    def __post_init__(self) -> None:
        if not callable(self.residual):
            raise TypeError("SumOfSquares takes a function, residual(x, *args).")

    def __call__(self, x: PyTree, *args: Any) -> jax.Array:
        return jnp.sum(_as_vector(self.residual(x, *args)) ** 2)


def _as_vector(residual: PyTree) -> jax.Array:
    """All residuals in one real vector. A complex one counts as its two parts."""
    leaves = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(residual)]
    if not leaves:
        raise TypeError("The residual returned nothing. It must return an array.")
    parts = [[leaf.real, leaf.imag] if jnp.iscomplexobj(leaf) else [leaf] for leaf in leaves]
    return jnp.concatenate([part for both in parts for part in both])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """A function to minimise, and every array that it reads."""

    function: Traced  # (flat x, inputs) -> (value or residual vector, aux)
    inputs: list[Any]
    is_squares: bool = dataclasses.field(metadata={"static": True})
    sign: int = dataclasses.field(metadata={"static": True})  # -1 turns maxima into minima
    eps: float = dataclasses.field(metadata={"static": True})  # of the coarsest dtype in use
    # Take second derivatives a column at a time, for a back end whose loops cost nothing.
    by_columns: bool = dataclasses.field(default=False, metadata={"static": True})
    # (evaluation, x) -> its result, in code that leaves the evaluations to another program.
    stand_in: Callable[..., Any] | None = dataclasses.field(default=None, metadata={"static": True})

    def output(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(x, self.inputs)[0], x.dtype)

    def aux(self, x: jax.Array) -> PyTree:
        return self.function(x, self.inputs)[1]

    def value(self, x: jax.Array) -> jax.Array:
        output = self.output(x)
        value = jnp.sum(output**2) if self.is_squares else output
        return value if self.sign > 0 else -value

    @property
    def is_bounded(self) -> bool:
        """Whether the value is known to have a lower bound."""
        return self.is_squares and self.sign > 0

    @property
    def output_size(self) -> int:
        return self.function.code.outputs[0].size


def read_objective(
    f: Callable[..., Any],
    layout: Layout,
    carried: list[Any],
    args: tuple[Any, ...],
    has_aux: bool = False,
    maximize: bool = False,
) -> Objective:
    if not callable(f):
        raise TypeError(f"The objective must be a function, f(x, *args), not {type(f).__name__}.")
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. Write args=(value,).")
    inputs, skeleton = partition(
        (carried, spread(jax.tree.map(gathered, whole(args)))),
        lambda leaf: isinstance(leaf, Varying) or is_dynamic(leaf),
    )
    is_squares = isinstance(f, SumOfSquares)
    call = f.residual if isinstance(f, SumOfSquares) else f

    def flat_function(flat: jax.Array, inputs: list[Any]) -> tuple[jax.Array, PyTree]:
        carried, args = skeleton.fill(inputs)
        output, aux = call(layout.assemble(layout.split(flat), carried), *args), None
        if has_aux:
            if not isinstance(output, tuple | list) or len(output) != 2:
                raise TypeError("With has_aux=True the objective must return a pair (value, aux).")
            output, aux = output
        return _as_vector(output) if is_squares else _as_scalar(output), aux

    x = jax.ShapeDtypeStruct((layout.size,), layout.dtype)
    examples = x, [one_of(leaf) for leaf in inputs]
    function = trace(flat_function, *examples, is_differentiated=True)
    require_repeatable(call, function, lambda: trace(flat_function, *examples))
    returned = function.code.outputs[0].dtype
    if not jnp.issubdtype(returned, jnp.floating):
        raise TypeError(f"The objective must return a real floating scalar, not {returned}.")
    eps = max(float(jnp.finfo(dtype).eps) for dtype in {*layout.dtypes, returned})
    return Objective(function, inputs, is_squares, -1 if maximize else 1, eps)


def read_minibatch(
    f: Callable[..., Any], layout: Layout, carried: list[Any], args: Any, steps: int, *options: bool
) -> Objective:
    """The objective on the batches of one step, whose number is its last input."""
    call = f.residual if isinstance(f, SumOfSquares) else f

    def on_batch(x: PyTree, args: PyTree, step: jax.Array) -> Any:
        return call(x, *at_step(args, step))

    batched = SumOfSquares(on_batch) if isinstance(f, SumOfSquares) else on_batch
    return read_objective(batched, layout, carried, dealt(args, steps), *options)


def _as_scalar(output: Any) -> jax.Array:
    if not (is_dynamic(output) or isinstance(output, int)):
        raise TypeError(
            f"The objective must return a scalar, but returned {type(output).__name__}. "
            "If it returns (value, aux), pass has_aux=True."
        )
    if jnp.ndim(output):
        raise ValueError(
            f"The objective must return a scalar, but returned shape {jnp.shape(output)}. "
            "Sum it, or wrap residuals in SumOfSquares."
        )
    return jnp.asarray(output)
