"""Saving work as it goes, and resuming from it: a sweep's finished starts, or its walkers."""

import time
import uuid

import jax
import numpy as np

from jaxgd.engine.record import Ends
from jaxgd.hopping.walker import Walker
from jaxgd.status import Status
from jaxgd.sweeps.folder import Folder
from jaxgd.verdict.table import Ending

_SAVE_SECONDS = 0.5


class Checkpoint:
    """Each `part-*.npz` holds the ends of some rows."""

    stores = True

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.unsaved: list[range] = []
        self.saved_at = time.monotonic()

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        self.tables = {name: table for name, table in ends._asdict().items() if table is not None}
        folder = self.folder
        folder.open()
        for path in sorted(folder.path.glob("part-*.npz")):
            part = folder.load(path.name, ["rows", *self.tables])
            if part and part["rows"].max() <= len(finished):
                rows = np.concatenate([np.arange(begin, end) for begin, end in part["rows"]])
                for name, table in self.tables.items():
                    table[rows] = part[name]
                finished[rows] = True
        is_sound = finished & (ends.status != Status.DIVERGED)
        ended = ends.x, ends.value, ends.value_accuracy
        folder.refuse_for(folder.identity.difference_at(*ended, is_sound))
        folder.claim()

    def add(self, rows: range, ends: Ends) -> None:
        self.unsaved.append(rows)
        if time.monotonic() - self.saved_at >= _SAVE_SECONDS:
            self.close()

    def close(self) -> None:
        unsaved, self.unsaved = self.unsaved, []
        if not unsaved:
            return
        arrays = {
            name: np.concatenate([table[rows.start : rows.stop] for rows in unsaved])
            for name, table in self.tables.items()
        }
        spans = [(rows.start, rows.stop) for rows in unsaved]
        self.folder.save(f"part-{uuid.uuid4().hex}.npz", arrays | {"rows": spans})
        self.saved_at = time.monotonic()


def resume_walkers(folder: Folder, first: Walker, descents: int) -> Walker:
    """The walkers that were saved last, or else the `first`. Both have the grid's shape."""
    folder.open()
    if folder.stored and folder.stored["count"] != first.descents.shape[-1]:
        folder.refuse_for("other starts")
    names, structure = list(_named(first)), jax.tree.structure(first)
    files = (folder.load(path.name, names) for path in folder.path.glob("walkers-*.npz"))
    saved = [jax.tree.unflatten(structure, file.values()) for file in files if file]
    walkers = max([first, *saved], key=lambda walkers: walkers.descents.sum())
    if walkers.descents.max() > descents:
        folder.refuse_for(f"more hops ({walkers.descents.max() - 1:,})")
    x, value = (np.concatenate(np.swapaxes(a, 0, 1)) for a in (walkers.best.x, walkers.best.value))
    is_sound = np.ravel(walkers.best.ending.T) != Ending.BLEW_UP
    folder.refuse_for(folder.identity.difference_at(x, value, np.zeros_like(value), is_sound))
    folder.claim()
    return walkers


def save_walkers(folder: Folder, walkers: Walker, leg: int) -> None:
    """Two files take turns, so that damage to one costs a single leg."""
    folder.save(f"walkers-{leg % 2}.npz", _named(walkers))


def _named(walkers: Walker) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(walkers)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
