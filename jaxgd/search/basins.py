"""Basin hopping: walkers that go from minimum to minimum, in legs that the engine runs whole."""

import itertools
import numbers
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.call import Call
from jaxgd.engine.record import Ends
from jaxgd.engine.task import Job
from jaxgd.hopping.options import read_hopping, what_decides
from jaxgd.hopping.walker import MOST_HOPS, Hopping, Walker, first_walker
from jaxgd.problem.each import PROBLEMS, STARTS, Varying, spread, values_of
from jaxgd.result import Runs
from jaxgd.stop import Stop
from jaxgd.sweeps.checkpoint import resume_walkers, save_walkers
from jaxgd.sweeps.folder import Folder
from jaxgd.sweeps.progress import Progress
from jaxgd.trees import PyTree, namespace

_DEFAULT_STOP = Stop()
_LEG_SECONDS = 0.25
_TRACED_LEG = 64  # hops
_PROMPT = 4  # with a target, a leg is at most so small a part of the search so far


@jax.disable_jit(False)
def basin_hopping(
    f: Callable[..., Any],
    starts: PyTree,
    *,
    key: Array | None = None,
    hops: int = 1000,
    step: PyTree = None,
    temperature: Any = None,
    move: Callable[[Array, PyTree], PyTree] | None = None,
    target: Any = None,
    maximize: bool = False,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    period: PyTree = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
    progress: bool | None = None,
    checkpoint: Any = None,
    devices: Any = None,
) -> Runs:
    """Look for the global minimum. Other options are those of `multistart`.

    Each start is a walker. It kicks its minimum, descends, and accepts the new one by Metropolis's
    rule. The result holds each walker's best minimum, and `found_at`, the hop that found it.

    Args:
        key: a JAX random key. Without a `target`, the same key gives the same result.
        hops: for each walker.
        step: the most that a kick moves a variable: a number, or a pytree (or prefix) like one
            start. By default it adapts.
        temperature: in the units of `f`. By default it adapts, and some hops leave from the best.
        move: `move(key, x)` returns the kicked `x`, in place of the default kick.
        target: end the search once any walker reaches this value. With `Each`, every problem must.
        stop: when each descent ends, at the latest.

    >>> ripples = lambda x: jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x))
    >>> runs = basin_hopping(ripples, jnp.full((4, 5), 3.3), key=jax.random.key(0))
    >>> round(float(runs.best.value), 3)
    0.0
    """
    if not isinstance(hops, numbers.Integral) or not 0 <= hops < MOST_HOPS:
        raise ValueError(f"hops must be a whole number from 0 to {MOST_HOPS - 1:,}, not {hops!r}.")
    if history:
        raise ValueError(
            "history=True follows one descent, and a walker makes many. Read the result's "
            "best_by_hop, or draw it with jaxgd.plot.hops."
        )
    options = method, args, bounds, period, stop, has_aux, False, backend, devices
    own = spread((key, step, temperature, target))
    call = Call(f, starts, True, maximize, *options, more=own)
    call.require_eager_for(progress, checkpoint)
    if call.task.minibatch:
        raise ValueError("Walkers compare values, which Batches would change. Pass the whole data.")
    given = call.layout, call.carried, call.starts, call.task.bounds, call.period
    hopping = read_hopping(*own, move, call.task.objective.sign, *given)
    search = _Search(call, hopping, int(hops) + 1)
    if not call.is_eager:
        return call.result(*search.leg(search.traced(), 0, is_last=True))
    folder = None
    if checkpoint is not None:
        folder = call.folder(checkpoint, **what_decides(hopping, call.layout))
    with call.bar(progress, int(hops), " hops") as bar:
        return call.result(*search.leg(search.eager(bar, folder), 0, is_last=True))


class _Search:
    """The length of a leg changes no walk, so it may follow the clock."""

    def __init__(self, call: Call, hopping: Hopping, descents: int) -> None:
        self.call, self.hopping, self.descents = call, hopping, descents
        one, shape = first_walker(call.layout.size, call.layout.dtype), call.grid.shape
        self.first = jax.tree.map(lambda a: np.broadcast_to(a, shape + a.shape), one)

    def leg(self, walkers: Walker, until: Any, is_last: bool = False) -> tuple[Ends, Any]:
        hopping = self.hopping._replace(
            walker=jax.tree.map(lambda leaf: Varying(leaf, (PROBLEMS, STARTS)), walkers),
            until=namespace(until).asarray(until, np.int32),
            is_last=np.bool_(is_last),
        )
        return self.call.run(*Job.of(self.call.task._replace(hopping=hopping), history=0))

    def has_arrived(self, walkers: Walker) -> Any:
        if self.hopping.target is None:
            return False
        return (walkers.best.value.min(axis=-1) <= values_of(self.hopping.target)).all()

    def traced(self) -> Walker:
        def goes_on(carry: tuple[Walker, Array]) -> Array:
            return (carry[1] < self.descents) & jnp.logical_not(self.has_arrived(carry[0]))

        def further(carry: tuple[Walker, Array]) -> tuple[Walker, Array]:
            length = self.descents if self.hopping.target is None else _TRACED_LEG
            until = jnp.minimum(carry[1] + length, self.descents)
            return self.leg(carry[0], until)[0].walker, until

        return lax.while_loop(goes_on, further, (self.first, jnp.int32(0)))[0]

    def eager(self, bar: Progress | None, folder: Folder | None) -> Walker:
        walkers = resume_walkers(folder, self.first, self.descents) if folder else self.first
        done, length, legs = int(walkers.descents.max()), 1, itertools.count()
        while done < self.descents and not self.has_arrived(walkers):
            began, done = time.perf_counter(), min(done + length, self.descents)
            walkers = self.leg(walkers, done)[0].walker
            growth = min(_LEG_SECONDS / (time.perf_counter() - began), 8)
            length = max(int(length * growth), 1)
            if self.hopping.target is not None:
                length = min(length, done // _PROMPT + 8)
            if folder:
                save_walkers(folder, walkers, next(legs))
            if bar:
                bar.reach(done - 1, walkers.best.value.min())
        return walkers
