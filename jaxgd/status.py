"""The ways in which a start can end."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """How a start ended. Results hold these as integers: `Status(int(r.status))` names one."""

    CONVERGED = 0
    """A local minimum is here: stationary, and no way downhill was found."""
    SADDLE = 1
    """Stationary but not a minimum: a saddle, a maximum or an inflection."""
    FLAT = 2
    """A plateau or an asymptote: no slope, and no minimum either."""
    STOPPED = 3
    """The user's tolerance was met, with no minimum close by."""
    MAX_STEPS = 4
    """The budget ran out."""
    DIVERGED = 5
    """The iterate or the value ran away: the step is too large, or there is no lower bound."""
    NON_FINITE = 6
    """The value at the start is NaN or infinite."""
    STALLED = 7
    """No progress at a point that is not stationary, such as a kink."""


def has_failed(status: Any) -> Any:
    """Which runs have a value that says nothing, and so cannot be the best."""
    return (status == Status.DIVERGED.value) | (status == Status.NON_FINITE.value)
