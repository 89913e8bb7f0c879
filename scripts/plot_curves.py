"""Draws a run's curves from its TensorBoard events.

python scripts/plot_curves.py lightning_logs/ridge/version_0 docs/images/curves.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PANELS = {
    "Loss": {"loss/train": "training", "loss/val": "validation"},
    "Certified distance from the optimum": {"objective/gap": "gap"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("output", type=Path, help="the image to write")
    options = parser.parse_args()
    best_epoch = json.loads((options.run / "summary.json").read_text(encoding="utf-8"))["best_epoch"]
    events = EventAccumulator(str(options.run), size_guidance={"scalars": 0}).Reload()

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    loss, gap = figure.subplots(1, 2)
    for axes, (title, curves) in zip((loss, gap), PANELS.items(), strict=True):
        for tag, label in curves.items():
            if tag in events.Tags()["scalars"]:
                points = events.Scalars(tag)
                axes.plot([point.step + 1 for point in points], [point.value for point in points], label=label)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="best.ckpt")
        axes.set(title=title, xlabel="epoch")
        axes.spines[["top", "right"]].set_visible(False)
    loss.legend(frameon=False)
    gap.set_yscale("log")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=130)


if __name__ == "__main__":
    main()
