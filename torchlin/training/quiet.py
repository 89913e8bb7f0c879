"""For a Trainer that torchlin runs on the user's behalf."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

# Lightning's advice about matters that are settled, and its own use of deprecated torch calls.
NOISE = (
    "GPU available but not used",
    ".*is smaller than the logging interval",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
)


@contextlib.contextmanager
def quiet_trainer() -> Iterator[None]:
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    with warnings.catch_warnings():
        for pattern in NOISE:
            warnings.filterwarnings("ignore", pattern)
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
