"""Right answers and honest claims, beside SciPy, jax.scipy and optimistix."""

import collections
import importlib
import sys
import warnings

import jax
import jax.numpy as jnp
import jax.scipy.optimize
import numpy as np
import optimistix as optx
import scipy.optimize
from hard_cases import CASES
from harness import Report

import jaxgd

# Each solver takes (f, start), and returns the end and whether it claims success.


def by_jaxgd(f, start):
    r = jaxgd.minimize(f, start)
    return r.x, r.converged


def by_scipy(method, **options):
    def solve(f, start):
        second = {"hess": jax.jit(jax.hessian(f))} if method == "trust-exact" else {}
        both = jax.jit(jax.value_and_grad(f))
        try:
            r = scipy.optimize.minimize(
                both, np.asarray(start), jac=True, method=method, options=options, **second
            )
        except (ValueError, OverflowError):  # trust-exact raises on NaN
            return start, False
        return r.x, r.success

    return solve


def by_jax_scipy(f, start):
    r = jax.scipy.optimize.minimize(f, start, method="BFGS")
    return r.x, r.success


def by_optimistix(run, solver):
    def solve(f, start):
        r = run(lambda x, _: f(x), solver, start, max_steps=10_000, throw=False)
        return r.value, r.result == optx.RESULTS.successful

    return solve


def robustness(_):
    """the hard cases of hard_cases.py, in float64. Target: no false success."""
    solvers = {
        "jaxgd": by_jaxgd,
        "SciPy BFGS": by_scipy("BFGS"),
        "SciPy L-BFGS-B": by_scipy("L-BFGS-B"),
        "jax.scipy BFGS": by_jax_scipy,
        "optimistix BFGS": by_optimistix(optx.minimise, optx.BFGS(1e-8, 1e-8)),
    }
    for name, solve in solvers.items():
        tally = collections.Counter({"right": 0, "honestly failed": 0, "falsely successful": 0})
        for case in CASES:
            x, claimed = solve(case.f, jnp.array(case.start, float))
            if claimed:
                tally["right" if case.is_right(x, 1e-2) else "falsely successful"] += 1
            else:
                tally["right" if case.answer is None else "honestly failed"] += 1
        yield {"solver": name, **tally}


def load(options, module):
    if options.reference is None:
        print("Skipped: name the folder of reference problems with --reference.")
        return None
    sys.path.insert(0, options.reference)
    return importlib.import_module(module)


def nist(options):
    """NIST's nonlinear regressions; solved is 4 digits. Target: 54 starts, a mean of 10 digits."""
    if not (suite := load(options, "nist")):
        return

    def by_least_squares(residual, start):
        jacobian = jax.jit(jax.jacfwd(residual))
        return scipy.optimize.least_squares(jax.jit(residual), np.asarray(start), jacobian).x, None

    solvers = {
        "jaxgd": lambda residual, start: by_jaxgd(jaxgd.SumOfSquares(residual), start),
        "SciPy least_squares": by_least_squares,
        "optimistix LM, 1e-10": by_optimistix(
            optx.least_squares, optx.LevenbergMarquardt(1e-10, 1e-10)
        ),
    }
    sets = [suite.load(name) for name in suite.NAMES]
    for name, solve in solvers.items():
        digits = [
            suite.lre(solve(data.residual, jnp.asarray(start))[0], data.certified)
            for data in sets
            for start in (data.start1, data.start2)
        ]
        yield {
            "solver": name,
            "solved of 54": sum(d >= 4 for d in digits),
            "mean digits": float(np.mean(digits)),
        }


def mgh(options):
    """Moré, Garbow and Hillstrom's problems as plain objectives. Target: 35."""
    if not (suite := load(options, "mgh")):
        return
    solvers = {
        "jaxgd": by_jaxgd,
        "SciPy BFGS": by_scipy("BFGS"),
        "SciPy trust-exact, tight": by_scipy("trust-exact", gtol=1e-12, maxiter=5000),
        "SciPy L-BFGS-B, tight": by_scipy("L-BFGS-B", ftol=1e-15, gtol=1e-12),
        "optimistix BFGS, 1e-10": by_optimistix(optx.minimise, optx.BFGS(1e-10, 1e-10)),
    }
    for name, solve in solvers.items():
        solved = 0
        for problem in suite.PROBLEMS.values():
            value = problem.objective(solve(problem.objective, jnp.asarray(problem.x0))[0])
            solved += int(np.isclose(value, problem.minima, rtol=1e-5, atol=1e-10).any())
        yield {"solver": name, "solved of 35": solved}


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # SciPy overflows on the hard cases
    sections = {section.__name__: section for section in (robustness, nist, mgh)}
    help_text = "a folder with the modules nist.py and mgh.py, and NIST's data"
    Report(
        __doc__, sections, lambda parser: parser.add_argument("--reference", help=help_text)
    ).run()
