"""What jaxgd costs beyond the arithmetic: latency, options, memory, and very large sweeps."""

import functools
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from harness import Report, measure, optimistix_solver
from jax import lax
from objectives import CASES, himmelblau, rosenbrock

import jaxgd

KEY = jax.random.key(0)


def draw(count):
    return jaxgd.sample(KEY, count, bounds=(-5, 5), like=jnp.zeros(2))


def warm_ms(call, *inputs, repeats=5):
    return 1e3 * measure(functools.partial(call, *inputs), repeats).warm


def row(what, own, against, other, target):
    return {
        "what": what,
        "ms": own,
        "against": against,
        "its ms": other,
        "multiple": own / other,
        "target": target,
    }


def huge(_):
    """Himmelblau's function, with minima(). Target: under 2.5 GiB, and 13 times the time."""
    for count in (10**6, 10**7):
        starts = draw(count)
        timing = measure(
            lambda starts=starts: len(jaxgd.multistart(himmelblau, starts).minima()), 1
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**30 if sys.platform == "darwin" else 2**20
        )
        yield {
            "starts": f"{count:,}",
            "seconds": timing.warm,
            "minima": timing.output,
            "peak GiB": peak,
        }


def calls(_):
    """each against its yardstick; `multiple` is the first over the second."""
    for size in (2, 10):
        start = jnp.full(size, -1.0)
        own, peer = (
            jax.jit(lambda x: jaxgd.minimize(rosenbrock, x).x),
            jax.jit(optimistix_solver(rosenbrock)),
        )
        times = [warm_ms(solve, start, repeats=200) for solve in (own, peer)]
        yield row(f"one start under jit, {size} variables", times[0], "optimistix", times[1], "1")
        # Inside a larger program, no solve pays for a call from Python.
        looped = [jax.jit(functools.partial(lax.map, solve)) for solve in (own, peer)]
        times = [warm_ms(solve, jnp.tile(start, (1000, 1))) / 1000 for solve in looped]
        yield row(f"the same in a loop, {size} variables", times[0], "optimistix", times[1], "1")
    start = jnp.ones(2)
    tracing = warm_ms(
        lambda: jax.make_jaxpr(jax.value_and_grad(lambda x: himmelblau(x)))(start), repeats=100
    )
    eager = warm_ms(lambda: jaxgd.minimize(lambda x: himmelblau(x), start), repeats=100)
    yield row("a warm eager call", eager, "tracing value and gradient", tracing, "2")

    starts = draw(10**6)
    solve = measure(lambda: jaxgd.multistart(himmelblau, starts))
    yield row("sample, a million", warm_ms(draw, 10**6), "the solve", 1e3 * solve.warm, "1")
    yield row(
        "minima(), a million", warm_ms(solve.output.minima), "the solve", 1e3 * solve.warm, "1"
    )

    def total(shifts):
        return jnp.sum(
            jaxgd.minimize(
                lambda x, s: rosenbrock(x - s), jnp.zeros(5), args=(jaxgd.Each(shifts),)
            ).x
        )

    shifts = jnp.linspace(0, 1, 4096)
    forward, both = (
        warm_ms(jax.jit(total), shifts),
        warm_ms(jax.jit(jax.value_and_grad(total)), shifts),
    )
    yield row("4,096 solutions with their gradient", both, "without it", forward, "2")


def options(_):
    """each option against the plain call, on Rosenbrock's function of 10, from 8,192 starts."""
    starts = CASES[3].starts()
    variants = {
        "bounds, seldom met": {"bounds": (-10, 10)},
        "bounds, active at the end": {"bounds": (-2, 0.5)},
        "Each": {
            "f": lambda x, c: rosenbrock(x) + c,
            "args": (jaxgd.Each(np.zeros(8)),),
            "starts": starts[:1024],
        },
        "history, 201 rows": {"history": True, "stop": jaxgd.Stop(max_steps=200)},
        "a pytree": {
            "f": lambda p: rosenbrock(jnp.concatenate(p)),
            "starts": (starts[:, :4], starts[:, 4:]),
        },
        "float32": {"starts": starts.astype(np.float32)},
        "maximize": {"f": lambda x: -rosenbrock(x), "maximize": True},
    }
    plain = {"f": rosenbrock, "starts": starts}
    for name, change in variants.items():
        own, base = (
            measure(functools.partial(jaxgd.multistart, **call), 15)
            for call in (plain | change, plain)
        )
        work = int(own.output.evaluations.sum()) / int(base.output.evaluations.sum())
        yield {
            "option": name,
            "times the time": own.warm / base.warm,
            "times the evaluations": work,
        }


def interrupt(_):
    """seconds from Ctrl-C until the process has ended, in a call of hours. Target: 1."""
    for mode in ("kernel", "xla", "lone", "looping"):
        command = [sys.executable, Path(__file__).with_name("endless.py"), mode]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            process.stdout.readline()
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            began = time.perf_counter()
        yield {"call": mode, "seconds": time.perf_counter() - began}


def many_objectives(options):
    """the memory of a process that solves ever new objectives. Target: no growth."""
    starts = CASES[0].starts(64)
    for n in range(1, options.objectives + 1):
        jaxgd.multistart(lambda x, n=n: himmelblau(x) + jnp.sin(x[0] / n), starts).minima()
        if n % (options.objectives // 5) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            yield {"objectives": n, "resident MiB": pages * resource.getpagesize() >> 20}


def saving(_):
    """progress and a checkpoint on a long sweep. Target: under 5% more."""
    starts = CASES[3].starts(2_000_000)
    jaxgd.multistart(rosenbrock, starts[:65536])
    with tempfile.TemporaryDirectory() as folder:
        for name, extra in {
            "plain": {},
            "with both": {"progress": True, "checkpoint": folder},
        }.items():
            began = time.perf_counter()
            jaxgd.multistart(rosenbrock, starts, **extra)
            yield {"sweep": name, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    sections = (huge, calls, options, saving, interrupt, many_objectives)  # `huge` reads the peak
    Report(
        __doc__,
        {section.__name__: section for section in sections},
        lambda parser: parser.add_argument("--objectives", type=int, default=2000),
    ).run()
