"""Kills, damaged files, threads and forks."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import torchlin
from torchlin.rows import Rows

X = np.random.default_rng(0).standard_normal((60_000, 40))  # enough for a fit to use its threads
Y = X[:, 0] + X[:, 1] * X[:, 2] > 0
WRITER = """
import itertools, sys
from torchlin.atomic import write_atomically
for count in itertools.count():
    write_atomically(sys.argv[1], bytes([count % 256]) * 2**21)
    print(flush=True)
"""


@pytest.mark.parametrize("delay", [0, 0.003, 0.007, 0.02])
def test_a_file_is_whole_after_a_kill_in_the_middle_of_writing(tmp_path, delay):
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "last.ckpt"], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        time.sleep(delay)
        writer.kill()
    contents = (tmp_path / "last.ckpt").read_bytes()
    assert (writer.returncode, len(contents), len(set(contents))) == (-signal.SIGKILL, 2**21, 1)


class Intruder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 99}, "format 99"),
        ({"model": "Any"}, "cannot be read as a torchlin model"),
        ({"settings": {"loss": "mse", "gravity": 9.8}}, "gravity.*upgrade torchlin"),
        ({"course": Intruder}, "more than plain data"),
    ],
)
def test_a_newer_or_foreign_checkpoint_is_explained_and_runs_no_code(tmp_path, change, words):
    torchlin.save(torchlin.Ridge().fit(X[:50], X[:50, 0]), path := tmp_path / "model.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["torchlin"] |= {k: Intruder(tmp_path / "ran") if v is Intruder else v for k, v in change.items()}
    torch.save(checkpoint, path)
    with pytest.raises(torchlin.InputError, match=words):
        torchlin.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_cut_short_anywhere_is_explained(tmp_path):
    torchlin.save(torchlin.Ridge().fit(X[:50], X[:50, 0]), path := tmp_path / "model.ckpt")
    whole = path.read_bytes()
    for length in range(0, len(whole), len(whole) // 17):
        path.write_bytes(whole[:length])
        with pytest.raises(torchlin.InputError, match="damaged"):
            torchlin.load(path)


def fitted(_=None):
    return torchlin.LogisticRegression().fit(X, Y).coef_


def test_fits_in_threads_and_in_forked_workers_give_the_same_weights():
    expected = fitted()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(fitted, range(3)))
    found += DataLoader(range(2), collate_fn=fitted, num_workers=2, multiprocessing_context="fork", timeout=120)
    for weights in (*found, fitted()):
        np.testing.assert_array_equal(weights, expected)


def test_a_worker_that_is_forked_during_a_fit_can_fit(monkeypatch):
    inside, resume, moments = threading.Event(), threading.Event(), Rows.moments

    def pause(*arguments, **options):
        if not inside.is_set():
            inside.set()
            resume.wait(60)
        return moments(*arguments, **options)

    monkeypatch.setattr(Rows, "moments", pause)
    with ThreadPoolExecutor(1) as pool:
        paused = pool.submit(fitted)
        inside.wait(60)
        try:
            (forked,) = DataLoader([0], collate_fn=fitted, num_workers=1, multiprocessing_context="fork", timeout=50)
        finally:
            resume.set()
    np.testing.assert_array_equal(forked, paused.result())
