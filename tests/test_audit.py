"""A seeded slice of benchmarks/audit.py."""

import collections

import audit
import numpy as np
import pytest
from auditing import varied
from auditing.bases import BY_NAME


def audited(name, dtype, solve):
    base, total = BY_NAME[name], collections.Counter()
    for trial in audit.trials(base, 0, dtype, count=6, starts=16):
        total += audit.audit_trial(base, trial, solve)
    return total


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["Rosenbrock 2", "ripples", "ring", "separable"])
def test_no_false_claims_and_few_minima_missed(name, dtype):
    total = audited(name, dtype, audit.by_jaxgd)
    assert total["false claims"] == total["strayed"] == total["wrong counts"] == 0
    assert total["unrecognised"] <= 0.02 * total["true minima"]


def test_a_fit_does_not_drift_along_a_mixture_of_parameters_that_has_no_effect(dtype):
    base = varied.BY_NAME["yield curve"]
    *_, trial = audit.trials(base, 0, dtype, count=20, starts=64)
    assert {"rotation", "squares", "unused"} <= set(trial.label.split(", "))
    counts = audit.audit_trial(base, trial, audit.by_jaxgd)
    assert counts["true minima"] > 50 and counts["unrecognised"] <= 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_judge_catches_a_solver_that_claims_its_starts():
    total = audited("ripples", np.float64, lambda f, x, *_: (x, np.ones(len(x), bool), None))
    assert total["false claims"] > 0.9 * total["starts"]
