"""The first call in a fresh process, compilation included on both sides."""

import concurrent.futures
import functools
import multiprocessing
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from as_written import AS_WRITTEN
from harness import Report, share_solved, standard_peers
from objectives import CASES
from too_large import TOO_LARGE

import jaxgd

SCRIPT_STARTS = 200


def scipy_loop(f, starts):
    """With SciPy's default tolerances, which are looser than jaxgd's."""
    compiled = jax.jit(jax.value_and_grad(f))

    def both(x):
        value, grad = compiled(x.astype(starts.dtype))
        return float(value), np.asarray(grad, float)

    found = (
        scipy.optimize.minimize(both, x, jac=True, method="L-BFGS-B") for x in np.array(starts)
    )
    return np.array([r.x for r in found], starts.dtype)


def timed(solver, case, x64):
    """The seconds that it takes, and the share of the starts that it solves."""
    jax.config.update("jax_enable_x64", x64)
    solve = {
        "jaxgd": lambda starts: jaxgd.multistart(case.f, starts).x,
        "optax map": standard_peers(case.f)["optax map"],
        "SciPy loop": functools.partial(scipy_loop, case.f),
    }[solver]
    starts = case.starts()
    jax.block_until_ready(jnp.sin(starts))  # neither pays for starting XLA
    began = time.perf_counter()
    ends = jax.block_until_ready(solve(starts))
    return time.perf_counter() - began, share_solved(case.f, ends)


def first_calls(cases, peer, options):
    fresh = multiprocessing.get_context("spawn")
    for case in cases:
        with concurrent.futures.ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as process:
            runs = {
                solver: process.submit(timed, solver, case, not options.float32).result()
                for solver in ("jaxgd", peer)
            }
        cells = {name: f"{seconds:.2f} s, {share:.0%}" for name, (seconds, share) in runs.items()}
        yield {"objective": case.name, **cells, "times": runs["jaxgd"][0] / runs[peer][0]}


def small(options):
    """Target: no longer than the peer in the geometric mean, and at most twice as long on each."""
    yield from first_calls(CASES, "optax map", options)


def as_written(options):
    """the same, on objectives as users write them."""
    yield from first_calls(AS_WRITTEN, "optax map", options)


def script(options):
    """200 starts, beside a loop around SciPy's L-BFGS-B. The target is the same."""
    cases = (case._replace(count=SCRIPT_STARTS) for case in (*AS_WRITTEN[:6], *TOO_LARGE))
    yield from first_calls(cases, "SciPy loop", options)


if __name__ == "__main__":
    Report(__doc__, {section.__name__: section for section in (small, as_written, script)}).run()
