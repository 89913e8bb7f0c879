"""What a model has learnt besides its weights and scales. It travels in the `state_dict`, as JSON in a tensor."""

import base64
import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import InputError
from torchlin.problem.certificate import Report

# Raise this when what is stored changes, and teach `legacy.py` to read the older versions.
FORMAT_VERSION = 2
CHANGED = "the weights have changed since the model was fitted"


@dataclass(frozen=True)
class FittedState:
    alpha: float | list[float] = 0.0
    """One α, or one for each target."""
    l1_ratio: float = 0.0
    loss_parameters: list[float] | None = None
    """Those that were fitted to the rows, such as Huber's δ for each output."""
    mean_weight: float | None = None
    """Of a row in the training batches, if they have weights."""
    flat: bool = True
    """Whether a regressor's target was a vector, and not a matrix."""
    classes: np.ndarray | None = None
    class_weights: list[float] | None = None
    positive: int = 1
    """Of two classes, the position of the one that F1, precision and the threshold are about."""
    cut: float = 0.0
    """Of two classes, the score above which the second is predicted."""
    feature_names: list[str] | None = None
    preparation: dict[str, Any] | None = None
    cv_results: dict[str, Any] | None = None
    inference: dict[str, Any] | None = None
    """Standard errors, or the reason that there are none."""
    report: Report | None = None
    checksum: int | None = None
    """Of the weights that `report` and `inference` describe."""
    loss: str | None = None
    target_names: list[str] | None = None
    """Those of several targets, where y had them."""
    alpha_method: str | None = None
    """What `cv_results` come from, such as "leave-one-out"."""
    multilabel: bool = False
    soft: bool = False
    """Whether the loss takes probabilities, and not labels."""
    has_ignored: bool = False
    """Whether `ignore_index` has left out some training rows, which `mean_weight` then counts as 0."""
    has_offset: bool = False
    windowing: dict[str, Any] | None = None
    """For a model that forecasts, how a series is cut and scaled."""
    calibration: dict[str, Any] | None = None
    """The held-out residuals behind prediction intervals, and the checksum of the weights that left them."""

    def output_names(self, count: int) -> Any:
        """The class or the target of each of several outputs, or else their positions."""
        if self.classes is not None:
            return self.classes
        return range(count) if self.preparation is None else self.preparation["target_names"]

    def to_tensor(self) -> Tensor:
        stored = vars(self) | {"version": FORMAT_VERSION, "report": self.report and asdict(self.report)}
        if self.classes is not None:
            # JSON has numbers and text. Dates come back through their type; other objects stay text.
            kind = self.classes.dtype.kind
            labels = self.classes if kind in "biuf" else self.classes.astype(str)
            stored["classes"] = {"labels": labels.tolist(), "type": (labels if kind == "O" else self.classes).dtype.str}
        return torch.frombuffer(bytearray(json.dumps(stored).encode()), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "FittedState":
        stored = json.loads(tensor.cpu().to(torch.uint8).numpy().tobytes())
        check_version(stored.pop("version"))
        if "delta" in stored:  # its name in format 1
            stored["loss_parameters"] = stored.pop("delta")
        classes, report = stored.pop("classes"), stored.pop("report")
        return cls(
            classes=classes and np.array(classes["labels"], dtype=classes["type"]),
            report=report and Report(**report),
            **stored,
        )


UNFITTED = FittedState()


def packed(values: np.ndarray) -> str:
    """Many numbers as text, which is far shorter and faster in JSON than their digits."""
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f8")


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model is stored in format {version}, but this one reads up to {FORMAT_VERSION}. Upgrade torchlin."
        )
