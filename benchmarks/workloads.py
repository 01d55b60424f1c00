"""Losses over data and costly objectives, beside the best of optax, optimistix and SciPy."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import scipy.optimize
from harness import Report, arranged, optax_solver, optimistix_solver, race, share_solved

import jaxgd

RNG = np.random.default_rng(0)


def logistic(rows, size):
    inputs = RNG.normal(size=(rows, size))
    labels = (inputs @ RNG.normal(size=size) / size**0.5 + RNG.logistic(size=rows) > 0) * 1.0

    def loss(w):
        z = inputs @ w
        return jnp.mean(jnp.logaddexp(0, z) - labels * z) + 1e-3 * w @ w

    return loss, size


def softmax(rows, features, classes):
    inputs = RNG.normal(size=(rows, features))
    labels = np.eye(classes)[RNG.integers(classes, size=rows)]

    def loss(w):
        scores = jax.nn.log_softmax(inputs @ w.reshape(features, classes))
        return -jnp.sum(labels * scores) / rows + 1e-2 * w @ w

    return loss, features * classes


def network(rows, features, hidden):
    inputs = RNG.normal(size=(rows, features))
    targets = np.sin(inputs[:, 0] * inputs[:, 1]) + inputs[:, 2] ** 2

    def loss(w):
        first, bias, second = jnp.split(w, [features * hidden, (features + 1) * hidden])
        outputs = jnp.tanh(inputs @ first.reshape(features, hidden) + bias) @ second
        return jnp.mean((outputs - targets) ** 2) + 1e-2 * w @ w

    return loss, (features + 2) * hidden


def classifier(rows, features, hidden):
    inputs = RNG.normal(size=(rows, features))
    labels = np.eye(3)[(inputs[:, 0] * inputs[:, 1] > 0) * 1 + (inputs[:, 2] > 0.5)]

    def loss(w):
        first, bias, second = jnp.split(w, [features * hidden, (features + 1) * hidden])
        scores = jnp.tanh(inputs @ first.reshape(features, hidden) + bias) @ second.reshape(-1, 3)
        return -jnp.sum(labels * jax.nn.log_softmax(scores)) / rows + 1e-3 * w @ w

    return loss, (features + 4) * hidden


def robust_regression(rows, size):
    """The features are in units that differ a hundredfold."""
    inputs = RNG.normal(size=(rows, size)) * np.geomspace(0.1, 10, size)
    targets = inputs @ RNG.normal(0, 0.3, size) + RNG.standard_t(2, rows)
    return lambda w: jnp.mean(jnp.sqrt(1 + (inputs @ w - targets) ** 2)), size


def mixture(rows, features, parts):
    centres = 3 * RNG.normal(size=(parts, features))
    points = centres[RNG.integers(parts, size=rows)] + RNG.normal(size=(rows, features))

    def loss(p):
        means, log_widths = p[parts:].reshape(2, parts, features)
        misfits = ((points[:, None] - means) * jnp.exp(-log_widths)) ** 2 / 2 + log_widths
        logs = jax.nn.log_softmax(p[:parts]) - jnp.sum(misfits, axis=2)
        return -jnp.mean(jax.nn.logsumexp(logs, axis=1)) + 1e-3 * p @ p

    return loss, (2 * features + 1) * parts


def factorisation(rows, columns, rank):
    matrix = RNG.normal(size=(rows, rank)) @ RNG.normal(size=(rank, columns))
    matrix += RNG.normal(0, 0.1, matrix.shape)

    def loss(p):
        left, right = jnp.split(p.reshape(-1, rank), [rows])
        return jnp.sum((left @ right.T - matrix) ** 2) + 0.1 * p @ p

    return loss, (rows + columns) * rank


def gaussian_process(rows):
    t = np.sort(RNG.uniform(0, 10, rows))
    y, gaps = np.sin(t) + RNG.normal(0, 0.2, rows), (t[:, None] - t) ** 2

    def loss(p):
        factor = jnp.linalg.cholesky(
            jnp.exp(p[0] - gaps * jnp.exp(-p[1])) + jnp.exp(p[2]) * jnp.eye(rows)
        )
        white = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return white @ white / 2 + jnp.sum(jnp.log(jnp.diag(factor)))

    return loss, 3


def lotka_volterra(t, y, rates):
    return y * jnp.array([rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]])


def predator_prey():
    def solution(p):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lotka_volterra),
            diffrax.Tsit5(),
            t0=0,
            t1=5,
            dt0=0.1,
            y0=jnp.array([2.0, 1.0]),
            args=jnp.exp(p),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 5, 20)),
            stepsize_controller=diffrax.PIDController(1e-7, 1e-9),
            max_steps=512,
            throw=False,
        ).ys

    data = solution(jnp.array([0.2, -0.1, -0.3, 0.1])) + RNG.normal(0, 0.05, (20, 2))
    return lambda p: jnp.sum((solution(p) - data) ** 2), 4


def scipy_loop(f, **options):
    both = jax.jit(jax.value_and_grad(f))

    def solve(start):
        return scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B", options=options).x

    return lambda starts: np.stack([solve(start) for start in np.asarray(starts)])


def data_losses(_):
    """default options. Target: 3 times the best peer, and 1.5 on each."""
    cases = {
        "logistic, 1,000 × 50": (*logistic(1000, 50), 256),
        "logistic, 2,000 × 400": (*logistic(2000, 400), 64),
        "softmax, 500 × 5,000": (*softmax(500, 500, 10), 32),
        "network, 200 × 60": (*network(200, 4, 10), 64),
        "network, 300 × 640": (*network(300, 18, 32), 8),
        "classifier, 400 × 160": (*classifier(400, 6, 16), 32),
        "robust fit, 500 × 100": (*robust_regression(500, 100), 64),
        "mixture, 500 × 55": (*mixture(500, 5, 5), 32),
        "factorisation, 60 × 300": (*factorisation(60, 40, 3), 32),
    }
    for name, (f, size, count) in cases.items():
        solvers = {"optax": optax_solver(f, budget=5000)}
        peers = arranged(solvers) | {"SciPy": scipy_loop(f, gtol=5e-6, ftol=0)}
        peers |= arranged(
            {"optimistix": optimistix_solver(f, optx.BFGS if size <= 100 else optx.LBFGS, 5000)},
            ["map"],
        )
        starts = jnp.asarray(RNG.normal(0, 0.3, (count, size)))
        cells, _ = race(
            lambda s, f=f: jaxgd.multistart(f, s).x,
            peers,
            starts,
            lambda x, f=f: share_solved(f, x),
        )
        yield {"rows × variables": name, "starts": count, **cells}


def costly(_):
    """solved is within 1e-4 of the best value known. Target: 1.5 times the best peer."""
    for name, (f, size) in {
        "Gaussian process, 100 points": gaussian_process(100),
        "adaptive ODE fit": predator_prey(),
    }.items():
        starts, values = (
            jnp.asarray(RNG.uniform(-0.5, 0.5, (32, size))),
            jax.jit(lambda x, f=f: jax.lax.map(f, x)),
        )
        peers = arranged({"optax": optax_solver(f), "optimistix": optimistix_solver(f)}, ["map"])
        peers["SciPy"] = scipy_loop(f)
        best = np.nanmin(values(peers["SciPy"](starts)))

        def solved(x, values=values, best=best):
            return float(np.mean(values(x) < best + 1e-4))

        cells, timings = race(lambda s, f=f: jaxgd.multistart(f, s).x, peers, starts, solved)
        yield {
            "objective": name,
            **cells,
            "best, less SciPy's": float(np.nanmin(values(timings["jaxgd"].output)) - best),
        }


if __name__ == "__main__":
    Report(__doc__, {section.__name__: section for section in (data_losses, costly)}).run()
