"""The pure table from evidence to status, on every combination of its inputs."""

import itertools

import numpy as np
import pytest

from jaxgd import Status
from jaxgd.verdict.table import Ending, Evidence, status_of

ENDINGS = [ending for ending in Ending if ending != Ending.RUNNING]
FLAGS = [(False, True)] * (len(Evidence._fields) - 1)
ROWS = zip(*itertools.product(ENDINGS, *FLAGS), strict=True)
EVERY = Evidence(*map(np.array, ROWS))


@pytest.mark.parametrize(
    ("ending", "findings", "status"),
    [
        (Ending.AT_REST, "enclosed curved", Status.CONVERGED),
        (Ending.BUDGET, "enclosed curved", Status.CONVERGED),
        (Ending.AT_REST, "enclosed", Status.FLAT),
        (Ending.AT_REST, "curved endless", Status.FLAT),
        (Ending.AT_REST, "enclosed curved lower", Status.SADDLE),
        (Ending.AT_REST, "curved", Status.STALLED),
        (Ending.AT_REST, "lower sloped", Status.STALLED),
        (Ending.TOLERANCE, "lower sloped", Status.STOPPED),
        (Ending.BUDGET, "lower sloped", Status.MAX_STEPS),
        (Ending.BUDGET, "lower sloped ran_away", Status.DIVERGED),
        (Ending.BUDGET, "lower sloped ran_away bounded", Status.FLAT),
        (Ending.BLEW_UP, "enclosed curved", Status.DIVERGED),
    ],
)
def test_single_rows(ending, findings, status):
    holds = {name: np.bool_(name in ("finite", *findings.split())) for name in Evidence._fields[1:]}
    assert status_of(Evidence(np.int32(ending), **holds)) == status


def test_a_claim_needs_all_the_evidence():
    e, claimed = EVERY, status_of(EVERY) == Status.CONVERGED
    assert claimed.any() and np.all((e.finite & e.enclosed & e.curved)[claimed])
    assert not np.any((e.endless | e.lower)[claimed])


def test_non_finite_means_just_that():
    is_named = np.asarray(status_of(EVERY) == Status.NON_FINITE)
    assert not is_named[EVERY.finite].any() and is_named[~EVERY.finite & ~EVERY.stepped].all()


def test_a_bounded_descent_never_diverges():
    goes_down = EVERY.bounded & (EVERY.ending != Ending.BLEW_UP)
    assert Status.DIVERGED not in np.asarray(status_of(EVERY))[goes_down]
