"""How far above the optimum solver="autograd" ends with its defaults, on real data in raw units.

    python benchmarks/autograd_accuracy.py --data FOLDER

FOLDER holds the public data sets, under tables/, textbook/ and svmlight/. Without it, only scikit-learn's bundled sets
run. The excess is measured against an exact fit's proved lower bound, so it can only overstate. The exit status is 1 if
any fit ends more than 1% above it.
"""

import argparse
import itertools
import sys
import warnings
from pathlib import Path
from typing import Any

from torchlin import LinearClassifier, LinearRegressor
from torchlin.data import TableDataModule
from torchlin.data.loaders import gather

TARGET = 0.01
MODELS = {"regression": LinearRegressor, "classification": LinearClassifier}
LOSSES = {
    "regression": ["mse", "huber", "absolute", "quantile"],
    "classification": ["logistic", "hinge", "squared_hinge", "cross_entropy"],
}
DATA: dict[str, tuple[str, str, dict[str, Any]]] = {
    "diabetes": ("regression", "diabetes", {}),
    "linnerud": ("regression", "linnerud", {}),
    "iris": ("classification", "iris", {}),
    "wine": ("classification", "wine", {}),
    "breast_cancer": ("classification", "breast_cancer", {}),
    "digits": ("classification", "digits", {}),
    "housing": ("regression", "tables/housing.csv", {"target": "median_house_value"}),
    "wine_quality": ("regression", "tables/winequality-red.csv", {"target": "quality"}),
    "bikes": ("regression", "tables/SeoulBikeData.csv", {"target": "Rented Bike Count", "drop": "Date"}),
    "engel": ("regression", "textbook/engel.csv", {"target": "foodexp"}),
    "churn": ("classification", "tables/Telco-Customer-Churn.csv", {"target": "Churn"}),
    "bank": ("classification", "tables/bank-additional.csv", {"target": "conversion"}),
    "heart": ("classification", "svmlight/heart_scale", {}),
    "vehicle": ("classification", "svmlight/vehicle.scale", {}),
    "a9a": ("classification", "svmlight/a9a", {}),
}


def load(name: str, folder: Path | None) -> tuple[Any, Any]:
    task, source, options = DATA[name]
    path = folder / source if folder and "/" in source else source
    module = TableDataModule(path, val_fraction=0, test_fraction=0, task=task, **options)
    module.setup("fit")
    rows = gather(module.train_dataloader())
    return rows.features, rows.target


def measure(name: str, arguments: argparse.Namespace) -> int:
    """Print one line per loss and penalty, and return the number of misses."""
    task, (X, y), misses = DATA[name][0], load(name, arguments.data), 0
    losses = [loss for loss in LOSSES[task] if loss in (arguments.losses or LOSSES[task])]
    for loss, penalty in itertools.product(losses, arguments.penalties):
        settings = {"loss": loss, "penalty": penalty} | ({"quantile": 0.9} if loss == "quantile" else {})
        if arguments.alpha is not None and penalty != "none":
            settings["alpha"] = arguments.alpha
        with warnings.catch_warnings(action="ignore"):
            exact = MODELS[task](**settings).fit(X, y)
        report, cells = exact.report_, []
        bound = report.objective - (report.objective if report.gap is None else report.gap)
        if "separable" in report.message or bound < (1 - TARGET / 10) * report.objective:
            print(f"{name:14}{loss:14}{penalty:11}no optimum to compare with: {report.message}", flush=True)
            continue
        for size in arguments.batch_sizes:
            options = {"solver": "autograd", "max_iter": arguments.epochs, "solver_options": {"batch_size": size}}
            model = MODELS[task](**settings, **options).fit(X, y)
            excess, zeros = model.report_.objective / bound - 1, exact.coef_ == 0
            misses += excess > TARGET
            found = f"{(model.coef_[zeros] == 0).sum()}/{zeros.sum()}" if penalty in ("l1", "elasticnet") else ""
            cells.append(f"{excess:9.3%}{'!' if excess > TARGET else ' '}{found:>8}")
        print(f"{name:14}{loss:14}{penalty:11}{''.join(cells)}", flush=True)
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=DATA)
    parser.add_argument("--losses", nargs="+", choices=[loss for names in LOSSES.values() for loss in names])
    parser.add_argument("--penalties", nargs="+", default=["none", "l2", "l1", "elasticnet"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[16, 64, 256])
    parser.add_argument("--alpha", type=float, help="The default is the models' own.")
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    names = arguments.sets or [name for name, (_, source, _) in DATA.items() if arguments.data or "/" not in source]
    columns = "".join(f"{f'batch {size}':>9}{'':9}" for size in arguments.batch_sizes)
    print(f"{'excess over J*, and true zeros found':39}{columns}")
    misses = sum(measure(name, arguments) for name in names)
    print(f"{misses} fits ended more than {TARGET:.0%} above the optimum.")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
