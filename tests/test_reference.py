"""Published problems with published answers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from objectives import lennard_jones

import jaxgd

PARTS = [0, *(pytest.param(part, marks=pytest.mark.slow) for part in (1, 2))]


@pytest.mark.parametrize("part", PARTS)
def test_nist_parameters_and_standard_errors(reference, part):
    nist, digits = reference("nist"), []
    for name in nist.NAMES[part::3]:
        data = nist.load(name)
        fit = jaxgd.SumOfSquares(data.residual)
        runs = jaxgd.multistart(fit, np.stack([data.start1, data.start2]))
        digits += [nist.lre(x, data.certified) for x in runs.x]
        assert runs.converged.all() and min(digits) > 7, name
        # The residuals of Lanczos1 are of rounding size, and so is their variance.
        errors = nist.lre(jaxgd.standard_errors(fit, runs.best), data.certified_sd)
        assert errors >= (2 if name == "Lanczos1" else 6), name
    assert np.mean(digits) >= 10


@pytest.mark.parametrize("part", PARTS)
def test_more_garbow_hillstrom(reference, part):
    for name, problem in list(reference("mgh").PROBLEMS.items())[part::3]:
        r = jaxgd.minimize(problem.objective, problem.x0)
        assert r.converged, name
        assert np.isclose(r.value, problem.minima, rtol=1e-5, atol=1e-15).any(), name


COUNTS = {
    "himmelblau": 4,
    "six_hump_camel": 6,
    "branin": 3,
    "goldstein_price": 4,
    "muller_brown": 3,
    "hartmann3": 3,
    "hartmann6": 2,
    "shekel5": 5,
    "shekel7": 7,
    "shekel10": 10,
    "rastrigin": 121,
    "shubert": 722,
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_of_minima(reference, name):
    f, lower, upper = reference("landscapes").FUNCTIONS[name]
    with jax.enable_x64(name not in ("shubert", "rastrigin", "goldstein_price", "hartmann6")):
        minima = jaxgd.find_minima(f, bounds=(lower, upper), key=jax.random.key(0))
    assert np.sum(~np.asarray(minima.on_bound)) == COUNTS[name] and minima.stopped_by == "unseen"


def test_the_four_minima_of_seven_atoms(dtype):
    starts = jaxgd.sample(jax.random.key(0), 512, bounds=(-1, 1), like=np.zeros(21, dtype))
    runs = jaxgd.multistart(lennard_jones, starts)
    minima = runs.minima(by="value")
    assert_allclose(minima.value, [-16.505384, -15.935043, -15.593211, -15.533060], atol=2e-5)
    assert minima.degenerate.all() and runs.converged.mean() > 0.98
    assert len(runs.minima()) == runs.converged.sum() and 'by="value"' in str(runs)
    assert (np.sum(np.abs(minima.eigenvalues) < 1e-2, axis=1) == 6).all()
