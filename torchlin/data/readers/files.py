"""Opening a data file, with a message that helps when that fails."""

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from torchlin.errors import InputError
from torchlin.wording import listing, suggest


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
    """The file, unpacked if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
