"""The graph of a whole kernel: lanes that work through a queue of rows, and refill as they end."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxgd.kernel import arrays, rules, scalars  # noqa: F401  (the rules register themselves)
from jaxgd.kernel.arrays import Array, Stored
from jaxgd.kernel.carrying import Blank, Carried, blend
from jaxgd.kernel.flow import Function, Loop
from jaxgd.kernel.graph import Graph, Node, Unsupported
from jaxgd.kernel.target.rows import Exchange, Trail
from jaxgd.kernel.translation import (
    Translator,
    dtype_of,
    live,
    parameter,
    require_numbers,
    shape_of,
)

type PyTree = Any


class Work(NamedTuple):
    """What is done for each row. With no `step`, the state is None and `end` is all of it.

    Attributes:
        end: `(shared, row, state) -> outputs`.
        begin: `(shared, row) -> state`.
        step: `(shared, row, state) -> state, finished, note`. It runs once, and again until
            finished. The note is None, or a number and an array to write there in the row's trail.
        trail: how many places a row's trail has.
    """

    end: Callable[..., PyTree]
    begin: Callable[..., PyTree] | None = None
    step: Callable[..., PyTree] | None = None
    trail: int = 0


class Pool:
    """Attributes:
    shared, inputs: the type of each leaf that is read, by its number.
    outputs: a pytree of the types of one row's outputs.
    """

    def __init__(self, work: Work, shared: PyTree, row: PyTree, functions: dict[Any, Any]) -> None:
        self.work, self.graph, self.functions = work, Graph(), functions
        state, self.note = None, None
        if work.begin is not None and work.step is not None:
            self.begin, state = jax.make_jaxpr(work.begin, return_shape=True)(shared, row)
            self.step, stepped = jax.make_jaxpr(work.step, return_shape=True)(shared, row, state)
            self.note = stepped[2] and stepped[2][1]
        self.end, self.outputs = jax.make_jaxpr(work.end, return_shape=True)(shared, row, state)

        jaxprs = [
            code.jaxpr for code in (self.end, *((self.begin, self.step) if work.step else ()))
        ]
        first_input, self.count = len(jax.tree.leaves(shared)), len(jax.tree.leaves((shared, row)))
        read: dict[int, Any] = {}
        for jaxpr in jaxprs:
            used = live(jaxpr, [True] * len(jaxpr.outvars))[1]
            read |= {n: var for n, var in enumerate(jaxpr.invars[: self.count]) if id(var) in used}
        for var in read.values():
            require_numbers(var)
        self.shared = {n: var.aval for n, var in read.items() if n < first_input}
        self.inputs = {n - first_input: var.aval for n, var in read.items() if n >= first_input}
        self.function = self._build(read, first_input)

    def _build(self, read: dict[int, Any], first_input: int) -> Function:
        graph, true = self.graph, self.graph.const(True, "bool")
        given: list[Any] = [None] * self.count
        for n in self.shared:
            given[n] = parameter(graph, shape_of(read[n]), dtype_of(read[n]), varies=False)
        own = {n: _blank(graph, var) for n, var in read.items() if n >= first_input}
        outputs = [_blank(graph, var) for var in self.end.jaxpr.outvars]

        loop = Loop(graph)
        rows = loop.carry(graph.write(1, {0: graph.const(-1, "int64")}), varies=True)
        finished = loop.carry(true, varies=True)
        taken, left = ([_staging(loop, like) for like in side] for side in (own.values(), outputs))
        buffers = [rows, *taken, _in_memory(finished), *left]
        exchange = Exchange("exchange", buffers, [rows, *taken], updates=1 + len(taken))
        new_rows, *new_taken = exchange.call(graph, buffers)
        for (n, like), old, new in zip(own.items(), taken, new_taken, strict=True):
            loop.next(old, new)
            given[n] = _converted(Stored(new, like.shape, _as_stored(like.dtype)), like.dtype)
        busy = graph.load(new_rows, 0) >= 0
        translator = Translator(busy, self.functions)

        if self.work.step is None:
            once = Loop(graph, busy)
            carried = Carried(once, outputs, [True] * len(outputs))
            carried.next(translator.run(self.end, given))
            results = carried.last(once.close())
        else:
            states = [_blank(graph, var) for var in self.begin.jaxpr.outvars]
            carried = Carried(loop, states, [True] * len(states))
            fresh = translator.among(finished & busy).run(self.begin, given)
            states = blend(finished, fresh, carried.arrays)
            states, ended, new_rows = self._steps(translator, given, states, new_rows)
            carried.next(states)
            loop.next(finished, ended)
            results = translator.among(ended & busy).run(self.end, given + states)
        for old, result in zip(left, results, strict=True):
            loop.next(old, _converted(result, _as_stored(result.dtype)).buffer)
        loop.next(rows, new_rows)
        inputs = [given[n].buffer for n in self.shared]
        return Function("pool", inputs, [loop.close(busy)[rows]])

    def _steps(
        self, translator: Translator, given: list[Any], states: list[Array], rows: Node
    ) -> tuple[list[Array], Node, Node]:
        """Steps until some lane has finished. So no lane's result needs protecting."""
        graph, busy, count = self.graph, translator.active, len(states)
        loop = Loop(graph)
        carried, ended = (
            Carried(loop, states, [True] * count),
            loop.blank("bool", None, varies=True),
        )
        held = loop.carry(rows, varies=True)
        jaxpr = self.step.jaxpr
        # What a step passes on unchanged is read from outside, so that work on it moves out too.
        is_fixed = list(map(operator.is_, jaxpr.invars[len(given) :], jaxpr.outvars))
        inside = [
            a if flag else b for a, b, flag in zip(states, carried.arrays, is_fixed, strict=True)
        ]
        outputs = translator.run(self.step, given + inside)
        finished = outputs[count].at(())
        carried.next(outputs[:count])
        loop.next(ended, finished)
        if self.note is not None:
            number, entry = outputs[count + 1 :]
            if entry.dtype == "bool":
                raise Unsupported("a trail of flags")
            place = number.at(()).to("int64").max(0).min(self.work.trail - 1)
            place += graph.load(held, 0) * self.work.trail
            buffers = [held, _in_memory(busy), _in_memory(place), graph.spread(entry.buffer)]
            loop.next(held, Trail("trail", buffers, [held], updates=1).call(graph, buffers)[0])
        lasts = loop.close(~(finished & busy).any() & busy.any())
        states = [
            a if flag else b
            for a, b, flag in zip(states, carried.last(lasts), is_fixed, strict=True)
        ]
        return states, lasts[ended], lasts[held]


def _blank(graph: Graph, var: Any) -> Array:
    return Blank(graph, shape_of(var), dtype_of(var))


def _as_stored(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _staging(loop: Loop, like: Array) -> Node:
    dtype = scalars.part_dtype(_as_stored(like.dtype))
    return loop.blank(dtype, like.size * scalars.part_count(like.dtype), varies=True)


def _in_memory(scalar: Node) -> Node:
    return scalar.graph.write(1, {0: scalar}, varies=True)


def _converted(array: Array, dtype: str) -> Array:
    if dtype == array.dtype:
        return array
    return arrays.formula(array.graph, array.shape, dtype, lambda p: array.at(p).to(dtype))
