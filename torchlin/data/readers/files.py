"""Opening a data file, with a message that helps when that fails."""

import contextlib
import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from torchlin.errors import InputError
from torchlin.wording import listing, suggest

# In a zip: folders, hidden files, and the notes that come with a download.
_NOT_A_TABLE = re.compile(r"/$|(^|/)(__MACOSX/|\.[^/]+$|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|names)$", re.IGNORECASE)


def find_file(source: str | os.PathLike, names: Sequence[str] = ()) -> Path:
    """The path of an existing file or folder. The user may have meant one of the bundled data sets in `names`."""
    path = Path(os.path.expanduser(source))
    if os.path.exists(path):
        return path
    neighbours: list[str] = []
    with contextlib.suppress(OSError):
        neighbours = os.listdir(path.parent)
    advice = f"Check the path, or name a bundled data set: {listing(names)}." if names else "Check the path."
    hint = suggest(path.name, [*neighbours, *names]) or advice
    raise InputError(f'There is no file "{path.name}" in {path.absolute().parent}. {hint}')


@contextlib.contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[IO]:
    """The file, unpacked if its name ends in .gz or .zip."""
    opener: Any = {".gz": gzip.open, ".zip": _open_zipped}.get(path.suffix.lower(), open)
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


@contextlib.contextmanager
def _open_zipped(path: Path, mode: str, **options: Any) -> Iterator[IO]:
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        try:
            member: Any = archive.open(_only_table(path, archive))
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise InputError(f"{path} cannot be read: {error}. Unpack it, and name the table's file.") from error
        member.fileno = file.fileno  # a reader's progress is its position in the archive
        with member:
            yield io.TextIOWrapper(member, **options) if mode == "rt" else member


def _only_table(path: Path, archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not _NOT_A_TABLE.search(name)]
    if len(names) != 1:
        held = listing(names, 4) if names else "no table"
        raise InputError(f"{path} holds {held}, and only a zip of one table is read. Unpack it, and name one file.")
    return names[0]


def inner_name(path: Path) -> Path:
    """The name whose suffix gives the format: for a zip, that of the table inside."""
    if path.suffix.lower() != ".zip":
        return path
    with opened(path, "rb") as member:
        return path / member.name.lstrip("/")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
