"""A function of one row as a kernel with a GPU thread for each row, called from JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Graph, Unsupported
from jaxgd.kernel.target.machine import scratch_bytes
from jaxgd.kernel.target.thread import ONE_LANE, Tables, texts_of
from jaxgd.kernel.translation import (
    Translator,
    dtype_of,
    live,
    parameter,
    require_numbers,
    shape_of,
)

type PyTree = Any

_MOST_POINTERS = 512  # a launch takes 4 KiB of arguments


class Threads:
    """Making one traces and translates, and may raise `Unsupported`. `load` runs LLVM.

    Args:
        function: `(shared, row) -> outputs`.
        shared: examples of what all rows read.
        row: examples of one row's own inputs.
    """

    def __init__(self, function: Callable[..., PyTree], shared: PyTree, row: PyTree) -> None:
        code, self.outputs = jax.make_jaxpr(function, return_shape=True)(shared, row)
        graph, used = Graph(), live(code.jaxpr, [True] * len(code.jaxpr.outvars))[1]
        for var in code.jaxpr.invars:
            if id(var) in used:
                require_numbers(var)
        given = [
            parameter(graph, shape_of(var), dtype_of(var), False) if id(var) in used else None
            for var in code.jaxpr.invars
        ]
        outputs = Translator(graph.const(True, "bool"), {}).run(code, given)
        first_input = len(jax.tree.leaves(shared))
        self._shared, self._inputs = (
            {n: array.buffer for n, array in enumerate(side) if array is not None}
            for side in (given[:first_input], given[first_input:])
        )
        self._tables = tables = Tables(
            [*self._shared.values()], [*self._inputs.values()], [array.buffer for array in outputs]
        )
        if 2 + len(tables.inputs) + sum(map(len, tables)) > _MOST_POINTERS:
            raise Unsupported(f"its number of arrays, as a launch takes {_MOST_POINTERS} pointers")
        self._function = Function("row", [*tables.shared, *tables.inputs], [*tables.outputs])
        self.scratch_bytes = scratch_bytes(self._function, ONE_LANE)

    def texts(self, library: str) -> list[str]:
        return texts_of(self._function, self._tables, library)

    def load(self) -> None:
        """Compile for the card. Raises `Unsupported` if there is none that can run it."""
        try:
            from jaxgd.kernel.cuda import Card
        except ModuleNotFoundError as error:
            raise Unsupported("the lack of cuda-bindings, which the extra `cuda` brings") from error
        self.card = Card(self.texts(Card.library))

    def __call__(
        self, shared: Sequence[Any], inputs: Sequence[tuple[Any, Any]], count: Any, length: int
    ) -> PyTree:
        """Tables of `length` rows, which are zero beyond the first `count`. All are flat lists.

        Args:
            inputs: for each, a table, and the place of each row in it.
        """
        card = self.card
        read = [jnp.clip(count, 0, length).astype(jnp.int32)]
        read += [jnp.asarray(shared[n]) for n in self._shared]
        for table, places in map(inputs.__getitem__, self._inputs):
            read += [table, jnp.clip(places, 0, len(table) - 1).astype(jnp.int32)]
        counter = jnp.zeros((), jnp.int32)
        rows, structure = jax.tree.flatten(self.outputs)
        tables = [jax.ShapeDtypeStruct((length, *row.shape), row.dtype) for row in rows]

        def launch(context: Any, written: list[Array], *buffers: Array) -> None:
            card.launch(context, [*buffers[:-1], *written], length)

        aliases = {len(read): 0}
        call = buffer_callback(launch, [counter, *tables], input_output_aliases=aliases)
        is_written = jnp.arange(length, dtype=jnp.int32) < count
        written = [
            jnp.where(jnp.expand_dims(is_written, range(1, t.ndim)), t, jnp.zeros((), t.dtype))
            for t in call(*read, counter)[1:]
        ]
        return jax.tree.unflatten(structure, written)
