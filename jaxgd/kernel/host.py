"""Questions that a kernel puts to Python, for all its active lanes at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching

from jaxgd.kernel.arrays import Array, Stored
from jaxgd.kernel.graph import Graph, Unsupported, where
from jaxgd.kernel.target.rows import HostCall
from jaxgd.kernel.translation import Translator, rule

type Host = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
"""`(topic, rows, questions) -> answers`, with a leading axis for the lanes that ask."""

_ask = Primitive("jaxgd_ask_host")
_ask.def_abstract_eval(lambda row, x, *, topic, size: jax.core.ShapedArray((size,), x.dtype))


def ask_host(topic: int, row: jax.Array, question: jax.Array, size: int) -> jax.Array:
    """The answer to a vector, as a vector of this size. Only a kernel can run this."""
    return _ask.bind(row, question, topic=topic, size=size)


def _refuse(*_: Any, **__: Any) -> Any:
    raise Unsupported("a derivative or a batch of what the host answers")


ad.primitive_jvps[_ask] = batching.primitive_batchers[_ask] = _refuse


@rule(_ask.name)
def _call_host(translator: Translator, equation: JaxprEqn, row: Array, question: Array) -> Array:
    graph, size = translator.graph, equation.params["size"]
    rows = graph.write(1, {0: where(translator.active, row.at(()).to("int64"), -1)}, varies=True)
    buffers = [rows, graph.spread(question.buffer)]
    answer = Graph().buffer("input", question.dtype, size, True)
    call = HostCall("host", buffers, [answer], topic=equation.params["topic"])
    return Stored(call.call(graph, buffers)[0], (size,), question.dtype)
