"""Opening a data file, with a message that helps when that fails."""

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from torchlin.errors import InputError
from torchlin.wording import listing, suggest


def find_file(source: str | os.PathLike, other_sources: Iterable[str] = ()) -> Path:
    """The path of an existing file or folder. `other_sources` are names that the user may have meant instead."""
    path = Path(os.path.expanduser(source))
    if os.path.exists(path):
        return path
    names = list(other_sources)
    neighbours: list[str] = []
    with contextlib.suppress(OSError):
        neighbours = os.listdir(path.parent)
    hint = suggest(path.name, neighbours + names) or "Check the path" + (
        f", or name a bundled data set: {listing(names)}." if names else "."
    )
    raise InputError(f'There is no file "{path.name}" in {path.absolute().parent}. {hint}')


@contextlib.contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[IO]:
    """The file, unpacked if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
