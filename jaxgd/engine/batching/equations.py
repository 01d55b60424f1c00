"""What `rows.py` needs to know about the equations of a jaxpr."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxprs_in_params

from jaxgd.problem.jaxprs import CUSTOM_RULES, equations
from jaxgd.problem.traits import FACTORISATIONS

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil convert_element_type
    copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag integer_pow
    is_finite le lgamma log log1p logistic lt max min mul ne neg not one_minus_square or pow real
    rem round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)


def shape_of(var: Any) -> tuple[int, ...]:
    return var.aval.shape


def dtype_of(var: Any) -> Any:
    return var.aval.dtype


def called_code(equation: JaxprEqn) -> ClosedJaxpr | None:
    """The body of a plain call. Custom rules count, since derivatives were taken before."""
    name = equation.primitive.name
    if name == "jit" or name in CUSTOM_RULES:
        return equation.params["jaxpr" if name == "jit" else "call_jaxpr"]
    return None


def split_while(equation: JaxprEqn, inputs: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants of the test, those of the body, and the first carry."""
    test = equation.params["cond_nconsts"]
    body = test + equation.params["body_nconsts"]
    return inputs[:test], inputs[test:body], inputs[body:]


def split_scan(equation: JaxprEqn, inputs: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants, the first carry, and the scanned inputs."""
    body = equation.params["jaxpr"].jaxpr
    # Scanned inputs and outputs have one more axis outside the body than inside.
    whole = _count_alike(equation.invars, body.invars)
    fixed = whole - _count_alike(equation.outvars, body.outvars)
    return inputs[:fixed], inputs[fixed:whole], inputs[whole:]


def scan_options(equation: JaxprEqn) -> dict[str, Any]:
    return {name: equation.params[name] for name in ("length", "reverse", "unroll")}


def _count_alike(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(shape_of(a) == shape_of(b) for a, b in zip(outer, inner, strict=True))


def factorises(equation: JaxprEqn) -> bool:
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in equations(jaxpr))
    is_solve = equation.primitive.name == "custom_linear_solve"
    return is_solve or any(each.primitive.name in FACTORISATIONS for each in (equation, *inner))
