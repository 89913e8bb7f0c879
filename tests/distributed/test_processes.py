"""Two real processes, which talk through gloo."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.distributed import scenarios
from torchlin import load

TRAIN = "-m", "torchlin", "train"
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"


@contextlib.contextmanager
def launched(folder, *arguments):
    """The pipes close only when every process of the run has ended, so `communicate` also finds one that hangs."""
    command, pipes = [sys.executable, *map(str, arguments)], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(folder, *arguments, status=0):
    with launched(folder, *arguments) as process:
        out, err = process.communicate(timeout=300)
    assert process.returncode == status, err
    return out, err


def test_two_processes_give_the_figures_of_one(tmp_path):
    frame = pd.DataFrame({"x": scenarios.X[:, 4], "town": ["a"] * 90 + ["b"] * 90 + ["c"] * 21})
    frame.assign(y=["yes" if label else "no" for label in scenarios.LABELS]).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "parts").mkdir()
    table = frame.assign(shop=[f"s{k % 12}" for k in range(201)], y=scenarios.Y)
    for start in (0, 70, 140):
        table[start : start + 70].to_parquet(tmp_path / f"parts/{start}.parquet", index=False)
    finished(tmp_path, *TORCHRUN, scenarios.__file__, tmp_path)
    ranks = (pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in (0, 1))
    for scenario, first, second in zip(scenarios.SCENARIOS, *ranks, strict=True):
        alone = scenario(tmp_path)
        assert first.keys() == second.keys() == alone.keys(), scenario.__name__
        for name, value in alone.items():
            assert_array_equal(first[name], second[name], err_msg=f"{scenario.__name__}: {name}")
            assert_allclose(first[name], value, rtol=1e-6, err_msg=f"{scenario.__name__}: {name}")


STOP = """
from lightning.pytorch import Callback

class Stop(Callback):
    def on_train_epoch_end(self, trainer, _):
        trainer.should_stop = trainer.current_epoch + 1 >= {epochs}
"""


def test_a_terminated_run_of_two_devices_resumes_under_torchrun(tmp_path):
    flags = "--config=ridge.yaml", "--trainer.devices=2", "--early_stopping=null", "--trainer.max_epochs=100000"
    run = tmp_path / "lightning_logs/ridge/version_0"
    with launched(tmp_path, *TRAIN, *flags, "--model.tol=1e-14") as process:
        while process.poll() is None and not (run / "checkpoints/best.ckpt").exists():
            time.sleep(0.05)
        process.terminate()
        err = process.communicate(timeout=120)[1]
    assert (process.returncode, err.count("Resume with"), "Traceback" in err) == (143, 1, False), err
    epochs = torch.load(run / "checkpoints/last.ckpt", weights_only=True)["epoch"] + 5
    (tmp_path / "stop.py").write_text(STOP.format(epochs=epochs))  # another max_epochs would change the rates
    out, _ = finished(tmp_path, *TORCHRUN, *TRAIN, f"--ckpt_path={run}", "--trainer.callbacks=stop.Stop")
    assert out.count("Files:") == 1
    assert list(run.parent.iterdir()) == [run]
    assert json.loads((run / "summary.json").read_text())["rows"] == {"train": 310, "val": 88, "test": 44}
    # An epoch that was logged but not saved runs again, and must give the same point.
    points = {(point.step, point.value) for point in EventAccumulator(str(run)).Reload().Scalars("loss/val")}
    assert sorted(step for step, _ in points) == [*range(epochs)]


FAULT = """
from lightning.pytorch import Callback

class Fault(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_rank == 1 and trainer.global_step == 7:
            raise OSError("the disk is gone")
"""


def test_an_error_in_one_process_ends_both(tmp_path):
    (tmp_path / "fault.py").write_text(FAULT)
    flags = "--config=ridge.yaml", "--trainer.devices=2", "--trainer.callbacks=fault.Fault"
    _, err = finished(tmp_path, *TRAIN, *flags, status=1)
    assert "Error in rank 1: the disk is gone" in err
    assert load(tmp_path / "lightning_logs/ridge/version_0/checkpoints/last.ckpt").report_.iterations == 1


HASTY_EXIT = """
import atexit, os, sys, time, torch
from torchlin.rows.communicator import ProcessGroup

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
torch.distributed.init_process_group("gloo", init_method=sys.argv[1], rank=0, world_size=1)
for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
    os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
atexit._clear()
sys.setswitchinterval(5)
ProcessGroup(torch.device("cpu")).collect(0)
start = time.time()
while time.time() < start + 0.2:
    pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the priority of threads as Linux does")
def test_an_exit_right_after_a_message_does_not_abort(tmp_path):
    """gloo's threads are made late, and kept from the GIL, as they may be on a busy machine."""
    finished(tmp_path, "-c", HASTY_EXIT, (tmp_path / "store").as_uri())
