import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchlin.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def folder(self):
        return max(Path().rglob("summary.json"), key=lambda path: path.stat().st_mtime_ns).parent

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())


@pytest.fixture
def torchlin(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # `seed_everything` writes to it
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(line, *more, status=0):
        result = Result(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def houses(tmp_path):
    """houses.csv, in raw units: price = 3,000·area + 80,000 in Oslo + 50,000 + noise."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"area": generator.uniform(30, 200, 300), "city": generator.choice(["Bergen", "Oslo"], 300)})
    frame["price"] = 3000 * frame.area + 80_000 * (frame.city == "Oslo") + generator.normal(50_000, 10_000, 300)
    frame.to_csv(tmp_path / "houses.csv", index=False)
    return frame
