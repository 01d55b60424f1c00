"""Saving finished starts as a sweep goes, and resuming from them.

Format 1: `sweep.json` says which sweep the folder belongs to, and each `part-*.npz` holds the
ends of some rows. Every file appears by an atomic rename, and none holds a pickle.
"""

import json
import os
import time
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxgd.engine.record import Ends
from jaxgd.sweeps.identity import Identity, digest

FORMAT = 1
_MANIFEST = "sweep.json"
_SAVE_SECONDS = 0.5


class Checkpoint:
    stores = True

    def __init__(self, folder: Any, identity: Identity) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a folder, not {folder!r}.")
        self.folder, self.identity = Path(folder), identity
        self.unsaved: list[range] = []
        self.saved_at = time.monotonic()

    def begin(self, ends: Ends, finished: np.ndarray) -> None:
        self.tables = {name: table for name, table in ends._asdict().items() if table is not None}
        stored = self._read_manifest()
        if stored is not None:
            self._refuse_for(self.identity.difference(stored))
        manifest = self.identity.describe(stored) | {"format": FORMAT}
        manifest = manifest | {"checksum": digest(manifest)}
        self.key = manifest["key"]
        for path in sorted(self.folder.glob("part-*.npz")):
            self._load(path, finished)
        self._refuse_for(self.identity.difference_at(ends, finished))
        if manifest != stored:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._write(_MANIFEST, lambda file: _write_durably(file, json.dumps(manifest).encode()))

    def _refuse_for(self, reason: str | None) -> None:
        if reason is not None:
            raise ValueError(
                f"The checkpoint in {self.folder} was made with {reason}, and is left untouched. "
                "Repeat the original call to resume it, or name another folder."
            )

    def add(self, rows: range, ends: Ends) -> None:
        self.unsaved.append(rows)
        if time.monotonic() - self.saved_at >= _SAVE_SECONDS:
            self.close()

    def close(self) -> None:
        unsaved, self.unsaved = self.unsaved, []
        if not unsaved:
            return
        arrays: dict[str, Any] = {
            name: np.concatenate([table[rows.start : rows.stop] for rows in unsaved])
            for name, table in self.tables.items()
        }
        arrays |= {"key": self.key, "rows": [(rows.start, rows.stop) for rows in unsaved]}
        self._write(f"part-{uuid.uuid4().hex}.npz", lambda file: np.savez(file, **arrays))
        self.saved_at = time.monotonic()

    def _read_manifest(self) -> dict[str, Any] | None:
        path = self.folder / _MANIFEST
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint={self.folder} is a file. Name a folder.")
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            version = stored["format"]
            content = {name: stored[name] for name in stored if name != "checksum"}
            if version == FORMAT and stored["checksum"] != digest(content):
                raise ValueError("its checksum is wrong")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged ({error}), so the folder's sweep cannot be known. Restore "
                "that file, or name another folder to start again."
            ) from None
        if version != FORMAT:
            raise ValueError(
                f"{path} has format {version}, and this jaxgd reads {FORMAT}. Upgrade jaxgd."
            )
        return stored

    def _load(self, path: Path, finished: np.ndarray) -> None:
        """A part that is damaged, or from another sweep, is passed over and computed again."""
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    return
            with np.load(path, allow_pickle=False) as part:
                key, spans = str(part["key"]), part["rows"]
                arrays = {name: part[name] for name in self.tables}
        except Exception:  # zipfile and NumPy raise a dozen kinds of error on damage
            return
        if key != self.key or spans.max() > len(finished):
            return
        rows = np.concatenate([np.arange(begin, end) for begin, end in spans])
        for name, table in self.tables.items():
            table[rows] = arrays[name]
        finished[rows] = True

    def _write(self, name: str, write: Callable[[IO[bytes]], None]) -> None:
        draft = self.folder / f".{uuid.uuid4().hex}.tmp"
        try:
            with draft.open("wb") as file:
                write(file)
            draft.replace(self.folder / name)
        except OSError as error:
            draft.unlink(missing_ok=True)
            error.add_note(
                f"jaxgd could not save to the checkpoint in {self.folder}. What was saved before "
                "is intact: make room, or fix the permissions, and repeat the call to resume."
            )
            raise


def _write_durably(file: IO[bytes], content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
