"""Running a jaxpr on formulas, one equation at a time, to build its graph."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from jaxgd.kernel import arrays
from jaxgd.kernel.arrays import Array, Stored
from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Graph, Node, Unsupported
from jaxgd.kernel.scalars import dtype_name, part_count, part_dtype

type Code = Any  # a jaxpr, closed or not
type Rule = Callable[..., Any]  # (translator, equation, *arrays) -> an array, or a list of them

RULES: dict[str, Rule] = {}
"""By the name of the primitive. The files in `rules/` fill it."""

_KEY = "key<fry>"
_MOST_INLINED = 48  # equations in a call; a longer one is compiled once, as a function

_lengths: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Translator:
    """Builds the graph of one function.

    Args:
        active: the lanes whose results matter. No loop waits for the others.
        functions: the calls compiled so far, which are shared.
    """

    def __init__(self, active: Node, functions: dict[Any, Function]) -> None:
        self.graph, self.active, self.functions = active.graph, active, functions
        self.wanted: list[bool] = []  # of the outputs of the equation in hand

    def among(self, lanes: Node) -> "Translator":
        return Translator(lanes, self.functions) if lanes.varies else self

    def run(
        self, code: Code, inputs: Sequence[Any], wanted: Sequence[bool] | None = None
    ) -> list[Any]:
        """The outputs. Those that are not wanted, and inputs that are not used, may be None."""
        jaxpr = opened(code)
        wanted = [True] * len(jaxpr.outvars) if wanted is None else wanted
        equations, used = live(jaxpr, wanted)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(code, "consts", ()), strict=True):
            if id(var) in used:
                known[var] = self.constant(value, var)

        def read(atom: Any) -> Array:
            return self.constant(atom.val, atom) if isinstance(atom, Literal) else known[atom]

        for equation in equations:
            name = equation.primitive.name
            if name not in RULES:
                raise Unsupported(f"the operation {name}")
            self.wanted = [id(var) in used for var in equation.outvars]
            outputs = RULES[name](self, equation, *map(read, equation.invars))
            outputs = [outputs] if isinstance(outputs, Array) else outputs
            known.update(zip(equation.outvars, outputs, strict=True))
        return [read(v) if flag else None for v, flag in zip(jaxpr.outvars, wanted, strict=True)]

    def constant(self, value: Any, var: Any) -> Array:
        if isinstance(value, jax.core.Tracer):
            raise Unsupported("a traced value that a rule closes over")
        require_numbers(var)
        return arrays.constant(self.graph, value, dtype_of(var))

    def call(self, code: Code, inputs: Sequence[Array]) -> list[Any]:
        """Like `run`, for the body of the equation in hand."""
        jaxpr, wanted = opened(code), self.wanted
        if length_of(jaxpr) <= _MOST_INLINED:
            return self.run(code, inputs, wanted)
        used = live(jaxpr, wanted)[1]
        given = [
            a if id(var) in used else None for a, var in zip(inputs, jaxpr.invars, strict=True)
        ]
        buffers = [array.buffer for array in given if array is not None]
        key = (code, tuple(wanted), tuple(buffer.varies for buffer in buffers))
        if key not in self.functions:
            self.functions[key] = self._function(code, given, wanted)
        lanes = self.graph.write(1, {0: self.active}, varies=True)
        results = iter(self.functions[key].call(self.graph, [lanes, *buffers]))
        return [
            Stored(next(results), shape_of(var), dtype_of(var)) if flag else None
            for var, flag in zip(jaxpr.outvars, wanted, strict=True)
        ]

    def _function(self, code: Code, given: Sequence[Any], wanted: Sequence[bool]) -> Function:
        graph = Graph()
        lanes = graph.buffer("input", "bool", 1, True)
        inputs = [a and parameter(graph, a.shape, a.dtype, a.buffer.varies) for a in given]
        outputs = Translator(graph.load(lanes, 0), self.functions).run(code, inputs, wanted)
        buffers = [[array.buffer for array in side if array] for side in (inputs, outputs)]
        return Function("call", [lanes, *buffers[0]], buffers[1])

    def expand(self, function: Callable[..., Any], inputs: Sequence[Array]) -> list[Array]:
        """An operation that is written in JAX, in terms of simpler ones."""
        examples = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in inputs]
        return self.run(jax.make_jaxpr(function)(*examples), inputs)


def parameter(graph: Graph, shape: Sequence[int], dtype: str, varies: bool) -> Array:
    like = Array(graph, shape, dtype, varies)
    size = like.size * part_count(dtype)
    return Stored(graph.buffer("input", part_dtype(dtype), size, varies), shape, dtype)


def opened(code: Code) -> Any:
    return getattr(code, "jaxpr", code)


def shape_of(var: Any) -> tuple[int, ...]:
    return var.aval.shape


def dtype_of(var: Any) -> str:
    dtype = getattr(var.aval, "dtype", var.aval)
    return "uint64" if str(dtype) == _KEY else dtype_name(dtype)


def require_numbers(var: Any) -> None:
    """A key can be made from bits, but cannot come from outside."""
    dtype_name(getattr(var.aval, "dtype", var.aval))


def live(jaxpr: Any, wanted: Sequence[bool]) -> tuple[list[JaxprEqn], set[int]]:
    """The equations that the wanted outputs need, and the ids of the variables that are read."""
    used = {id(var) for var, flag in zip(jaxpr.outvars, wanted, strict=True) if flag}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(id(var) in used for var in equation.outvars):
            used.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1], used


def length_of(jaxpr: Any) -> int:
    """The number of equations, with those inside calls and loops."""
    if jaxpr not in _lengths:
        inner = (each for equation in jaxpr.eqns for each in jaxprs_in_params(equation.params))
        _lengths[jaxpr] = len(jaxpr.eqns) + sum(map(length_of, inner))
    return _lengths[jaxpr]


def reached(code: Code, flags: Sequence[bool]) -> list[bool]:
    """Which outputs may depend on the flagged inputs."""
    jaxpr = opened(code)
    marked = {id(var) for var, flag in zip(jaxpr.invars, flags, strict=True) if flag}
    for equation in jaxpr.eqns:
        if any(own := [id(var) in marked for var in equation.invars]):
            outputs: Any = [True] * len(equation.outvars)
            if equation.primitive.name == "jit":
                outputs = reached(equation.params["jaxpr"], own)
            marked.update(id(v) for v, flag in zip(equation.outvars, outputs, strict=True) if flag)
    return [id(var) in marked for var in jaxpr.outvars]
