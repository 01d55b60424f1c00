"""Solved starts per second on small objectives, beside optax and optimistix, in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix as optx
from harness import (
    Report,
    arranged,
    measure,
    optax_solver,
    optimistix_solver,
    race,
    share_solved,
    standard_peers,
)
from jax import lax
from objectives import CASES

import jaxgd


def own(f, **options):
    return lambda starts: jaxgd.multistart(f, starts, **options).x


def answer(_):
    """default options, called eagerly. Target: 4 times the best peer, and 1.5 on each."""
    for case in CASES:
        solved = functools.partial(share_solved, case.f)
        cells, timings = race(own(case.f), standard_peers(case.f), case.starts(), solved)
        compiles = " / ".join(f"{timing.compile:.1f}" for timing in timings.values())
        yield {"objective": case.name, "starts": case.count, **cells, "compile, s": compiles}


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
        alike = np.mean(np.all(np.isclose(ours.output, theirs.output, atol=1e-6), axis=1))
        times = {"jaxgd, ms": 1e3 * ours.warm, "optax, ms": 1e3 * theirs.warm}
        yield {
            "objective": case.name,
            **times,
            "same ends": f"{alike:.0%}",
            "ratio": theirs.warm / ours.warm,
        }


def vmapped(_):
    """jit(vmap(minimize)) against the vmapped peers. Target: 5 times."""
    for case in CASES:
        solve = jax.jit(jax.vmap(lambda x, f=case.f: jaxgd.minimize(f, x).x))
        solved = functools.partial(share_solved, case.f)
        yield {
            "objective": case.name,
            **race(solve, standard_peers(case.f, ["vmap"]), case.starts(), solved)[0],
        }


def methods(_):
    """each method against its counterpart, on Rosenbrock's function of 4. Target: 2 times."""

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
            lambda y, _: jax.grad(f)(y), optx.Newton(1e-8, 1e-8), x, throw=False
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
            least_squares(optx.LevenbergMarquardt(1e-8, 1e-8)),
        ),
        "optax.lbfgs": ({"method": optax.lbfgs(), "stop": jaxgd.Stop(grad=5e-6)}, optax_solver(f)),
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
    """16,384 separate curve fits through Each, against optimistix's LM. Target: 5 times."""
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
                residual, optx.LevenbergMarquardt(1e-8, 1e-8), guess, args=y, throw=False
            ).value

        def solved(x, data=data, residual=residual):
            grads = jax.vmap(jax.grad(jaxgd.SumOfSquares(residual)))(x, data)
            return float(np.mean(np.max(np.abs(grads), axis=1) < 1e-5))

        cells, timings = race(ours, arranged({"optimistix": peer}), data, solved)
        gap = np.max(np.abs(timings["jaxgd"].output - timings["optimistix map"].output))
        yield {"model": name, **cells, "largest difference": float(gap)}


if __name__ == "__main__":
    sections = (answer, fixed_rate, vmapped, methods, fits)
    Report(__doc__, {section.__name__: section for section in sections}).run()
