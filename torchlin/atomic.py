"""Writing a file so that a reader sees the old contents or the new, whatever happens to the process or the disk."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from torchlin.errors import TorchlinError


def write_atomically(path: str | os.PathLike, contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise TorchlinError(f"{path} cannot be written: it is a folder or a device. Name a file.")
    # A sibling is on the same file system, where a rename is atomic.
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TorchlinError(
            f"{path} cannot be written: {error.strerror or error}. Choose a folder that is writable and has room."
        ) from error
