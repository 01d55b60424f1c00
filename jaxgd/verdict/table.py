"""From the evidence about an end to its status, by a pure table."""

from enum import IntEnum
from typing import Any, NamedTuple

from jax import Array

from jaxgd.status import Status
from jaxgd.trees import first_that_holds


class Ending(IntEnum):
    """Why a descent stopped."""

    RUNNING = 0
    AT_REST = 1
    TOLERANCE = 2
    BUDGET = 3
    BLEW_UP = 4  # the value fell without limit, or a rule stepped to where f is not finite


class Evidence(NamedTuple):
    ending: Any
    finite: Any  # the value at the end
    stepped: Any  # the end is not the start. A finite batch may hide that all the data overflows
    enclosed: Any  # every direction rises smoothly, is level both ways, or is held by a bound
    curved: Any  # not all of them are level
    endless: Any  # level one way only, or the run came along the floor of a valley
    lower: Any  # a lower point was found, and not close by
    sloped: Any  # the slope at the end explains that point
    ran_away: Any  # x grew beyond all proportion
    bounded: Any  # f has a known lower bound or has levelled off, and the method only goes down


def status_of(e: Evidence) -> Array:
    is_minimum = e.enclosed & e.curved & ~e.endless & ~e.lower
    at_rest, ran_away = e.ending == Ending.AT_REST, e.ran_away & (e.ending != Ending.TOLERANCE)
    return first_that_holds(
        (~e.finite & (~e.stepped | e.bounded), Status.NON_FINITE),
        (~e.finite | (e.ending == Ending.BLEW_UP), Status.DIVERGED),
        (is_minimum, Status.CONVERGED),
        (ran_away & e.bounded, Status.FLAT),
        (ran_away & (e.lower | ~e.endless), Status.DIVERGED),
        (e.lower & ~e.sloped, Status.SADDLE),
        (e.endless & (at_rest | ~e.lower), Status.FLAT),
        (e.enclosed & ~e.lower, Status.FLAT),
        (e.ending == Ending.TOLERANCE, Status.STOPPED),
        (e.ending == Ending.BUDGET, Status.MAX_STEPS),
        otherwise=Status.STALLED,
    )
