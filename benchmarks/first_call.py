"""The first call in a fresh process, compilation included, beside optax's L-BFGS under lax.map."""

import concurrent.futures
import functools
import multiprocessing
import time

import jax
import jax.numpy as jnp
from as_written import AS_WRITTEN
from harness import Report, standard_peers
from objectives import CASES

import jaxgd


def timed(solver, case, x64):
    jax.config.update("jax_enable_x64", x64)
    starts, peer = case.starts(), standard_peers(case.f)["optax map"]
    solve = functools.partial(jaxgd.multistart, case.f) if solver == "jaxgd" else peer
    jax.block_until_ready(jnp.sin(starts))  # neither pays for starting XLA
    began = time.perf_counter()
    jax.block_until_ready(solve(starts))
    return time.perf_counter() - began


def first_calls(cases, options):
    fresh = multiprocessing.get_context("spawn")
    for case in cases:
        with concurrent.futures.ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as process:
            own, peer = (
                process.submit(timed, solver, case, not options.float32).result()
                for solver in ("jaxgd", "optax")
            )
        yield {"objective": case.name, "jaxgd, s": own, "optax map, s": peer, "times": own / peer}


def small(options):
    """Target: no longer than the peer in the geometric mean, and at most twice as long on each."""
    yield from first_calls(CASES, options)


def as_written(options):
    """the same, on objectives as users write them."""
    yield from first_calls(AS_WRITTEN, options)


if __name__ == "__main__":
    Report(__doc__, {section.__name__: section for section in (small, as_written)}).run()
