"""One costly verdict for all the ends that coincide."""

import jax
import numpy as np

from jaxgd.engine.task import Phase, Record
from jaxgd.status import Status


def share_verdicts(before: Record, after: Record, examined: np.ndarray) -> Record:
    """Pass the verdicts of the `examined` rows on to waiting ends within their accuracy.

    Only a well-curved minimum is shared, and only among runs that went as far as they could.
    """
    before, after = jax.tree.map(np.asarray, (before, after))
    rested = before.status == Status.STALLED
    found = examined[(after.phase[examined] == Phase.DONE) & rested[examined]]
    leaders = found[(after.status[found] == Status.CONVERGED) & ~after.singular[found]]
    names = ("accuracy", "value_accuracy", "status", "phase", "value", "grad_norm")
    ledger = after._replace(**{name: getattr(after, name).copy() for name in names})
    for leader in leaders:
        # Who leads depends on how blocks were dealt, so it must leave no mark on the results.
        ledger.value[leader], ledger.grad_norm[leader] = (
            before.value[leader],
            before.grad_norm[leader],
        )
        waiting = np.flatnonzero(rested & (ledger.phase == before.phase[leader]))
        near = np.all(
            np.abs(ledger.x[waiting] - ledger.x[leader]) <= ledger.accuracy[leader], axis=1
        )
        followers = waiting[near]
        ledger.status[followers], ledger.phase[followers] = Status.CONVERGED, Phase.DONE
        ledger.accuracy[followers] = 2 * ledger.accuracy[leader]
        ledger.value_accuracy[followers] = 2 * ledger.value_accuracy[leader]
    return ledger
