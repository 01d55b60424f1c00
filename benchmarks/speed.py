"""Solved starts per second on small objectives, beside optax and optimistix."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix as optx
from as_written import AS_WRITTEN
from auditing.varied import VARIED
from harness import (
    SOLVED,
    Report,
    arranged,
    measure,
    one_core,
    optax_solver,
    optimistix_solver,
    race,
    ratio,
    share_solved,
    standard_peers,
    with_tolerance,
)
from jax import lax
from objectives import CASES, Case

import jaxgd


def own(f, **options):
    return lambda starts: jaxgd.multistart(f, starts, **options).x


def against_the_peers(cases, ways):
    for case in cases:
        solved, starts = functools.partial(share_solved, case.f), case.starts()
        cells, timings = race(own(case.f), standard_peers(case.f, ways), starts, solved)
        with one_core():  # which is all that lax.map uses
            alone = measure(functools.partial(own(case.f), starts))
        loops = [timing for name, timing in timings.items() if name.endswith(" map")]
        cells["one core"] = ratio(alone._replace(share=solved(alone.output)), loops)
        jitted = measure(functools.partial(jax.jit(own(case.f)), starts))  # as the peers are
        peers = [timing for name, timing in timings.items() if name != "jaxgd"]
        cells["under jit"] = ratio(jitted._replace(share=solved(jitted.output)), peers)
        yield {"objective": case.name, "starts": case.count, **cells}
        jax.clear_caches()  # or the peers' programs would exhaust the memory maps


def answer(_):
    """default options, called eagerly. Target: 5 times the best peer, and 2 on each."""
    yield from against_the_peers(CASES, ["vmap", "map"])


def as_written(options):
    """the same, on objectives as users write them. Target: 15 times, and 4 on each."""
    yield from against_the_peers(AS_WRITTEN, ["vmap", "map"] if options.vmap else ["map"])


def unseen(_):
    """the same, on functions of the audit that speed was never tuned on."""
    cases = []
    for base in VARIED:
        if base.size <= 32 and base.kind in ("smooth", "angles"):
            f, (lower, upper) = functools.partial(base.value, xp=jnp), map(np.array, base.region)
            radius, centre = (upper - lower) / 2, (upper + lower) / 2
            cases.append(Case(f"{base.name} {base.size}", f, base.size, radius, 2048, None, centre))
    yield from against_the_peers(cases, ["map"])


def stepping(optimiser, f, steps):
    def step(_, carry):
        update, state = optimiser.update(jax.grad(f)(carry[0]), carry[1])
        return carry[0] + update, state

    return lambda x: lax.fori_loop(0, steps, step, (x, optimiser.init(x)))[0]


def fixed_rate(_):
    """1,000 steps, against vmapped optax.sgd. Target: 2 times, and slower on none."""
    for case in CASES:
        options = {
            "method": jaxgd.GradientDescent(case.rate),
            "stop": jaxgd.Stop(grad=0.0, max_steps=1000),
        }
        peer = jax.jit(jax.vmap(stepping(optax.sgd(case.rate), case.f, 1000)))
        ours, theirs = (
            measure(functools.partial(solve, case.starts()))
            for solve in (own(case.f, **options), peer)
        )
        alike = np.mean(
            np.all(
                np.isclose(ours.output, theirs.output, atol=SOLVED[ours.output.dtype.name] / 10),
                axis=1,
            )
        )
        times = {"jaxgd, ms": 1e3 * ours.warm, "optax, ms": 1e3 * theirs.warm}
        yield {
            "objective": case.name,
            **times,
            "same ends": f"{alike:.0%}",
            "ratio": theirs.warm / ours.warm,
        }


def vmapped(_):
    """jit(vmap(minimize)) against the eager call. Target: within 1.5 times."""
    for case in CASES:
        compiled = jax.jit(jax.vmap(lambda x, f=case.f: jaxgd.minimize(f, x).x))
        inside, eager = (
            measure(functools.partial(s, case.starts())).warm for s in (compiled, own(case.f))
        )
        times = {"under jit, ms": 1e3 * inside, "eager, ms": 1e3 * eager}
        yield {"objective": case.name, **times, "times": inside / eager}


def methods(_):
    """each method against its like, on Rosenbrock's function of 4. Target: faster on each."""

    def residual(x):
        return jnp.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])

    def least_squares(solver):
        return lambda x: (
            optx.least_squares(
                lambda y, _: residual(y), solver, x, max_steps=1000, throw=False
            ).value
        )

    def root(x):
        return optx.root_find(
            lambda y, _: jax.grad(f)(y), with_tolerance(optx.Newton, x.dtype), x, throw=False
        ).value

    f, fixed = jaxgd.SumOfSquares(residual), jaxgd.Stop(grad=0.0, max_steps=3000)
    starts = jnp.asarray(np.random.default_rng(0).uniform(-2, 2, (16384, 4)))
    pairs = {
        "BFGS": ({"method": jaxgd.BFGS()}, optimistix_solver(f)),
        "LBFGS": ({"method": jaxgd.LBFGS()}, optax_solver(f)),
        "Newton": ({"method": jaxgd.Newton()}, root),
        "NewtonCG": ({"method": jaxgd.NewtonCG()}, root),
        "LevenbergMarquardt": (
            {"method": jaxgd.LevenbergMarquardt()},
            least_squares(with_tolerance(optx.LevenbergMarquardt, starts.dtype)),
        ),
        "optax.lbfgs": (
            {"method": optax.lbfgs(), "stop": jaxgd.Stop(grad=SOLVED[starts.dtype.name] / 2)},
            optax_solver(f),
        ),
        "optax.adam": (
            {"method": optax.adam(0.02), "stop": fixed},
            stepping(optax.adam(0.02), f, 3000),
        ),
    }
    for name, (options, peer) in pairs.items():
        # Adam's fixed steps settle nowhere, so every start that takes them counts.
        solved = (lambda _: 1.0) if name == "optax.adam" else functools.partial(share_solved, f)
        yield {
            "method": name,
            **race(own(f, **options), arranged({"peer": peer}), starts, solved)[0],
        }


def fits(_):
    """16,384 separate curve fits through Each, against optimistix's LM. Target: 15 times."""
    rng, t = np.random.default_rng(0), np.linspace(0, 4, 40)
    models = {
        "decay, 3 parameters": (lambda p: p[0] * jnp.exp(-p[1] * t) + p[2], [3, 1, 0.5]),
        "peak, 4": (lambda p: p[0] * jnp.exp(-(((t - p[1]) / p[2]) ** 2)) + p[3], [3, 2, 0.7, 0.5]),
        "damped wave, 5": (
            lambda p: p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t + p[3]) + p[4],
            [3, 0.5, 3, 0.4, 0.5],
        ),
    }
    for name, (model, guess) in models.items():
        guess = jnp.array(guess, float)
        data = jax.vmap(model)(guess * rng.uniform(0.8, 1.2, (16384, len(guess))))
        data += 0.05 * rng.normal(size=data.shape)

        def residual(p, y, model=model):
            return model(p) - y

        def ours(data, guess=guess, residual=residual):
            return jaxgd.minimize(jaxgd.SumOfSquares(residual), guess, args=(jaxgd.Each(data),)).x

        def peer(y, guess=guess, residual=residual):
            return optx.least_squares(
                residual,
                with_tolerance(optx.LevenbergMarquardt, y.dtype),
                guess,
                args=y,
                throw=False,
            ).value

        def solved(x, data=data, residual=residual):
            grads = jax.vmap(jax.grad(jaxgd.SumOfSquares(residual)))(x, data)
            return float(np.mean(np.max(np.abs(grads), axis=1) < SOLVED[x.dtype.name]))

        cells, timings = race(ours, arranged({"optimistix": peer}), data, solved)
        gap = np.max(np.abs(timings["jaxgd"].output - timings["optimistix map"].output))
        yield {"model": name, **cells, "largest difference": float(gap)}


def add_options(parser):
    parser.add_argument("--vmap", action="store_true", help="vmapped peers in as_written too: slow")


if __name__ == "__main__":
    sections = (answer, as_written, unseen, fixed_rate, vmapped, methods, fits)
    Report(__doc__, {section.__name__: section for section in sections}, add_options).run()
