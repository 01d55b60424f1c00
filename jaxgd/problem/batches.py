"""Data that a rule sees a minibatch at a time."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.compiling import bounded_jit
from jaxgd.problem.each import lists_as_arrays, one_of, spread
from jaxgd.trees import PyTree, is_array, is_key, map_nodes

_MOST_ROWS = 2**28  # in all the batches of a run


@jax.tree_util.register_pytree_node_class
class Batches:
    """In `args`, data of which each step of a rule gets the next `size` rows of a shuffled epoch.

    All starts see the same batches. A run takes all of `max_steps`, and returns its last point,
    with the value, gradient and verdict of the whole data. The rows that are left over at the end
    of an epoch are not used in it.

    Args:
        data: a pytree of arrays, each with a leading axis of rows.
        key: a random key, which settles the order.

    >>> import jaxgd, optax
    >>> data = Batches(jnp.linspace(0, 2, 100), 10, key=jax.random.key(0))
    >>> f, method = lambda x, y: jnp.mean((x - y) ** 2), optax.sgd(0.002)
    >>> round(float(jaxgd.minimize(f, 5.0, args=(data,), method=method).x), 1)
    1.0
    """

    size: int

    def __init__(self, data: PyTree, size: int, *, key: Array) -> None:
        self.data, self.key = lists_as_arrays(data), key
        if not isinstance(size, numbers.Integral) or not 1 <= size <= self.count:
            raise ValueError(
                f"The size of a batch must be a whole number from 1 to the {self.count:,} rows of "
                f"the data, not {size!r}."
            )
        self.size = int(size)
        if not is_array(key) or key.shape != (() if is_key(key) else (2,)):
            raise TypeError(f"key must be one random key, such as jax.random.key(0), not {key!r}.")

    @property
    def count(self) -> int:
        """The number of rows in the data."""
        leaves = map(one_of, jax.tree.leaves(spread(self.data)))
        shapes: list[Any] = [getattr(leaf, "shape", ()) for leaf in leaves]
        if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
            raise ValueError(
                f"Batches needs arrays with one leading axis of rows, but the shapes are {shapes}."
            )
        return shapes[0][0]

    def rows(self, steps: int) -> Array:
        """The numbers of the rows that each of the first `steps` steps sees, as `(steps, size)`."""
        epochs = -(-steps // (self.count // self.size))
        if epochs * self.count > _MOST_ROWS:
            raise ValueError(
                f"{steps:,} batches of {self.size:,} rows are more than the limit of "
                f"{_MOST_ROWS:,} rows in all. Lower max_steps, and go on in another call."
            )
        return _shuffled(self.count, self.size, steps, epochs, self.key)

    def tree_flatten(self) -> tuple[Any, int]:
        return (self.data, self.key), self.size

    @classmethod
    def tree_unflatten(cls, size: int, children: Any) -> "Batches":
        batches = object.__new__(cls)  # JAX passes placeholders, which must not be checked
        (batches.data, batches.key), batches.size = children, size
        return batches


@bounded_jit(static=4)
def _shuffled(count: int, size: int, steps: int, epochs: int, key: Array) -> Array:
    def epoch(number: Array) -> Array:
        rows = jnp.arange(count, dtype=jnp.int32)
        return jax.random.permutation(jax.random.fold_in(key, number), rows)[: count - count % size]

    return jax.vmap(epoch)(jnp.arange(epochs, dtype=jnp.uint32)).reshape(-1, size)[:steps]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Dealt:
    data: PyTree
    rows: Array


def whole(args: PyTree) -> PyTree:
    return map_nodes(Batches, lambda batches: batches.data, args)


def dealt(args: PyTree, steps: int) -> tuple[PyTree, Any]:
    """The arguments of `at_step`. The last point has a batch too, for the history."""
    return map_nodes(Batches, lambda b: _Dealt(b.data, b.rows(steps + 1)), args), np.int32(0)


def at_step(args: PyTree, step: Array) -> PyTree:
    def batch(own: _Dealt) -> PyTree:
        options: Any = {"mode": "clip", "wrap_negative_indices": False}
        rows = own.rows.at[step].get(**options)
        return jax.tree.map(lambda table: table.at[rows].get(**options), own.data)

    return map_nodes(_Dealt, batch, args)
