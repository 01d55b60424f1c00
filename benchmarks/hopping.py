"""The time to the global minimum, beside SciPy's global searches around the jitted function."""

import contextlib
import functools
import math
import statistics
import time

import jax
import numpy as np
import scipy.optimize
from harness import Report
from landscapes import landscapes

import jaxgd

WALKERS = 32


class Over(Exception):
    pass


def by_jaxgd(landscape, seed, hops):
    """Whether it got there, and the evaluations."""
    target = landscape.least + landscape.tolerance
    options = {"bounds": landscape.region if landscape.is_bounded else None, "target": target}
    starts, key = landscape.starts(WALKERS, seed), jax.random.key(seed)
    best = (runs := jaxgd.basin_hopping(landscape.f, starts, key=key, hops=hops, **options)).best
    return bool(best.converged and best.value <= target), int(runs.evaluations.sum())


def by_scipy(search, landscape, jitted, patience, seed):
    """A search that gives up is begun again, until the time is spent."""
    deadline, rng, values = time.perf_counter() + patience, np.random.default_rng(seed), []
    target = landscape.least + landscape.tolerance

    def watched(value):
        values.append(float(value))
        if values[-1] <= target or time.perf_counter() > deadline:
            raise Over
        return values[-1]

    def both(x):
        value, grad = jitted[1](x)
        return watched(value), np.asarray(grad)

    box = [landscape.region] * landscape.size
    local = {"method": "L-BFGS-B", "bounds": box if landscape.is_bounded else None}
    with contextlib.suppress(Over):
        while True:
            search(lambda x: watched(jitted[0](x)), both, box, local, rng)
    return values[-1] <= target, len(values)


def basinhopping(_, both, box, local, rng):
    start, local = rng.uniform(*np.transpose(box)), local | {"jac": True}
    scipy.optimize.basinhopping(both, start, 10**6, minimizer_kwargs=local, rng=rng)


def dual_annealing(value, both, box, local, rng):
    local = local | {"bounds": box, "jac": lambda x: both(x)[1]}
    scipy.optimize.dual_annealing(value, box, minimizer_kwargs=local, rng=rng)


def differential_evolution(value, _, box, __, rng):
    scipy.optimize.differential_evolution(value, box, rng=rng)


def tried(search, keys):
    """The median seconds, infinite if it mostly fails, and a cell."""
    seconds, evaluations = [], []
    for seed in range(keys):
        began = time.perf_counter()
        is_found, count = search(seed)
        seconds.append(time.perf_counter() - began if is_found else math.inf)
        evaluations.append(count)
        if 2 * seconds.count(math.inf) > keys:
            break
    median, found = statistics.median(seconds), sum(map(math.isfinite, seconds))
    cell = f"{found} of {len(seconds)}"
    if median < math.inf:
        cell = f"{median:.3g} s, {statistics.median_low(evaluations):,} evaluations, {cell}"
    return median, cell


def race(options):
    """medians over keys, warm. Target: 10 times the best peer."""
    for landscape in landscapes():
        if options.only and not any(part in landscape.name for part in options.only):
            continue
        jitted = jax.jit(landscape.f), jax.jit(jax.value_and_grad(landscape.f))
        began = time.perf_counter()
        by_jaxgd(landscape, 0, hops=0)
        first_call = time.perf_counter() - began
        jax.block_until_ready([function(landscape.starts(1, 0)[0]) for function in jitted])
        ours, cell = tried(functools.partial(by_jaxgd, landscape, hops=options.hops), options.keys)
        row, best = {"problem": landscape.name, "jaxgd": cell, "compiling, s": first_call}, math.inf
        for search in (basinhopping, dual_annealing, differential_evolution):
            # Once one peer has got there, the others need only show whether they are faster.
            patience = min(options.patience, 2 * best)
            peer = functools.partial(by_scipy, search, landscape, jitted, patience)
            seconds, row[search.__name__] = tried(peer, options.keys)
            best = min(best, seconds)
        yield row | {"ratio": min(best, options.patience) / ours}


def add_options(parser):
    parser.add_argument("--only", nargs="*", help="problems whose names hold one of these")
    parser.add_argument("--keys", type=int, default=5)
    parser.add_argument("--hops", type=int, default=10_000, help="the most for a walker")
    parser.add_argument("--patience", type=float, default=60, help="seconds, for a peer's try")


if __name__ == "__main__":
    Report(__doc__, {"race": race}, add_options).run()
