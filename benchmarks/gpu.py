"""Both back ends on JAX's default device: checked against the CPU, then raced with vmapped peers.

Each objective and dtype has a process. They compile side by side, and then are timed one by one.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from harness import Report, measure, share_solved, standard_peers
from objectives import CASES

import jaxgd

BACKENDS = ("xla", "kernel")
JITTED = "kernel, jit"  # as the peers are; an eager call also traces the objective
OWN = (*BACKENDS, JITTED)
NAMED = {case.name: case for case in CASES}
USUAL = ["Himmelblau", "Rosenbrock 10", "spin ring 16", "Lennard-Jones 21"]
PEER_STARTS = 10**6  # a peer would take more in chunks of this size, at the same rate
BLOCK_STARTS = 2**20 + 1  # jaxgd compiles nothing large for more
MOST_SECONDS = 4  # a call that would take longer keeps the rate of the one before
PATIENCE = 60  # seconds for one row


def add_options(parser):
    parser.add_argument("--objectives", nargs="+", default=USUAL, choices=NAMED, metavar="NAME")
    parser.add_argument("--starts", nargs="+", type=int, default=[10**3, 10**5, 10**7])
    parser.set_defaults(json="gpu.json")


def compile_all(case, counts, dtype):
    """For each solver and count, a function of the starts, and how many it takes."""

    def own(backend, starts, **options):
        return jaxgd.multistart(case.f, starts, backend=backend, **options).x

    def eager(backend, count):
        own(backend, case.starts(min(count, BLOCK_STARTS)), stop=jaxgd.Stop(max_steps=0))
        return functools.partial(own, backend), count

    def jitted(solve, most, count):
        starts = jax.ShapeDtypeStruct((min(count, most), case.size), dtype)
        return solve.lower(starts).compile(), starts.shape[0]

    makers = {backend: functools.partial(eager, backend) for backend in BACKENDS}
    makers[JITTED] = functools.partial(jitted, jax.jit(functools.partial(own, "kernel")), np.inf)
    for name, solve in standard_peers(case.f, ["vmap"]).items():
        makers[name] = functools.partial(jitted, solve, PEER_STARTS)
    with ThreadPoolExecutor(4) as threads:
        made = {n: [threads.submit(make, count) for count in counts] for n, make in makers.items()}
    return {name: [future.result() for future in futures] for name, futures in made.items()}


def check(case, count):
    """Rounding may lead a start to another minimum, so the CPU also goes on from each end."""
    starts = np.asarray(case.starts(count))
    for backend in BACKENDS:
        runs = jax.device_get(jaxgd.multistart(case.f, starts, backend=backend))
        with jax.default_device(jax.devices("cpu")[0]):
            cpu, onward = (jax.device_get(jaxgd.multistart(case.f, x)) for x in (starts, runs.x))
        slack = 1000 * np.finfo(starts.dtype).eps * (1 + np.abs(runs.value))
        confirmed = np.mean((np.abs(onward.value - runs.value) <= slack)[runs.converged])
        shares = np.mean(runs.converged), np.mean(cpu.converged)
        yield {
            "back end": backend,
            "converged": f"{shares[0]:.1%}",
            "on the CPU": f"{shares[1]:.1%}",
            "same value": f"{np.mean(np.abs(cpu.value - runs.value) <= slack):.1%}",
            "claims confirmed": f"{confirmed:.1%}",
            "passed": bool(confirmed >= 0.999 and shares[0] >= shares[1] - 0.03),
        }


def race(case, counts, solvers):
    """A rate in brackets is that of fewer starts."""
    last = {}  # the starts, seconds and share solved of each solver's last call
    for number, count in enumerate(counts):
        starts, rates, cells = case.starts(count), {}, {}
        for name, versions in solvers.items():
            solve, taken = versions[number]
            if name not in last or expected_seconds(taken, *last[name][:2]) < MOST_SECONDS:
                call = functools.partial(solve, starts[:taken])
                timing = measure(call, repeats=5, is_compiled=name not in BACKENDS)
                last[name] = taken, timing.warm, share_solved(case.f, timing.output)
                del timing
            taken, seconds, share = last[name]
            rates[name] = taken * share / seconds
            cells[name] = f"{1e3 * seconds * count / taken:,.2f} ms, {share:.0%}"
            cells[name] = cells[name] if taken == count else f"({cells[name]})"
        best = max(rate for name, rate in rates.items() if name not in OWN)
        yield {"starts": count, **cells, **{f"{name} ×": rates[name] / best for name in OWN}}


def expected_seconds(count, earlier_count, seconds):
    """Up to about 100,000 starts, more of them only fill the card."""
    filled = 10**5 if jax.default_backend() == "gpu" else 0
    return seconds * count / max(earlier_count, filled) if count > filled else 0


def work(name, dtype, counts, pipe):
    jax.config.update("jax_enable_x64", dtype == "float64")
    case, label = NAMED[name], {"objective": name, "dtype": dtype}
    solvers = compile_all(case, counts, dtype)
    pipe.send([label | row for row in check(case, counts[0])])
    pipe.recv()  # its turn to be timed
    for row in race(case, counts, solvers):
        pipe.send(label | row)


def results(options):
    """The name of a table and a row of it, as they come."""
    jobs = itertools.product(options.objectives, ["float32", "float64"])
    context = multiprocessing.get_context("spawn")
    for wave in itertools.batched(jobs, max(os.cpu_count() // 2, 1)):
        workers = {}
        for job in wave:
            pipe, far_end = context.Pipe()
            arguments = *job, options.starts, far_end
            workers[pipe] = context.Process(target=work, args=arguments, daemon=True)
            workers[pipe].start()
            far_end.close()
        yield from (("check", row) for pipe in workers for row in pipe.recv())
        for pipe, worker in workers.items():
            pipe.send("go")
            with contextlib.suppress(EOFError):  # it ran out of memory, and has said so
                for _ in options.starts:
                    if not pipe.poll(PATIENCE):
                        print(f"A row was left out after {PATIENCE} s.", file=sys.stderr)
                        break
                    yield "race", pipe.recv()
            worker.kill()  # which gives its memory back to the card
            worker.join()


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    report = Report(__doc__, {}, add_options)
    del report.setting["dtype"]
    checks, races = report.tables["check"], report.tables["race"] = [], []
    for table, row in results(report.options):
        report.tables[table].append(row)
        report.save()
    report.print_setting()
    report.table("check", "against the CPU's answers.", checks[:])
    targets = "Targets on a GPU: kernel 30 and xla 3 from 100,000 starts, and both 1 at 1,000."
    report.table("race", f"solved starts per second, over the best peer's. {targets}", races[:])
    sys.exit(0 if all(row["passed"] for row in checks) else "A back end disagrees with the CPU.")


if __name__ == "__main__":
    main()
