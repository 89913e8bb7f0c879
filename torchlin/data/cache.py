"""Prepared rows on disk, kept from one run to the next.

An entry is `<cache folder>/<source>/<version of its files>-<settings>/`. It is built under another name and then
renamed, so one that exists is whole.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from torchlin.rows.disk import writing_to
from torchlin.rows.spill import buffered, reopen, row_values

# Raise this whenever the same file and settings would be prepared otherwise.
VERSION = 2
CONTENTS, PARTIAL = "contents.json", "partial"

Prepared = tuple[dict[str, Any], dict[str, tuple[Any, np.ndarray]]]
"""Metadata that JSON can hold, and for each name an array with the positions of the rows to store."""


class Cache:
    def __init__(self, root: Path, source: Path, files: Sequence[Path], settings: Any) -> None:
        stamps = [
            (str(file.relative_to(source)), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)
            for file in files
        ]
        source, self._version = source.resolve(), _digest([VERSION, stamps, [os.path.realpath(f) for f in files]])
        self.folder = root / f"{source.name[:50]}-{_digest(str(source))}" / f"{self._version}-{_digest(settings)}"
        self.was_built = False

    def open(self, prepare: Callable[[], Prepared]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata and the mapped arrays. If several processes ask at once, one prepares them and the rest wait."""
        with writing_to(self.folder.parent):
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.parent / "lock"):
                try:
                    return self._read()
                except (OSError, ValueError, KeyError):  # there is none, or some of its files were removed or cut
                    self._build(prepare)
                return self._read()

    def _read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        contents = json.loads((self.folder / CONTENTS).read_bytes())
        return contents["facts"], {name: reopen(self.folder / name, form) for name, form in contents["arrays"].items()}

    def _build(self, prepare: Callable[[], Prepared]) -> None:
        partial = self.folder.with_name(PARTIAL)
        for entry in self.folder.parent.iterdir():  # a run that has mapped an old entry keeps its rows
            if entry.is_dir() and (entry == self.folder or not entry.name.startswith(self._version)):
                shutil.rmtree(entry)
        partial.mkdir()
        try:
            metadata, arrays = prepare()
            forms = {name: _write(values, rows, partial / name) for name, (values, rows) in arrays.items()}
            (partial / CONTENTS).write_text(json.dumps({"facts": metadata, "arrays": forms}))
            for path in partial.iterdir():
                with open(path, "r+b") as file:
                    os.fsync(file.fileno())
            partial.rename(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.was_built = True


def _write(values: Any, rows: np.ndarray, path: Path) -> dict[str, Any]:
    return buffered(lambda span: values[rows[span]], len(rows), row_values(values), path).description()


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]
