"""The entry points that take each start down to its own minimum."""

from collections.abc import Callable
from typing import Any

import jax

from jaxgd.call import Call
from jaxgd.result import Result, Runs
from jaxgd.stop import Stop
from jaxgd.sweeps.checkpoint import Checkpoint
from jaxgd.trees import PyTree

_DEFAULT_STOP = Stop()


def minimize(
    f: Callable[..., Any],
    x0: PyTree,
    *,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    period: PyTree = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
) -> Result:
    """Find a local minimum of `f(x, *args)` from one start.

    Args:
        f: a deterministic function that returns a scalar, or a `SumOfSquares`.
        x0: any pytree of floating arrays. A number, or a list of numbers, counts as one array.
        method: a `Method` or an optax transformation. None chooses one from the problem.
        args: arrays and Python floats in it are traced; anything else is static.
        bounds: `(lower, upper)`. Each side is a number, None, or a pytree (or prefix) like `x0`.
        period: of `f` in its variables: a number, or a pytree (or prefix) like `x0` in which None
            means not periodic. Such a variable ends within half a period of zero.
        stop: when the run ends.
        has_aux: `f` returns `(value, aux)`.
        history: keep `x`, the value and the gradient's norm at every step.
        backend: `"kernel"` is jaxgd's own compiler, which is usually faster, and `"xla"`
            runs anything. None chooses, and the result's `backend` says which ran.

    >>> r = minimize(lambda x: x**4 - 3 * x**3, 6.0)
    >>> round(float(r.x), 4), bool(r.converged)
    (2.25, True)
    """
    options = method, args, bounds, period, stop, has_aux, history, backend
    return _solve(f, x0, False, False, *options)


def maximize(
    f: Callable[..., Any],
    x0: PyTree,
    *,
    method: Any = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    period: PyTree = None,
    stop: Stop = _DEFAULT_STOP,
    has_aux: bool = False,
    history: bool = False,
    backend: str | None = None,
) -> Result:
    """Like `minimize`, for a local maximum. Values, and `Stop(value=)`, keep the sign of `f`."""
    options = method, args, bounds, period, stop, has_aux, history, backend
    return _solve(f, x0, False, True, *options)


def multistart(
    f: Callable[..., Any],
    starts: PyTree,
    *,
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
    """Run every start to its end, and say how each ended. Other options are those of `minimize`.

    Args:
        starts: a pytree whose leaves have a leading axis. It may be a NumPy memory map.
        maximize: look for maxima.
        progress: show a bar. By default one appears after two seconds, in a terminal or notebook.
        checkpoint: a folder in which finished starts are saved. The same call resumes from it.
        devices: the devices to share the work, such as `jax.devices()`. By default, one.

    >>> runs = multistart(lambda x: (x**2 - 1) ** 2, [-2.0, -0.9, 3.0])
    >>> sorted(runs.minima().x.round(4).tolist())
    [-1.0, 1.0]
    """
    options = method, args, bounds, period, stop, has_aux, history, backend, devices
    return _solve(f, starts, True, maximize, *options, progress=progress, checkpoint=checkpoint)


@jax.disable_jit(False)
def _solve(*options: Any, progress: bool | None = False, checkpoint: Any = None) -> Any:
    call = Call(*options)
    call.require_eager_for(progress, checkpoint)
    observers: list[Any] = []
    if checkpoint is not None:
        observers.append(Checkpoint(call.folder(checkpoint)))
    with call.bar(progress, call.grid.size, " starts") as bar:
        ended = call.run(call.job, call.arrays, observers + [bar] * bool(bar))
    return call.result(*ended)
