"""The progress bar of a sweep."""

import sys
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxgd.engine.record import Ends
from jaxgd.status import has_failed

_DELAY_SECONDS = 2.0


def is_watched() -> bool:
    """Whether errors go to a terminal or a notebook, and not to a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """It says "compiling" from when it is made until a block has ended."""

    stores = False

    def __init__(self, sign: int, total: int, unit: str, at_once: bool) -> None:
        self.sign, self.lowest, delay = sign, np.inf, 0 if at_once else _DELAY_SECONDS
        self.bar = tqdm(desc="compiling", total=total, unit=unit, unit_scale=True, delay=delay)
        self.timer = threading.Timer(delay + self.bar.mininterval, self.bar.update, [0])
        self.timer.start()  # a bar draws itself only when it is updated

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        self.bar.initial = self.bar.n = self.bar.last_print_n = int(finished.sum())
        if self.bar.n:
            self._note_best(_lowest(ends.value[finished], ends.status[finished], self.bar.n, np))

    def add(self, rows: range, ends: Ends) -> None:
        if isinstance(ends.value, np.ndarray):
            lowest = _lowest(ends.value, ends.status, len(rows), np)
        else:
            lowest = _lowest_on_device(ends.value, ends.status, len(rows), jnp)
        self.reach(self.bar.n + len(rows), lowest)

    def reach(self, count: int, lowest: Any) -> None:
        self.timer.cancel()
        self.bar.set_description("", refresh=False)
        self._note_best(lowest)
        self.bar.update(count - self.bar.n)

    def close(self) -> None:
        self.timer.cancel()
        self.bar.set_description("", refresh=False)
        self.bar.close()

    def _note_best(self, value: Any) -> None:
        self.lowest = np.minimum(self.lowest, float(value))
        if np.isfinite(self.lowest):
            self.bar.set_postfix_str(f"best {self.sign * self.lowest:.8g}", refresh=False)


def _lowest(value: Any, status: Any, count: Any, xp: Any) -> Any:
    eligible = ~has_failed(status) & (xp.arange(len(value)) < count)
    return xp.min(value, where=eligible, initial=np.inf)


_lowest_on_device = jax.jit(_lowest, static_argnums=3)
