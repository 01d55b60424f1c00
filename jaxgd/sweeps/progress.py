"""The progress bar of a sweep."""

import sys
import threading

import numpy as np
from tqdm import tqdm

from jaxgd.engine.record import Ends
from jaxgd.status import Status

_DELAY_SECONDS = 2.0


def is_watched() -> bool:
    """Whether errors go to a terminal or a notebook, and not to a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """It says "compiling" from when it is made until a block has ended."""

    def __init__(self, sign: int, total: int, at_once: bool) -> None:
        self.sign, self.lowest, delay = sign, np.inf, 0 if at_once else _DELAY_SECONDS
        self.bar = tqdm(desc="compiling", total=total, unit=" starts", unit_scale=True, delay=delay)
        self.timer = threading.Timer(delay + self.bar.mininterval, self.bar.update, [0])
        self.timer.start()  # a bar draws itself only when it is updated

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        self.ends = ends
        self.bar.initial = self.bar.n = self.bar.last_print_n = int(finished.sum())
        self._note_best(finished)

    def add(self, rows: range) -> None:
        self.timer.cancel()
        self.bar.set_description("", refresh=False)
        self._note_best(slice(rows.start, rows.stop))
        self.bar.update(len(rows))

    def close(self) -> None:
        self.timer.cancel()
        self.bar.set_description("", refresh=False)
        self.bar.close()

    def _note_best(self, rows: np.ndarray | slice) -> None:
        status = self.ends.status[rows]
        eligible = (status != Status.DIVERGED) & (status != Status.NON_FINITE)
        self.lowest = np.min(self.ends.value[rows], where=eligible, initial=self.lowest)
        if np.isfinite(self.lowest):
            self.bar.set_postfix_str(f"best {self.sign * self.lowest:.8g}", refresh=False)
