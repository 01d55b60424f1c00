"""Timing, tables and the peers that all the benchmarks share."""

import argparse
import contextlib
import functools
import importlib.metadata
import json
import math
import os
import statistics
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix as optx
from jax import lax

BUDGET = 1000
SOLVED = {"float64": 1e-5, "float32": 1e-2}  # the largest entry of the gradient
SLOW_SECONDS = 1.0  # a call this slow is timed only once more


class Timing(NamedTuple):
    warm: float
    compile: float  # the first call, less a warm one
    output: Any
    share: float = 1.0  # of the starts that are solved


def measure(call, repeats=9, is_compiled=False):
    """The median of warm calls. A slow call that `is_compiled` ahead needs no warming."""

    def once():
        began = time.perf_counter()
        output = jax.block_until_ready(call())
        return time.perf_counter() - began, output

    first, output = once()
    seconds = [first if is_compiled and first > SLOW_SECONDS else once()[0]]
    while len(seconds) < repeats and seconds[0] < SLOW_SECONDS:
        seconds.append(once()[0])
    warm = statistics.median(seconds)
    return Timing(warm, max(first - warm, 0), output)


@contextlib.contextmanager
def one_core():
    """jaxgd starts a thread for each core that it may use."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@functools.lru_cache(maxsize=1)
def gradients(f):
    return jax.jit(jax.vmap(jax.grad(f)))


def share_solved(f, x):
    """The share of ends whose gradient, computed here by plain JAX, is small for their dtype."""
    return float(np.mean(np.max(np.abs(gradients(f)(x[:100_000])), axis=1) < SOLVED[x.dtype.name]))


def optax_solver(f, optimiser=None, budget=BUDGET):
    """optax's own recipe for L-BFGS, with a tolerance just inside what counts as solved."""
    optimiser, value_and_grad = optimiser or optax.lbfgs(), optax.value_and_grad_from_state(f)

    def step(carry):
        x, state = carry
        value, grad = value_and_grad(x, state=state)
        update, state = optimiser.update(grad, state, x, value=value, grad=grad, value_fn=f)
        return x + update, state

    def unfinished(carry):
        count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        tolerance = SOLVED[grad.dtype.name] / 2
        return (count == 0) | ((count < budget) & (jnp.max(jnp.abs(grad)) > tolerance))

    return lambda x: lax.while_loop(unfinished, step, (x, optimiser.init(x)))[0]


def with_tolerance(kind, dtype):
    tolerance = 1e-8 if dtype == np.float64 else 1e-5
    return kind(rtol=tolerance, atol=tolerance)


def optimistix_solver(f, kind=optx.BFGS, budget=BUDGET):
    def solve(x):
        solver = with_tolerance(kind, x.dtype)
        return optx.minimise(lambda y, _: f(y), solver, x, max_steps=budget, throw=False).value

    return solve


def arranged(solvers, ways=("vmap", "map")):
    """Each solver of one start, jitted under `vmap` and under `lax.map`."""
    batch = {"vmap": jax.vmap, "map": lambda solve: functools.partial(lax.map, solve)}
    return {
        f"{name} {way}": jax.jit(batch[way](solve))
        for name, solve in solvers.items()
        for way in ways
    }


def standard_peers(f, ways=("vmap", "map")):
    return arranged({"optax": optax_solver(f), "optimistix": optimistix_solver(f)}, ways)


def race(own, peers, starts, solved):
    """Cells for a table: each solver's time and share solved, and jaxgd's ratio to the best."""
    cells, timings = {}, {}
    for name, solve in {"jaxgd": own, **peers}.items():
        timing = measure(functools.partial(solve, starts))
        timings[name] = timing._replace(share=(share := solved(timing.output)))
        cells[name] = f"{1e3 * timing.warm:.1f} ms, {share:.0%}"
    return cells | {"ratio": ratio(timings["jaxgd"], [timings[name] for name in peers])}, timings


def ratio(own, peers):
    """Of solved starts per second, to the best of the peers."""
    best = max(peer.share / peer.warm for peer in peers)
    return own.share / own.warm / best if best else math.inf


class Report:
    """Prints Markdown tables, and saves them as JSON if asked."""

    def __init__(self, description, sections, add_options=lambda parser: None):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--json", help="save the tables to this file")
        parser.set_defaults(sections=[], float32=False)
        if sections:
            listed = f"any of {', '.join(sections)}; all by default"
            parser.add_argument("sections", nargs="*", help=listed)
            parser.add_argument("--float32", action="store_true", help="in place of float64")
        add_options(parser)
        self.options, self.sections, self.tables = parser.parse_args(), sections, {}
        if unknown := set(self.options.sections) - set(sections):
            parser.error(f"no such section: {', '.join(unknown)}")
        names = ("jax", "optax", "optimistix", "scipy", "llvmlite")
        self.setting = {"device": jax.devices()[0].device_kind, "cores": os.cpu_count()}
        self.setting["dtype"] = "float32" if self.options.float32 else "float64"
        self.setting |= {name: importlib.metadata.version(name) for name in names}

    def run(self):
        jax.config.update("jax_enable_x64", not self.options.float32)
        self.print_setting()
        for name in self.options.sections or self.sections:
            self.table(name, self.sections[name].__doc__, self.sections[name](self.options))
            self.save()

    def print_setting(self):
        print(", ".join(f"{name} {value}" for name, value in self.setting.items()))

    def save(self):
        if self.options.json:
            with open(self.options.json, "w") as file:
                json.dump({"setting": self.setting, "tables": self.tables}, file, indent=1)

    def table(self, name, caption, source):
        print(f"\n{name}: {caption}\n")
        rows = self.tables[name] = []
        for row in source:
            if not rows:
                print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
            rows.append(row)
            cells = (
                f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row.values()
            )
            print("| " + " | ".join(cells) + " |", flush=True)
        for column in ("ratio", "one core", "under jit", "times"):
            if values := [row[column] for row in rows if 0 < row.get(column, 0) < math.inf]:
                mean, ends = statistics.geometric_mean(values), (min(values), max(values))
                print(f"\n{column}: geometric mean {mean:.2f}, from {ends[0]:.2f} to {ends[1]:.2f}")
