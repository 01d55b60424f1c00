"""Many variables, minibatches and costly objectives, beside optax, optimistix and SciPy."""

import functools
import multiprocessing
import resource

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix as optx
import scipy.optimize
from harness import (
    SOLVED,
    Report,
    arranged,
    measure,
    one_core,
    optax_solver,
    optimistix_solver,
    race,
    share_solved,
)
from objectives import lennard_jones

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


def membrane(side):
    """A double well at each site of a square grid, coupled to its neighbours."""

    def energy(x):
        u = x.reshape(side, side)
        strain = jnp.sum(jnp.diff(u, axis=0) ** 2) + jnp.sum(jnp.diff(u, axis=1) ** 2)
        return jnp.sum((u**2 - 1) ** 2) + 0.3 * strain

    return energy, side**2


def pinned_chain(size):
    phases = RNG.uniform(0, 2 * np.pi, size)
    return lambda x: jnp.sum(jnp.diff(x) ** 2) / 2 - jnp.sum(jnp.cos(3 * x + phases)) / 3, size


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


def solved_at(times, end, field, solver, first_step, state, tolerances, log_rates):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        solver,
        t0=0,
        t1=end,
        dt0=first_step,
        y0=jnp.array(state),
        args=jnp.exp(log_rates),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(*tolerances),
        max_steps=512,
        throw=False,
    ).ys


def predator_prey():
    def solution(p):
        times, solver = jnp.linspace(0, 5, 20), diffrax.Tsit5()
        return solved_at(times, 5, lotka_volterra, solver, 0.1, [2.0, 1.0], (1e-7, 1e-9), p)

    data = solution(jnp.array([0.2, -0.1, -0.3, 0.1])) + RNG.normal(0, 0.05, (20, 2))
    return lambda p: jnp.sum((solution(p) - data) ** 2), 4


def robertson(t, y, rates):
    made, lost, paired = rates * jnp.array([0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2])
    return jnp.array([lost - made, made - lost - paired, paired])


def stiff_kinetics():
    """Robertson's reactions, whose rates differ a billionfold, by an implicit method."""

    def solution(p):
        times, solver = jnp.geomspace(1e-2, 99, 12), diffrax.Kvaerno3()
        amounts = solved_at(times, 100, robertson, solver, 1e-4, [1.0, 0, 0], (1e-5, 1e-9), p)
        return amounts * jnp.array([1, 3e4, 1])

    data = solution(jnp.array([0.2, -0.1, 0.3])) + RNG.normal(0, 0.02, (12, 3))
    return lambda p: jnp.sum((solution(p) - data) ** 2), 3


def scipy_loop(f, **options):
    both = jax.jit(jax.value_and_grad(f))

    def solve(start):
        return scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B", options=options).x

    return lambda starts: np.stack(
        [solve(start) for start in np.asarray(starts)], dtype=starts.dtype
    )


def many_variables():
    """A name, the objective and its size, the number of starts, and their spread."""
    yield "membrane 256", *membrane(16), 64, 1.2
    yield "membrane 4,096", *membrane(64), 8, 1.2
    yield "pinned chain 200", *pinned_chain(200), 64, 1.0
    yield "Lennard-Jones 39", lennard_jones, 39, 128, 0.8
    yield "Lennard-Jones 165", lennard_jones, 165, 16, 1.3
    yield "logistic, 1,000 × 50", *logistic(1000, 50), 256, 0.3
    yield "logistic, 2,000 × 400", *logistic(2000, 400), 64, 0.3
    yield "softmax, 500 × 5,000", *softmax(500, 500, 10), 32, 0.3
    yield "network, 200 × 60", *network(200, 4, 10), 64, 0.3
    yield "network, 300 × 640", *network(300, 18, 32), 8, 0.3
    yield "classifier, 400 × 160", *classifier(400, 6, 16), 32, 0.3
    yield "robust fit, 500 × 100", *robust_regression(500, 100), 64, 0.3
    yield "mixture, 500 × 55", *mixture(500, 5, 5), 32, 0.3
    yield "factorisation, 60 × 300", *factorisation(60, 40, 3), 32, 0.3


def chosen(options):
    for name, f, size, count, spread in many_variables():
        starts = jnp.asarray(RNG.normal(0, spread, (count, size)))
        if not options.only or any(part in name for part in options.only):
            yield name, f, starts
            jax.clear_caches()  # or the programs would exhaust the memory maps


def many(options):
    """default options. Target: 2.5 times the best peer, and slower on none."""
    for name, f, starts in chosen(options):
        tolerance = SOLVED[starts.dtype.name] / 2
        dense = optx.BFGS if starts.shape[1] <= 100 else optx.LBFGS
        peers = arranged({"optax": optax_solver(f, budget=5000)})
        peers["SciPy"] = scipy_loop(f, gtol=tolerance, ftol=0)
        peers |= arranged({"optimistix": optimistix_solver(f, dense, 5000)}, ["map"])
        solved = functools.partial(share_solved, f)
        cells, _ = race(lambda s, f=f: jaxgd.multistart(f, s).x, peers, starts, solved)
        yield {"objective": name, "starts": len(starts), **cells}


def costs(options):
    """where the time goes, on one core. The verdict is timed apart, from the ends."""
    for name, f, starts in chosen(options):
        tolerance, both = SOLVED[starts.dtype.name] / 2, jax.jit(jax.value_and_grad(f))
        settings = {"jac": True, "method": "L-BFGS-B", "options": {"gtol": tolerance, "ftol": 0}}
        theirs = [scipy.optimize.minimize(both, start, **settings).nfev for start in starts]
        sooner = jaxgd.multistart(f, starts, stop=jaxgd.Stop(grad=tolerance))
        with one_core():
            whole = measure(functools.partial(jaxgd.multistart, f, starts), repeats=3)
            ends, none = whole.output.x, jaxgd.Stop(max_steps=0)
            verdict = measure(functools.partial(jaxgd.multistart, f, ends, stop=none), repeats=3)
            bare = jax.jit(functools.partial(jax.lax.map, both))
            gradient = measure(functools.partial(bare, starts)).warm / len(starts)
        descent = whole.warm - verdict.warm
        yield {
            "objective": name,
            "SciPy's evaluations": round(np.mean(theirs)),
            "jaxgd's, as accurate": round(float(np.mean(sooner.evaluations))),
            "by default": round(float(np.mean(whole.output.evaluations))),
            "gradient, µs": 1e6 * gradient,
            "tick, µs": 1e6 * descent / float(np.sum(whole.output.evaluations)),
            "verdict over descent": verdict.warm / descent,
        }


def _one_evaluation(kind, length, x64):
    """In a process of its own: the back end, the seconds, and the peak of memory in MiB."""
    jax.config.update("jax_enable_x64", x64)
    f, size = pinned_chain(length) if kind == "variables" else logistic(length, 20)
    starts, stop = RNG.normal(size=(16, size)), jaxgd.Stop(max_steps=50)
    timing = measure(functools.partial(jaxgd.multistart, f, starts, stop=stop), repeats=3)
    seconds = timing.warm / int(timing.output.evaluations.sum())
    return timing.output.backend, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def scaling(options):
    """16 starts of at most 50 steps. Target: about ten times the cost for ten times the size."""
    for kind, lengths in ("variables", 10 ** np.arange(2, 6)), ("rows", 10 ** np.arange(3, 7)):
        before = np.nan
        for length in lengths.tolist():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                job = kind, length, not options.float32
                backend, seconds, peak = pool.apply(_one_evaluation, job)
            cells = {"µs for an evaluation": 1e6 * seconds, "growth": seconds / before}
            yield {"size": f"{length:,} {kind}", "back end": backend, **cells, "peak MiB": peak}
            before = seconds


def minibatches(_):
    """8 rates of Adam, against a vmapped loop with its final loss. Target: 1.5 times."""
    for rows, features, hidden, size, seeds in (2000, 4, 16, 32, 32), (2000, 8, 32, 64, 16):
        inputs = jnp.asarray(RNG.normal(size=(rows, features)))
        data = inputs, jnp.sin(inputs[:, 0] * inputs[:, 1]) + inputs[:, -1] ** 2
        shapes = (seeds, features, hidden), (seeds, hidden), (seeds, hidden)
        starts = [jnp.asarray(RNG.normal(0, 0.3, shape)) for shape in shapes]
        rates = jnp.geomspace(1e-3, 0.1, 8)
        batches = jaxgd.Batches(data, size, key=jax.random.key(0))
        options = {"method": jaxgd.Optax(optax.adam, learning_rate=jaxgd.Each(rates))}
        options |= {"args": (batches,), "stop": jaxgd.Stop(max_steps=1000)}
        ours = measure(functools.partial(jaxgd.multistart, batch_loss, starts, **options))
        loops = jax.jit(jax.vmap(jax.vmap(train, (0, None, None, None)), (None, 0, None, None)))
        theirs = measure(functools.partial(loops, starts, rates, batches.rows(1000), data))
        yield {
            "weights": (features + 2) * hidden,
            "runs": 8 * seeds,
            "jaxgd, ms": 1e3 * ours.warm,
            "optax, ms": 1e3 * theirs.warm,
            "median difference": float(np.median(np.abs(ours.output.value - theirs.output[1]))),
            "ratio": theirs.warm / ours.warm,
        }


def batch_loss(p, batch):
    return jnp.mean((jnp.tanh(batch[0] @ p[0] + p[1]) @ p[2] - batch[1]) ** 2)


def train(p, rate, order, data):
    def step(carry, rows):
        grad = jax.grad(batch_loss)(carry[0], [table[rows] for table in data])
        update, state = adam.update(grad, carry[1])
        return (optax.apply_updates(carry[0], update), state), None

    adam = optax.adam(rate)
    p = jax.lax.scan(step, (p, adam.init(p)), order)[0][0]
    return p, batch_loss(p, data)


def costly(_):
    """solved is within 1e-4 of the best value known. Target: 1.5 times the best peer."""
    for name, (f, size) in {
        "Gaussian process, 100 points": gaussian_process(100),
        "adaptive ODE fit": predator_prey(),
        "stiff ODE fit": stiff_kinetics(),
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


def add_options(parser):
    parser.add_argument("--only", nargs="*", help="objectives whose names hold one of these")


if __name__ == "__main__":
    sections = (scaling, many, costs, minibatches, costly)  # a new process inherits the peak
    Report(__doc__, {section.__name__: section for section in sections}, add_options).run()
