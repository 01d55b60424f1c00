"""What an objective's code says about its cost and its derivatives."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxgd.problem.jaxprs import NO_SUCH_DERIVATIVE, equations
from jaxgd.problem.tracing import Code

FACTORISATIONS = frozenset(
    "cholesky eig eigh geqrf lu qr schur svd triangular_solve tridiagonal_solve".split()  # noqa: SIM905
)
_CALLBACKS = {"pure_callback", "io_callback", "ffi_call"}
_ASSUMED_ITERATIONS = 30  # of a loop whose length is not known


@dataclasses.dataclass(frozen=True)
class Traits:
    operations: int  # in one evaluation
    matrix_operations: int  # the part of them in products with matrices
    largest: int  # elements in the largest array that depends on x
    longest: int  # the longest axis of such an array
    all_operations: int  # with those on the data alone
    equations: int  # the length of the code
    irregular: bool  # loops of unknown length, factorisations or callbacks: batching loses
    iterates: bool  # has a loop of unknown length, whose tolerance may leave the value rough
    gathers: bool
    fans_out: bool  # an FFT or a batch of factorisations, which waits on XLA's own CPU threads
    forward: bool  # whether forward-mode and second derivatives exist
    reverse: bool

    @property
    def multiplies(self) -> bool:
        return 2 * self.matrix_operations > self.operations


@functools.lru_cache(maxsize=64)
def traits_of(code: Code, constants: int) -> Traits:
    """The traits of code whose input number `constants` is x."""
    jaxpr = code.jaxpr
    names = {equation.primitive.name for equation in equations(jaxpr)}

    survives = functools.partial(_survives, jaxpr, constants)

    def along(function: Any) -> Any:
        return lambda x: jax.jvp(function, (x,), (x,))

    ordinary = not names & {"while", "custom_vjp_call", *_CALLBACKS}
    reverse = (ordinary and "custom_jvp_call" not in names) or survives(jax.grad)
    forward = ordinary or (
        "custom_vjp_call" not in names and survives(lambda f: along(lambda x: along(f)(x)[1]))
    )
    irregular = bool(names & {"while", *FACTORISATIONS, *_CALLBACKS})
    fans_out = "fft" in names or any(
        equation.primitive.name in FACTORISATIONS and equation.invars[0].aval.ndim > 2  # type: ignore[attr-defined]
        for equation in equations(jaxpr)
    )
    # With neither mode, reverse mode runs anyway, and JAX's own error names the cause.
    return Traits(
        *_count(jaxpr, [jaxpr.invars[constants]]),
        _count(jaxpr, None).operations,
        sum(1 for _ in equations(jaxpr)),
        irregular,
        "while" in names,
        "gather" in names,
        fans_out,
        forward,
        reverse or not forward,
    )


@functools.lru_cache(maxsize=64)
def is_batchable(code: Code, constants: int) -> bool:
    """Whether `jax.vmap` can take the code and its gradient. A callback may refuse."""
    kind = traits_of(code, constants)
    gradient = jax.grad if kind.reverse else jax.jacfwd

    def batched(function: Any) -> Any:
        return lambda x: jax.vmap(gradient(function))(jnp.stack([x, x]))

    return not kind.irregular or _survives(code.jaxpr, constants, batched, RuntimeError)


def _survives(
    jaxpr: Jaxpr, constants: int, transform: Callable[[Any], Any], *refusals: type[Exception]
) -> bool:
    def run(*inputs: Any) -> Any:
        def total(x: jax.Array) -> jax.Array:
            swapped = (*inputs[:constants], x, *inputs[constants + 1 :])
            return jnp.sum(jax.core.eval_jaxpr(jaxpr, (), *swapped)[0])

        return transform(total)(inputs[constants])

    refusals += NO_SUCH_DERIVATIVE
    try:
        made = jax.make_jaxpr(run)(*(var.aval for var in jaxpr.invars))
    except refusals:
        return False
    # Forward mode through a custom_vjp traces, and fails only later.
    return all(equation.primitive.name != "custom_lin" for equation in equations(made.jaxpr))


class _Count(NamedTuple):
    """The first fields of `Traits`."""

    operations: int = 0
    matrix_operations: int = 0
    largest: int = 0
    longest: int = 0


def _count(jaxpr: Jaxpr, sources: list[Any] | None) -> _Count:
    """Of the work that depends on some inputs, or of all of it."""
    moving, total = {id(var) for var in sources or ()}, _Count()
    for equation in jaxpr.eqns:
        flags = [id(var) in moving for var in equation.invars]
        if sources is not None and not any(flags):
            continue
        moving.update(map(id, equation.outvars))
        own = _count_one(equation)
        counts = [
            _count(inner, None if sources is None else _inner_sources(equation, inner, flags))
            for inner in jaxprs_in_params(equation.params)
        ] or [own]
        loops = _ASSUMED_ITERATIONS if equation.primitive.name == "while" else 1
        repeats = equation.params.get("length", loops)
        stored = repeats if equation.primitive.name == "scan" else 1  # reverse mode keeps each turn
        total = _Count(
            total.operations + repeats * sum(count.operations for count in counts),
            total.matrix_operations + repeats * sum(count.matrix_operations for count in counts),
            max(total.largest, own.largest, *(stored * count.largest for count in counts)),
            max(total.longest, *(count.longest for count in counts)),
        )
    return total


def _inner_sources(equation: JaxprEqn, inner: Jaxpr, flags: list[bool]) -> list[Any]:
    if equation.primitive.name != "jit":
        return list(inner.invars)
    return [var for var, flag in zip(inner.invars, flags, strict=True) if flag]


def _count_one(equation: JaxprEqn) -> _Count:
    shape = max(
        (getattr(var.aval, "shape", ()) for var in equation.outvars), key=math.prod, default=()
    )
    made = math.prod(shape)
    count = _Count(made, 0, made, max(shape, default=1))
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        summed = equation.invars[0].aval.shape  # type: ignore[attr-defined]
        products = made * math.prod(summed[axis] for axis in contracted)
        return count._replace(operations=products, matrix_operations=products * (made > 1))
    if equation.primitive.name in FACTORISATIONS:
        return count._replace(operations=int(made**1.5))
    return count
