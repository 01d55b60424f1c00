"""An objective that XLA evaluates for a kernel, which runs the method and the verdict.

XLA takes seconds over the engine's code, and the kernel's compiler a fraction of one.
"""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxgd import kernel
from jaxgd.engine.arrangement import PACKET, Arrangement, compiler_options
from jaxgd.engine.lanes import Block, Lanes
from jaxgd.engine.task import Job, Task
from jaxgd.trees import usual_promotion


class Hosted:
    """A program for each kind of evaluation that is asked for. Each takes a packet of points.

    Args:
        types: of one start's view of each of the job's arrays.
    """

    def __init__(self, job: Job, types: tuple[Any, ...], arrangement: Arrangement) -> None:
        self.job, self.types, self.arrangement = job, types, arrangement
        self.device = jax.local_devices(backend="cpu")[0]
        self._sharding = jax.device_put(0, self.device).sharding
        self._topics: dict[Any, tuple[int, Any]] = {}
        self._programs: list[tuple[Any, concurrent.futures.Future[Any]]] = []

    def ask(self, row: Array, evaluation: Callable[..., Any], x: Array) -> Any:
        """`evaluation(problem, x)` for this row of a block, in code that a kernel will run."""
        if evaluation not in self._topics:
            self._topics[evaluation] = self._prepare(evaluation, x)
        topic, shapes = self._topics[evaluation]
        leaves, structure = jax.tree.flatten(shapes)
        edges = np.cumsum([leaf.size for leaf in leaves]).tolist()
        parts = jnp.split(kernel.ask_host(topic, row, x, edges[-1]), edges[:-1])
        return jax.tree.unflatten(structure, map(jnp.reshape, parts, [a.shape for a in leaves]))

    def _prepare(self, evaluation: Callable[..., Any], x: Array) -> tuple[int, Any]:
        job, shapes = self.job, []

        def one(task: Task, x: Array) -> Array:
            answer = evaluation(task.problem(x), x)
            shapes.append(jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), answer))
            return ravel_pytree(answer)[0]

        def packet(like: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((PACKET, *like.shape), like.dtype)

        shared, own = job.apart(
            [jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=self._sharding) for t in self.types]
        )
        options = compiler_options(job, len(x), "cpu")
        program = jax.jit(functools.partial(self._over_packet, one), compiler_options=options)
        inputs = shared, list(map(packet, own)), packet(x), np.int32(0)

        def lower(x64: bool) -> Any:  # on a thread, which has no mesh set
            with jax.enable_x64(x64), jax.default_device(self.device), usual_promotion():
                return program.lower(*inputs)

        compiler = concurrent.futures.ThreadPoolExecutor(1, "jaxgd compiler")
        lowered = compiler.submit(lower, jax.config.jax_enable_x64).result()  # type: ignore[attr-defined]
        # The jitted function finds this in its cache, and is quicker to call if f has callbacks.
        self._programs.append((program, compiler.submit(lowered.compile)))
        compiler.shutdown(wait=False)
        return len(self._programs) - 1, shapes[0]

    def _over_packet(
        self, one: Callable[..., Array], shared: Any, own: Any, points: Array, count: Array
    ) -> Array:
        places = {axes: jnp.arange(PACKET) for axes in self.job.axes if axes}
        block = Block(self.job.together(shared, own), places, points, count)
        lanes = Lanes(self.job, block, self.arrangement)

        def answers(number: Array) -> tuple[Array, Array]:
            rows, targets = lanes.rows(number * lanes.width + lanes.offsets)
            asked = lanes.take(points, rows)
            return targets, lanes.each(one, lanes.own_arrays(rows), asked, reads_f=True)

        turn = jax.jit(answers)  # traced once, for its shape and for the loop
        size = turn.eval_shape(jnp.int32(0))[1].size // lanes.width
        return lax.fori_loop(
            jnp.int32(0),
            (count - 1) // lanes.width + 1,
            lambda number, table: lanes.put(table, *turn(number)),
            jnp.zeros((PACKET, size), points.dtype),
        )

    def host_for(self, block: Block) -> kernel.Host:
        shared, own = block.apart(self.job)

        def answer(topic: int, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
            (program, compiling), parts = self._programs[topic], []
            compiling.result()
            for first in range(0, len(rows), PACKET):
                count = min(len(rows) - first, PACKET)
                lanes = first + np.minimum(np.arange(PACKET), count - 1)
                data = [table[at[rows[lanes]]] for table, at in own]
                with jax.default_device(self.device):
                    answers = program(shared, data, points[lanes], np.int32(count))
                parts.append(np.asarray(answers)[:count])
            return np.concatenate(parts)

        return answer

    def placed(self, tables: list[Any]) -> list[Any]:
        """What all starts share goes to XLA once."""
        shared, own = self.job.apart(tables)
        return self.job.together(jax.device_put(shared, self.device), own)
