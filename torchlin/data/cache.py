"""Prepared rows on disk, kept from one run to the next.

An entry is `<cache folder>/<source>/<version of its files>-<settings>/`. It is built under another name and then
renamed, so one that exists is whole. Processes that share the files each have an entry for their own rows.
"""

import contextlib
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from filelock import FileLock

from torchlin.rows import LOCAL, Communicator
from torchlin.rows.disk import writing_to
from torchlin.rows.spill import SpillBuffer, reopen

# Raise this whenever the same file and settings would be prepared otherwise.
VERSION = 3
CONTENTS = "contents.json"
SYNC_SECONDS = 0.25

Prepare = Callable[[Callable[[str], SpillBuffer]], dict[str, Any]]
"""It is given a way to get a buffer by its name, fills some, and returns metadata that JSON can hold."""


class Cache:
    def __init__(
        self, root: Path, source: Path, files: Sequence[Path], settings: Any, comm: Communicator = LOCAL
    ) -> None:
        stamps = [
            (str(file.relative_to(source)), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)
            for file in files
        ]
        source, self._version = source.resolve(), _digest([VERSION, stamps, [os.path.realpath(f) for f in files]])
        self.root, self.comm, self._share = root, comm, f"-{comm.rank + 1}of{comm.size}" * (comm.size > 1)
        entry = f"{self._version}-{_digest(settings)}{self._share}"
        self.folder = root / f"{source.name[:50]}-{_digest(str(source))}" / entry
        self.was_built = False

    def open(self, prepare: Prepare) -> tuple[dict[str, Any], dict[str, Any]]:
        """The metadata and the mapped arrays. If several runs ask at once, one prepares them and the rest wait."""
        parent, comm = self.folder.parent, self.comm
        with contextlib.ExitStack() as stack:
            for is_my_turn in (comm.rank == 0, comm.rank > 0):  # or two runs might each hold a lock of the other
                with comm.together(), writing_to(parent):
                    if is_my_turn:
                        parent.mkdir(parents=True, exist_ok=True)
                        stack.enter_context(FileLock(parent / f"lock{self._share}"))
            found = None
            with contextlib.suppress(OSError, ValueError, KeyError):  # there is none, or a file was removed or cut
                found = self._read()
            if comm.sum(found is None):
                self._build(prepare)
                found = None
            return found or self._read()

    def _read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        contents = json.loads((self.folder / CONTENTS).read_bytes())
        arrays = {name: reopen(self.folder / name, form, self.root) for name, form in contents["arrays"].items()}
        return contents["facts"], arrays

    def _build(self, prepare: Prepare) -> None:
        partial, buffers = self.folder.with_name(f"{self._version}-partial{self._share}"), dict[str, SpillBuffer]()
        try:
            with self.comm.together(), writing_to(partial.parent):
                for entry in partial.parent.iterdir():  # a run that has mapped an old entry keeps its rows
                    if entry.is_dir() and (entry in (self.folder, partial) or not entry.name.startswith(self._version)):
                        shutil.rmtree(entry, ignore_errors=True)  # another process may be removing it too
                partial.mkdir()
            with _syncing(partial) as early:
                metadata = prepare(lambda name: buffers.setdefault(name, SpillBuffer(partial / name)))
            with self.comm.together(), writing_to(partial.parent):
                forms = {name: buffer.description() for name, buffer in buffers.items()}
                (partial / CONTENTS).write_text(json.dumps({"facts": metadata, "arrays": forms}))
                early.result()  # the system reports a failed write only once
                _sync(partial)
                partial.rename(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.was_built = True


def _sync(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:  # a buffer may replace its file
            os.fsync(file.fileno())


@contextlib.contextmanager
def _syncing(folder: Path) -> Iterator[Future[None]]:
    """Another thread sends the folder's files to the disk as they grow, so that little is left to wait for."""

    def keep_up() -> None:
        while not has_ended.wait(SYNC_SECONDS):
            _sync(folder)

    has_ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(keep_up)
        finally:
            has_ended.set()


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]
