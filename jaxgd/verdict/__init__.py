"""What may be claimed about an end. A claim needs evidence, from values and gradients alone.

Each stage asks for one point at a time, and is told its value and gradient.
"""

from jaxgd.verdict import krylov, noise, run_off, step, survey, walk
from jaxgd.verdict.case import Stage
from jaxgd.verdict.thresholds import FEW_VARIABLES, SURVEYED_VARIABLES


def stages_for(size: int) -> list[Stage]:
    """In the order in which they run. Each is passed over unless it is wanted."""
    return [
        noise.STAGE,
        *[krylov.STAGE] * (size > FEW_VARIABLES),
        *[survey.STAGE, survey.CHECK] * (size <= SURVEYED_VARIABLES),
        walk.STAGE,
        run_off.STAGE,
        step.STAGE,
    ]


def footprint(size: int) -> int:
    """About how many numbers it keeps for one end."""
    return size * (30 + size * (size <= SURVEYED_VARIABLES))
