"""Draws the figures of docs/diagnosis.md.

python scripts/plot_diagnosis.py docs/images
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from torchlin import Ridge, analysis


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the images go")
    folder = parser.parse_args().folder
    generator = np.random.default_rng(0)
    x = generator.uniform(-3, 3, 60)
    rows = pd.DataFrame({"x": x, "y": x**2 / 2 + x + generator.standard_normal(60)})
    diagnosis = analysis.diagnose(Ridge(alpha=1e-6), rows, "y", degree=12)
    figures = diagnosis.figures()
    figures["learning_rates"] = analysis.search_learning_rate(Ridge(solver="gd"), rows, "y", epochs=15).figure()
    for name in ("learning_curve", "regularisation", "degree", "learning_rates"):
        figures[name].savefig(folder / f"{name}.png", dpi=90)
    print(diagnosis.verdict)


if __name__ == "__main__":
    main()
