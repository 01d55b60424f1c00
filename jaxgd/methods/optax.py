"""Any optax transformation as a method."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxgd.methods.protocol import Method, Point, Proposal, checked_number
from jaxgd.problem.each import Varying, one_of, spread
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem
from jaxgd.problem.tracing import Traced, trace
from jaxgd.trees import is_dynamic, nodes_of, partition

_REFUSED = {  # by the type of their state
    optax.LookaheadState: "lookahead steps a pair of parameters. Pass the optimiser inside it",
    optax.contrib.DifferentiallyPrivateAggregateState: (
        "it needs a gradient for each example, and f gives one for all. Use optax.noisy_sgd"
    ),
}


class Optax(Method):
    """`Optax(optax.adam, learning_rate=r)` runs `optax.adam(learning_rate=r)` with `r` traced.

    So a new number compiles nothing, and may be an `Each`. A run that does not converge returns
    the best point that it saw.
    """

    factory: Callable[..., optax.GradientTransformation]
    options: dict[str, Any]

    def __init__(self, factory: Callable[..., optax.GradientTransformation], **options: Any):
        if not callable(factory):
            raise TypeError("Optax takes a function such as optax.adam, not what it returns.")
        rate = options.get("learning_rate")
        if rate is not None and not callable(rate):
            options["learning_rate"] = checked_number(rate, "learning_rate")
        vars(self).update(factory=factory, options=options)

    def prepare(self, objective: Objective, layout: Layout) -> Method:
        numbers, skeleton = partition(
            spread(self.options), lambda leaf: isinstance(leaf, Varying) or is_dynamic(leaf)
        )

        def build(numbers: list[Array]) -> Any:
            return optax.with_extra_args_support(self.factory(**skeleton.fill(numbers)))

        # optax sees the user's pytree, for the sake of masks and layer-wise rules.
        def tree(flat: Array) -> Any:
            return layout.assemble(layout.split(flat))

        def flat(tree: Any) -> Array:
            return layout.join(layout.variables(tree)).astype(layout.dtype)

        def init(numbers: list[Array], x: Array) -> Any:
            return jax.tree.map(jnp.asarray, build(numbers).init(tree(x)))

        def step(
            numbers: list[Array], objective: Objective, bounds: Any, point: Point, state: Any
        ) -> Any:
            def value_fn(params: Any) -> Array:
                return objective.value(
                    Problem(objective, bounds, point.x).confine(flat(params), point.x)
                )

            grad = tree(point.grad)
            extras = {"value": point.value, "grad": grad, "value_fn": value_fn}
            # A line search refuses what it does not know.
            if nodes_of(state, optax.contrib.HutchinsonState):
                extras["obj_fn"] = value_fn
            if nodes_of(state, optax.contrib.SAMState):
                extras["grad_fn"] = lambda params, _: jax.grad(value_fn)(params)
            update = build(numbers).update
            updates, new = update(grad, state, tree(point.x), **_taken_by(update, extras))
            return point.x + flat(updates), jax.tree.map(
                lambda a, b: jnp.asarray(a, b.dtype), new, state
            )

        x = jax.ShapeDtypeStruct((layout.size,), layout.dtype)
        point = Point(x, jax.ShapeDtypeStruct((), layout.dtype), x)  # type: ignore[arg-type]
        examples = jax.tree.map(one_of, (numbers, objective))
        traced_init = trace(init, examples[0], x)
        for kind, reason in _REFUSED.items():
            if nodes_of(traced_init.code.outputs, kind):
                raise ValueError(f"This transformation cannot be a method: {reason}.")
        traced_step = trace(step, *examples, (x, x), point, traced_init.code.outputs)
        place = skeleton.fill(range(len(numbers))).get("learning_rate")
        place = place if isinstance(place, int) else None
        return _Transformation(traced_init, traced_step, numbers, place)


def _taken_by(update: Callable[..., Any], extras: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(update).parameters
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return {name: extra for name, extra in extras.items() if takes_all or name in parameters}


class _Transformation(Method):
    traced_init: Traced
    traced_step: Traced
    numbers: list[Any]
    rate_place: int | None

    name = "Optax"
    keeps_best = True
    is_formula = True

    @property
    def may_pause(self) -> bool:
        return bool(jax.tree.leaves(self.traced_init.code.outputs))

    @property
    def given_rate(self) -> Any:
        return None if self.rate_place is None else self.numbers[self.rate_place]

    def footprint(self, size: int) -> tuple[int, int]:
        state = jax.tree.leaves(self.traced_init.code.outputs)
        return 6 * size + sum(leaf.size for leaf in state), 1

    def init(self, problem: Problem, x: Array) -> Any:
        return self.traced_init(self.numbers, x)

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        unbounded = jnp.full_like(point.x, np.inf)
        # Pressed variables are pinned, or a line search would meet a slope that it was not told of.
        pressed = problem.pressed(point.x, point.grad)
        sides = problem.bounds or (-unbounded, unbounded)
        bounds = tuple(jnp.where(pressed, point.x, side) for side in sides)
        point = point._replace(grad=problem.projected(point.x, point.grad))
        x, state = self.traced_step(self.numbers, problem.objective, bounds, point, state)
        return Proposal(jnp.where(pressed, point.x, x)), state
