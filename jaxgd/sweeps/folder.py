"""A checkpoint's folder, which knows the one sweep that it belongs to.

Format 1: `sweep.json` names that sweep, and `.npz` files hold its work. Every file appears by an
atomic rename, and none holds a pickle.
"""

import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxgd.sweeps.identity import Identity, digest

FORMAT = 1
_MANIFEST = "sweep.json"


class Folder:
    def __init__(self, path: Any, identity: Identity) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a folder, not {path!r}.")
        self.path, self.identity = Path(path), identity

    def open(self) -> None:
        """Refuse a folder of another sweep. Nothing is written."""
        self.stored = self._read_manifest()
        if self.stored is not None:
            self.refuse_for(self.identity.difference(self.stored))
        manifest = self.identity.describe(self.stored) | {"format": FORMAT}
        self.manifest = manifest | {"checksum": digest(manifest)}

    def claim(self) -> None:
        if self.manifest != self.stored:
            self.path.mkdir(parents=True, exist_ok=True)
            content = json.dumps(self.manifest).encode()
            self._write(_MANIFEST, lambda file: _write_durably(file, content))

    def refuse_for(self, reason: str | None) -> None:
        if reason is not None:
            raise ValueError(
                f"The checkpoint in {self.path} was made with {reason}, and is left untouched. "
                "Repeat the original call to resume it, or name another folder."
            )

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        self._write(name, lambda file: np.savez(file, key=self.manifest["key"], **arrays))

    def load(self, name: str, wanted: Iterable[str]) -> dict[str, np.ndarray] | None:
        """None for a file that is missing, damaged, or from another sweep."""
        try:
            with zipfile.ZipFile(self.path / name) as archive:
                if archive.testzip() is not None:
                    return None
            with np.load(self.path / name, allow_pickle=False) as part:
                is_own = str(part["key"]) == self.manifest["key"]
                return {entry: part[entry] for entry in wanted} if is_own else None
        except Exception:  # zipfile and NumPy raise a dozen kinds of error on damage
            return None

    def _read_manifest(self) -> dict[str, Any] | None:
        path = self.path / _MANIFEST
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"checkpoint={self.path} is a file. Name a folder.")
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

    def _write(self, name: str, write: Callable[[IO[bytes]], None]) -> None:
        draft = self.path / f".{uuid.uuid4().hex}.tmp"
        try:
            with draft.open("wb") as file:
                write(file)
            draft.replace(self.path / name)
        except OSError as error:
            draft.unlink(missing_ok=True)
            error.add_note(
                f"jaxgd could not save to the checkpoint in {self.path}. What was saved before "
                "is intact: make room, or fix the permissions, and repeat the call to resume."
            )
            raise


def _write_durably(file: IO[bytes], content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
