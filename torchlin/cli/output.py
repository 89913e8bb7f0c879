"""Printing. Names and labels come from users' files, so nothing here is read as markup or as a terminal code."""

import contextlib
import os
import shlex
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from torchlin.errors import OverfitWarning
from torchlin.wording import Caution, printable

QUIET_SECONDS = 2.0


def say(text: str = "", style: str = "") -> None:
    Console(soft_wrap=True).print(Text(printable(text), style))


def show_notices(notices: Iterable[str], indent: str = "") -> None:
    for notice in notices:
        say(f"{indent}Warning: {notice}" if isinstance(notice, Caution) else f"{indent}{notice}")


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that takes the share done and a few words. A log gets a line every few seconds, and no bar."""
    console, shown = Console(stderr=True), time.monotonic()
    parts = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*parts, console=console, transient=True) if console.is_terminal else contextlib.nullcontext() as bar:
        task = bar.add_task("", total=1) if bar else TaskID(0)

        def update(share: float, words: str) -> None:
            nonlocal shown
            if bar:
                bar.update(task, completed=share, description=printable(words))
            elif time.monotonic() - shown > QUIET_SECONDS:
                print(f"{title}: {share:.0%}, {printable(words)}", file=sys.stderr, flush=True)
                shown = time.monotonic()

        yield update


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], words: bool = False) -> None:
    """A table whose first column holds names and whose others hold numbers, or else `words`."""
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if position and not words else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def shell_path(path: Path) -> str:
    """A path as it would be typed in the working folder."""
    absolute = Path(os.path.abspath(path))
    return shlex.quote(str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute))


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning as its message alone. So too a failed write of TensorBoard's thread, which it raises again."""

    def show(message: Any, *source: Any, **options: Any) -> None:
        if isinstance(message, OverfitWarning):
            message = str(message).replace('alpha="auto"', "--model.alpha=auto")
        print(f"Warning: {printable(str(message))}", file=sys.stderr)

    usual = threading.excepthook
    threading.excepthook = lambda case: show(case.exc_value) if isinstance(case.exc_value, OSError) else usual(case)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        threading.excepthook = usual
