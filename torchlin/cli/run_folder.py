"""Where a run keeps its files: `<root>/lightning_logs/<config name>/version_N/`.

The runs of a comparison are in `<root>/lightning_logs/<config name>/comparison_N/<what was varied>/`.
"""

import itertools
import os
import re
from pathlib import Path

from torchlin.errors import InputError

LOGS, CONFIG, SUMMARY, CHECKPOINTS = "lightning_logs", "config.yaml", "summary.json", "checkpoints"
DIAGNOSIS, PAGE = "diagnosis.json", "diagnosis.html"
VERSION, COMPARISON = "version", "comparison"


def create_run_folder(root: Path, name: str, kind: str = VERSION) -> Path:
    """The next folder of its kind. Creating it is what claims it, so two runs at once never share one."""
    parent = root / LOGS / name
    try:
        parent.mkdir(parents=True, exist_ok=True)
        taken = [int(match[1]) for entry in os.listdir(parent) if (match := _numbered(kind, entry))]
        for version in itertools.count(max(taken, default=-1) + 1):
            folder = parent / f"{kind}_{version}"
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise InputError(
            f"The run cannot be written to {parent}: {error.strerror}. Choose another --trainer.default_root_dir."
        ) from error
    return folder


def find_checkpoint(path: str, name: str) -> Path:
    """The file at `path`, or, if that is a run folder, its checkpoint called `name`."""
    given = Path(os.path.expanduser(path))
    for candidate in (given, given / CHECKPOINTS / name, given / name):
        if candidate.is_file():
            return candidate
    problem = f"{given} holds no {name}" if given.is_dir() else f"There is no checkpoint {given}"
    raise InputError(f"{problem}. Name a .ckpt file, or a run folder such as {LOGS}/ridge/version_0.")


def run_folder_of(checkpoint: Path) -> Path | None:
    folder = Path(os.path.abspath(checkpoint)).parent
    return folder.parent if folder.name == CHECKPOINTS and (folder.parent / CONFIG).is_file() else None


def run_name(config: Path) -> str:
    """The name of a config. The copy in a run folder has that of its original."""
    folder = Path(os.path.abspath(config)).parent
    for kind, numbered in ((VERSION, folder), (COMPARISON, folder.parent)):
        if config.name == CONFIG and _numbered(kind, numbered.name):
            return numbered.parent.name
    return config.stem


def _numbered(kind: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(rf"{kind}_(\d+)", name)
