"""CUTEst's unconstrained problems from their own starts, through sif2jax."""

import collections

import jax
import numpy as np
import scipy.optimize
import sif2jax
from harness import Report

import jaxgd


def by_jaxgd(f, start):
    r = jaxgd.minimize(f, start)
    return float(r.value), bool(r.converged)


def by_scipy(f, start):
    both = jax.jit(jax.value_and_grad(f))
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 20_000, "maxfun": 40_000}
    r = scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B", options=options)
    return float(r.fun), bool(r.success)


SOLVERS = {"jaxgd": by_jaxgd, "SciPy L-BFGS-B, tight": by_scipy}


def unconstrained(options):
    """solved is within 1e-6 of the lower of the two solvers' values, relative to it or to 1."""
    totals = {name: collections.Counter() for name in SOLVERS}
    for problem in sif2jax.unconstrained_minimisation_problems:
        if problem.num_variables() > options.most:
            continue
        ends = {
            name: solve(lambda y, p=problem: p.objective(y, p.args), np.asarray(problem.y0, float))
            for name, solve in SOLVERS.items()
        }
        least = np.nanmin([value for value, _ in ends.values()])
        for name, (value, claimed) in ends.items():
            solved = bool(value - least <= 1e-6 * max(abs(least), 1))
            totals[name].update(
                {"problems": 1, "solved": int(solved), "and claimed": int(solved and claimed)}
            )
        if options.verbose:
            print(problem.name, ends, flush=True)
        jax.clear_caches()
    return ({"solver": name, **total} for name, total in totals.items())


def add_options(parser):
    parser.add_argument("--most", type=int, default=100, help="variables")
    parser.add_argument("--verbose", action="store_true", help="print each problem's ends")


if __name__ == "__main__":
    Report(__doc__, {"unconstrained": unconstrained}, add_options).run()
