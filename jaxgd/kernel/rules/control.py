"""Calls, branches and loops."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxgd.kernel import arrays
from jaxgd.kernel.arrays import Array, Stored
from jaxgd.kernel.carrying import Blank, Carried, blend
from jaxgd.kernel.flow import Loop
from jaxgd.kernel.graph import Node, Offset, Position
from jaxgd.kernel.rules.movement import stacked
from jaxgd.kernel.rules.reductions import reduced
from jaxgd.kernel.scalars import part_count, part_dtype
from jaxgd.kernel.translation import (
    Code,
    Translator,
    dtype_of,
    length_of,
    reached,
    rule,
    shape_of,
)

_MOST_UNROLLED = 128  # equations, over all the turns of a scan


# Derivatives were taken before, so a custom rule has nothing left to say.
@rule("jit", "closed_call", "eval_jaxpr", "remat2")
@rule("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
def _call(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Array]:
    names = ("jaxpr", "call_jaxpr", "call")
    return translator.call(next(equation.params[n] for n in names if n in equation.params), inputs)


@rule("call_hi_primitive")
def _high_level(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Array]:
    bound = jax.jit(lambda *values: equation.primitive.bind(*values, **equation.params))
    traced: Any = bound.trace(*(var.aval for var in equation.invars))
    return translator.run(traced.lojax.jaxpr, inputs)


@rule("custom_linear_solve")
def _linear_solve(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Array]:
    lengths = equation.params["const_lengths"]
    own = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
    return translator.run(equation.params["jaxprs"].solve, own + inputs[sum(lengths) :])


@rule("platform_index")
def _platform_index(translator: Translator, equation: JaxprEqn) -> Array:
    groups = enumerate(equation.params["platforms"])
    number = next(n for n, names in groups if names is None or "cpu" in names)
    return arrays.constant(translator.graph, number, "int32")


@rule("cond")
def _cond(translator: Translator, equation: JaxprEqn, which: Array, *inputs: Array) -> list[Array]:
    """A branch runs if some active lane takes it."""
    graph, branches = translator.graph, equation.params["branches"]
    number = which.at(()).max(0).min(len(branches) - 1)
    if number.op == "const":
        return translator.run(branches[number.data], inputs)
    each = [reached(branch, [array.varies for array in inputs]) for branch in branches]
    varies = [number.varies or any(flags) for flags in zip(*each, strict=True)]
    results: list[Array] = [Blank(graph, shape_of(v), dtype_of(v)) for v in equation.outvars]
    for n, branch in enumerate(branches):
        takes = number.eq(n) & translator.active if number.varies else number.eq(n)
        loop = Loop(graph, takes)
        carried = Carried(loop, results, varies)
        outputs = translator.among(takes).run(branch, inputs)
        carried.next(blend(takes, outputs, carried.arrays) if n and takes.varies else outputs)
        results = carried.last(loop.close())
    return results


@rule("while")
def _while(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Array]:
    """Lanes that finish early keep their values until the last has finished."""
    params = equation.params
    test, body = params["cond_jaxpr"], params["body_jaxpr"]
    first_body, first_carry = (
        params["cond_nconsts"],
        params["cond_nconsts"] + params["body_nconsts"],
    )
    for_test, for_body = inputs[:first_body], inputs[first_body:first_carry]
    firsts = inputs[first_carry:]
    varies = _varying_carries(body, for_body, firsts, ())
    diverges = reached(test, [array.varies for array in for_test] + varies)[0]

    def holds(translator: Translator, carry: Sequence[Array]) -> Node:
        (flags,) = translator.run(test, [*for_test, *carry])
        return reduced("or", flags, range(len(flags.shape))).at(())

    enters = holds(translator, firsts)
    enters = enters & translator.active if diverges else enters
    if enters.is_constant(False):
        return list(firsts)
    loop = Loop(translator.graph, enters)
    carried = Carried(loop, firsts, [diverges or flag for flag in varies])
    going = loop.carry(enters, True) if diverges else enters.like(True)
    inside = translator.among(going)
    outputs = inside.run(body, [*for_body, *carried.arrays])
    if shape_of(test.jaxpr.outvars[0]):  # under vmap, each leading index has a test of its own
        (flags,) = inside.run(test, [*for_test, *carried.arrays])
        outputs = blend(flags, outputs, carried.arrays)
    again = going & holds(inside, outputs)
    if diverges:
        loop.next(going, again)
    carried.next(blend(going, outputs, carried.arrays) if diverges else outputs)
    return carried.last(loop.close(again))


@rule("scan")
def _scan(translator: Translator, equation: JaxprEqn, *inputs: Array) -> list[Any]:
    graph, body, length = translator.graph, equation.params["jaxpr"], equation.params["length"]
    # Scanned inputs and outputs have one more axis outside the body than inside.
    whole = _count_alike(equation.invars, body.jaxpr.invars)
    count = _count_alike(equation.outvars, body.jaxpr.outvars)
    fixed, state, scanned = inputs[: whole - count], inputs[whole - count : whole], inputs[whole:]
    wanted = [True] * count + translator.wanted[count:]
    stacks = {n: var for n, var in enumerate(equation.outvars) if n >= count and wanted[n]}

    def turn(row: Position, carry: Sequence[Array]) -> list[Array]:
        rows = [arrays.view(a, a.shape[1:], lambda point: (row, *point)) for a in scanned]
        return translator.run(body, [*fixed, *carry, *rows], wanted)

    def row_of(number: Any) -> Any:
        return number * -1 + (length - 1) if equation.params["reverse"] else number

    results: dict[int, Array] = {}
    if length <= 1 or length * length_of(body.jaxpr) <= _MOST_UNROLLED:
        turns: list[Any] = [None] * length
        for row in map(row_of, range(length)):
            turns[row] = outputs = turn(row, state)
            state = tuple(outputs[:count])
        for n, var in stacks.items():
            results[n] = stacked(graph, var, [outputs[n] for outputs in turns], 0)
    else:
        loop = Loop(graph)
        number, again = loop.counter(length)
        carried = Carried(loop, state, _varying_carries(body, fixed, state, scanned))
        row = row_of(Offset.of(number))
        outputs = turn(row, carried.arrays)
        carried.next(outputs[:count])
        tables = {}
        for n, var in stacks.items():
            if (output := outputs[n]).size:
                size = length * output.size * part_count(output.dtype)
                tables[n] = table = loop.blank(part_dtype(output.dtype), size, output.varies)
                loop.next(
                    table, arrays.overwrite(table, shape_of(var), output, lambda p: (row, *p))
                )
            else:
                results[n] = arrays.full(graph, shape_of(var), output.dtype, None)
        lasts = loop.close(again)
        state = tuple(carried.last(lasts))
        for n, table in tables.items():
            results[n] = Stored(lasts[table], shape_of(stacks[n]), outputs[n].dtype)
    return [*state, *map(results.get, range(count, len(equation.outvars)))]


def _count_alike(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(shape_of(a) == shape_of(b) for a, b in zip(outer, inner, strict=True))


def _varying_carries(
    body: Code, before: Sequence[Array], carry: Sequence[Array], after: Sequence[Array]
) -> list[bool]:
    """A counter must stay the same in all lanes, or indexing by it would gather."""
    sides = [[array.varies for array in side] for side in (before, carry, after)]
    while True:
        outputs = reached(body, [flag for side in sides for flag in side])
        grown = [was or now for was, now in zip(sides[1], outputs, strict=False)]
        if grown == sides[1]:
            return grown
        sides[1] = grown
