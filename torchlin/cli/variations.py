"""From the `--vary` flags of `torchlin compare` to its combinations of settings."""

import argparse
import itertools
import re
from collections.abc import Sequence

import yaml

from torchlin.errors import InputError

EXAMPLE = "--vary model.loss=mse,huber --vary seed_everything=0,1,2"
# File systems allow 255 bytes in a name, and a character takes up to four.
LONGEST_NAME = 60


def read_variations(arguments: Sequence[str], prog: str) -> tuple[list[dict[str, str]], list[str]]:
    """Each combination, as the text of its flags by key, and the arguments that all of them share."""
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Trains each combination of the varied settings on the same splits, and prints one table.",
        epilog=f'It also takes the options of "torchlin train". For example: {prog} --config ridge.yaml {EXAMPLE}',
        allow_abbrev=False,
        exit_on_error=False,
    )
    purpose = "Any key of a config, or config itself, and its values. The table averages over seed_everything."
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B", help=purpose)
    try:
        known, shared = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"--vary takes a key, without dashes, and its values, as in: {EXAMPLE}") from error
    if not known.vary:
        raise InputError(f"Say what to compare, as in: {EXAMPLE}")
    values: dict[str, list[str]] = {}
    for flag in known.vary:
        key, _, text = flag.lstrip("-").partition("=")
        if key in values:
            raise InputError(f"{key} is varied twice. Give all its values to one --vary.")
        if key == "trainer.default_root_dir":
            raise InputError(f"{key} cannot be varied, since the runs of a comparison share a folder.")
        values[key] = _values(key, text)
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())], shared


def _values(key: str, text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes. The config's parser gives each value its type."""
    try:
        nodes = yaml.compose(source := f"[{text}]", yaml.SafeLoader).value
    except yaml.YAMLError as error:
        raise InputError(
            f'The values of {key}, "{text}", cannot be read. Put commas between them, a list in [brackets], and '
            "other text with punctuation in quotes."
        ) from error
    values = [
        node.value if isinstance(node, yaml.ScalarNode) else source[node.start_mark.index : node.end_mark.index]
        for node in nodes
    ]
    if not values:
        raise InputError(f"--vary {key} has no values. Give them after an equals sign, as in: {EXAMPLE}")
    if len(set(values)) < len(values):
        raise InputError(f"--vary {key} has a value twice, which would repeat a run. Give each once.")
    return values


def label_of(varied: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in varied.items())


def folder_name(position: int, varied: dict[str, str]) -> str:
    """What TensorBoard calls a run. The position keeps apart names that differ only in what is left out."""
    words = ",".join(f"{key.rpartition('.')[2].removesuffix('_everything')}={value}" for key, value in varied.items())
    return f"{position}_" + re.sub(r"[^\w.,=+-]+", "_", words)[:LONGEST_NAME].rstrip("._")
