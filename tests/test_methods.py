"""One conformance test over all methods, and what is particular to each."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import workloads
from numpy.testing import assert_allclose
from objectives import rosenbrock
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import jaxgd
from jaxgd import Status, Stop
from jaxgd.problem.layout import read_starts
from jaxgd.problem.objective import read_objective

METHODS = {
    "fixed rate": jaxgd.GradientDescent(0.02, momentum=0.5),
    "own step": jaxgd.GradientDescent(),
    "textbook Newton": jaxgd.Newton(1.0),
    "Newton": jaxgd.Newton(),
    "NewtonCG": jaxgd.NewtonCG(),
    "BFGS": jaxgd.BFGS(),
    "LBFGS": jaxgd.LBFGS(memory=5),
    "LevenbergMarquardt": jaxgd.LevenbergMarquardt(),
    "Optax": jaxgd.Optax(optax.sgd, learning_rate=0.02, momentum=0.5, nesterov=True),
    "optax.lbfgs": optax.lbfgs(),
}


@pytest.mark.parametrize("name", METHODS)
def test_conformance(name):
    """In the pool, in float32, on a pytree, with an active bound and a NaN start."""
    seen = []

    def residual(p):
        a, b = p["a"], p["b"]
        jax.debug.callback(lambda b: seen.append(np.max(b)), b)
        return jnp.stack([a[0] - 1 + (a[0] - 1) ** 3 / 9, a[1] - a[0] - b, 2 * (b - 2.1)])

    rng = np.random.default_rng(0)
    starts = {"a": rng.uniform(0, 2, (40, 2)), "b": rng.uniform(0, 3, 40)}
    starts = jax.tree.map(np.float32, starts)
    starts["b"][7] = np.nan
    with jax.enable_x64(False):
        options = {"method": METHODS[name], "bounds": (None, {"a": None, "b": 2})}
        runs = jaxgd.multistart(jaxgd.SumOfSquares(residual), starts, **options)
    others = np.arange(40) != 7
    assert runs.status[7] == Status.NON_FINITE and runs.converged[others].all()
    assert runs.x["a"].dtype == runs.value.dtype == np.float32
    assert_allclose(runs.x["a"][others], np.tile([1, 3], (39, 1)), atol=1e-3)
    assert (runs.x["b"][others] == 2).all() and np.max(seen) == 2
    assert (runs.evaluations > runs.steps).all() and runs.grad_norm[others].max() < 1e-2
    assert runs.minima().on_bound.tolist() == [True]


@pytest.mark.parametrize("name", ["own step", "Newton", "NewtonCG", "BFGS", "LBFGS"])
def test_safeguarded_methods_only_go_down_and_leave_saddles(name):
    def ridge(x):
        return rosenbrock(x[:2]) + (x[2] ** 2 - 1) ** 2

    r = jaxgd.minimize(ridge, [-1.2, 1, 0], method=METHODS[name], history=True)
    assert r.converged and np.diff(r.history.value).max() < 1e-14
    assert_allclose(np.abs(r.x), 1, atol=1e-7)
    assert_allclose(r.history.x[-1], r.x)


@pytest.mark.parametrize(
    ("name", "most_steps"),
    [("Newton", 20), ("LevenbergMarquardt", 40), ("NewtonCG", 80), ("BFGS", 300), ("LBFGS", 2000)],
)
def test_fast_convergence_with_active_bounds(name, most_steps):
    rng = np.random.default_rng(1)
    rotations = np.linalg.qr(rng.normal(size=(2, 24, 12, 12)))[0]
    a = rotations[0] * np.logspace(0, 2.5, 12) @ rotations[1]
    b = np.einsum("pij,pj->pi", a, rng.uniform(-1.5, 1.5, (24, 12)))
    fit = jaxgd.SumOfSquares(lambda x, a, b: a @ x - b)
    options = {"args": (jaxgd.Each(a), jaxgd.Each(b)), "bounds": (-1, 1), "method": METHODS[name]}
    r = jaxgd.minimize(fit, np.zeros(12), **options)
    exact = [scipy.optimize.lsq_linear(*pair, (-1, 1), "bvls").x for pair in zip(a, b, strict=True)]
    assert r.converged.all() and r.steps.max() <= most_steps
    assert_allclose(r.x, exact, atol=1e-7)


@pytest.mark.parametrize("size", [12, 200], ids=["rewritten ring", "indexed ring"])
def test_lbfgs_takes_the_step_of_the_dense_updates(size):
    rng, method = np.random.default_rng(0), jaxgd.LBFGS(memory=3)
    root = rng.normal(size=(size, 2 * size))
    hessian = root @ root.T / size
    objective = read_objective(
        lambda x: x @ hessian @ x / 2, read_starts(root[:, 0], False)[0], [], ()
    )
    problem = jaxgd.Problem(objective, None, jnp.full(size, 1e3))
    points = [method.evaluate(problem, jnp.asarray(x)) for x in rng.normal(size=(6, size))]
    state, accepted = method.init(problem, points[0].x), jaxgd.Outcome(True, 1.0, 1.0)
    for old, new in itertools.pairwise(points):
        proposal, state = method.propose(
            problem, new, method.update(problem, old, new, accepted, state)
        )

    inverse = np.diag(state.compliance)
    for old, new in itertools.pairwise(points[-4:]):
        step, change = new.x - old.x, new.grad - old.grad
        across = np.eye(size) - np.outer(step, change) / (step @ change)
        inverse = across @ inverse @ across.T + np.outer(step, step) / (step @ change)
    assert_allclose(proposal.x - new.x, -inverse @ new.grad, rtol=1e-9)


def test_newton_gives_scikit_learns_coefficients():
    inputs, labels = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(inputs, labels)

    def loss(p):
        z = inputs @ p["w"] + p["b"]
        return jnp.sum(jnp.logaddexp(0, z) - labels * z) + jnp.sum(p["w"] ** 2) / 2

    for method in (jaxgd.Newton(), None):
        r = jaxgd.minimize(loss, {"w": np.zeros(30), "b": 0}, method=method)
        assert r.converged
        assert_allclose(r.x["w"], peer.coef_[0], rtol=1e-6)
        assert_allclose(r.x["b"], peer.intercept_[0], rtol=1e-6)


def test_adam_returns_the_best_point_when_it_does_not_converge():
    options = {"method": optax.adam(1.0), "stop": Stop(max_steps=30), "history": True}
    r = jaxgd.minimize(rosenbrock, [-1.2, 1], **options)
    assert r.status == Status.MAX_STEPS and r.value < r.history.value[-1]
    assert_allclose(r.value, r.history.value.min())


def test_a_method_from_outside_runs_in_the_pool(no_compilation):
    class SignDescent(jaxgd.Method):
        shrink: float = 0.5

        def init(self, problem, x):
            return jnp.ones_like(x)

        def propose(self, problem, point, sizes):
            return jaxgd.Proposal(point.x - sizes * jnp.sign(point.grad)), sizes

        def update(self, problem, point, trial, outcome, sizes):
            return jnp.where(point.grad * trial.grad > 0, 1.2, self.shrink) * sizes

    starts = np.random.default_rng(0).normal(size=(100, 3))
    runs = jaxgd.multistart(lambda x: jnp.sum(jnp.cosh(x - 2)), starts, method=SignDescent())
    assert runs.converged.all() and runs.method == "SignDescent"
    assert_allclose(runs.x, 2)
    with no_compilation():
        jaxgd.multistart(lambda x: jnp.sum(jnp.cosh(x - 2)), starts, method=SignDescent(0.4))


def chain(x):
    return jnp.sum((x - 1) ** 2 + (x - 1) ** 4) + jnp.sum(jnp.diff(x) ** 2)


@pytest.mark.parametrize("method", [None, jaxgd.NewtonCG()])
def test_100_000_variables_in_linear_memory(method):
    size = 100_000
    start = np.random.default_rng(0).normal(size=size)
    solve = jax.jit(lambda x: jaxgd.minimize(chain, x, method=method)).lower(start).compile()
    assert solve.memory_analysis().temp_size_in_bytes < 400 * 8 * size
    r = solve(start)
    assert r.converged
    assert_allclose(r.x, 1, atol=1e-8)


@pytest.mark.parametrize(
    ("method", "instead"), [(jaxgd.Newton(), "NewtonCG"), (jaxgd.BFGS(), "LBFGS")]
)
def test_a_matrix_that_does_not_fit_is_refused(method, instead):
    with pytest.raises(ValueError, match=instead):
        jaxgd.minimize(chain, np.zeros(100_000), method=method)


def test_lbfgs_learns_no_false_units_from_variables_that_cross_a_hump():
    f, size = workloads.membrane(48)
    starts, both = (
        np.random.default_rng(0).uniform(-2, 2, (4, size)),
        jax.jit(jax.value_and_grad(f)),
    )
    options = {"jac": True, "method": "L-BFGS-B", "options": {"gtol": 1e-5, "ftol": 0}}
    theirs = sum(scipy.optimize.minimize(both, start, **options).nfev for start in starts)
    assert jaxgd.multistart(f, starts, stop=jaxgd.Stop(grad=1e-5)).evaluations.sum() < 1.4 * theirs
