"""What may be claimed about an end. A claim needs evidence, from values and gradients alone.

Each stage asks for one point at a time, and is told its value and gradient.
"""

from jaxgd.verdict import glance, krylov, noise, run_off, step, survey, walk
from jaxgd.verdict.case import Stage
from jaxgd.verdict.thresholds import FEW_VARIABLES, SURVEYED_VARIABLES


def stages_for(size: int, is_rule: bool) -> list[Stage]:
    """In the order in which they run. Each is passed over unless it is wanted."""
    stages = [
        noise.STAGE,
        *[krylov.STAGE] * (size > FEW_VARIABLES),
        *[survey.STAGE, survey.CHECK] * (size <= SURVEYED_VARIABLES),
        walk.STAGE,
        run_off.STAGE,
        step.STAGE,
    ]
    return [glance.STAGE, *map(_unless_closed, stages)] if is_rule else stages


def _unless_closed(stage: Stage) -> Stage:
    return stage._replace(
        wanted=lambda problem, case: stage.wanted(problem, case) & ~case.is_closed
    )


def footprint(size: int) -> int:
    """About how many numbers it keeps for one end."""
    return size * (30 + size * (size <= SURVEYED_VARIABLES))
