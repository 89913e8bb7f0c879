"""These tests run on each accelerator that there is, and compare it with the CPU.

TORCHLIN_SIMULATED_DEVICE may name a folder with a module `simdev`, whose import gives torch a device that refuses what
CUDA refuses, and float64 too while SIM_MPS is set. That changes torch for the whole process, so run this folder alone.
"""

import os
import sys

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

WITHOUT_FLOAT64 = ("mps", "sim-without-float64")
KINDS = [kind for kind in ("cuda", "mps") if getattr(torch, kind).is_available()]

if folder := os.environ.get("TORCHLIN_SIMULATED_DEVICE"):
    sys.path.append(folder)
    import simdev

    KINDS = ["sim", "sim-without-float64"]
    # The simulator lacks autocast, which here changes no type, and cannot copy or pickle its storage.
    autocast = torch.library.Library("_", "IMPL")
    autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    deepcopy, reduce = torch.Tensor.__deepcopy__, torch.Tensor.__reduce_ex__
    torch.Tensor.__deepcopy__ = lambda self, memo: deepcopy(self, memo) if self.is_cpu else self.detach().clone()
    torch.Tensor.__reduce_ex__ = lambda self, protocol: reduce(self.cpu(), protocol)

NONE = pytest.param(None, marks=pytest.mark.skip(reason="there is no GPU, and TORCHLIN_SIMULATED_DEVICE is not set"))


@pytest.fixture(params=KINDS or [NONE])
def kind(request, monkeypatch):
    if request.param == "sim-without-float64":
        monkeypatch.setenv("SIM_MPS", "1")
    return request.param


@pytest.fixture
def device(kind):
    return torch.device(kind.partition("-")[0], 0)


@pytest.fixture
def float64_device(kind, device):
    """Where float64 is to be computed."""
    return torch.device("cpu") if kind in WITHOUT_FLOAT64 else device


@pytest.fixture
def device_trainer(trainer, device):
    """Builds a quiet Trainer on the device."""

    def build(strategy=SingleDeviceStrategy, **options):
        if device.type == "sim":
            return trainer(accelerator="auto", strategy=strategy(device, accelerator=simdev.Sim()), **options)
        return trainer(accelerator=device.type, devices=1, strategy=strategy(device), **options)

    return build
