"""`torchlin probe`: from a config to a score for each layer of a network."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import seed_everything

from torchlin.analysis.results import as_plain
from torchlin.analysis.style import as_png
from torchlin.atomic import write_atomically
from torchlin.callbacks import TensorBoard
from torchlin.callbacks.checkpoints import BEST
from torchlin.cli.building import build_model
from torchlin.cli.class_paths import construct
from torchlin.cli.config import read_probe_config
from torchlin.cli.output import progress, say, shell_path, show_table
from torchlin.cli.run_folder import CHECKPOINTS, CONFIG, SUMMARY, create_run_folder
from torchlin.cli.summary_text import alpha_text
from torchlin.data.foreign_module import loaders_of
from torchlin.errors import InputError
from torchlin.integrations.probing import LinearProbe
from torchlin.wording import counted, number

FIGURE = "layers.png"


def run(arguments: Sequence[str]) -> int:
    name, settings = read_probe_config(arguments, "torchlin probe")
    seed_everything(settings.setdefault("seed_everything", 0), verbose=False)
    head, options = build_model(settings, loss="logistic", alpha="cv"), dict(settings.get("probe", {}))
    backbone, device = construct(settings.get("backbone", {}), "backbone"), options.pop("device", None)
    wants_test = options.pop("test", False)
    probe = LinearProbe(backbone, head=head, **options)
    try:
        backbone.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'probe.device "{device}" cannot be used: {error}') from error
    loaders = loaders_of(construct(settings.get("data", {}), "data"), ("train", "val", *["test"] * wants_test))
    if wants_test and loaders.get("test") is None:
        raise InputError("probe.test needs a DataModule with a test_dataloader. Add one, or remove probe.test.")
    with progress("Probing") as report:
        probe.fit(loaders["train"], loaders.get("val"), test_loader=loaders.get("test"), progress=report)
    folder = create_run_folder(Path(settings.get("trainer", {}).get("default_root_dir") or ".").expanduser(), name)
    _write(probe, settings, folder)
    _show(probe, folder)
    return 0


def _write(probe: LinearProbe, settings: dict[str, Any], folder: Path) -> None:
    rows = as_plain(probe.results_.to_dict("records"))
    summary = {"metric": probe.metric, "level": probe.level, "best_layer": probe.best_layer_, "layers": rows}
    few_shot = None if probe.few_shot_ is None else probe.few_shot_.to_dict("records")
    summary |= as_plain({"test": probe.test_, "few_shot": few_shot})
    write_atomically(folder / CONFIG, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())
    write_atomically(folder / SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False).encode())
    write_atomically(folder / FIGURE, image := as_png(probe.figure()))
    probe.save(folder / CHECKPOINTS / BEST)
    logger = TensorBoard(folder.parents[1], folder.parent.name, version=folder.name)
    for place, score in enumerate(probe.results_["score"]):
        logger.experiment.add_scalar(f"probe/{probe.metric}", score, place)
    logger.log_png("probe/layers", image)
    logger.log_hyperparams(probe.head.arguments | {"alpha": probe.head.fitted_state.alpha})
    test = {} if probe.test_ is None else {f"{probe.metric}/test": probe.test_["score"]}
    logger.log_results({f"{probe.metric}/val": probe.results_["score"].max()} | test)


def _show(probe: LinearProbe, folder: Path) -> None:
    extra = ["baseline", *["control"] * probe.control]
    rows = []
    for row in probe.results_.to_dict("records"):
        interval, others = f"{row['lower']:.3f} to {row['upper']:.3f}", [number(row[name], 3) for name in extra]
        others.append(alpha_text(row["alpha"], 3) if isinstance(row["alpha"], list) else number(row["alpha"], 3))
        rows.append([row["layer"], number(row["score"]), interval, *others, "yes" if row["converged"] else "no"])
    show_table(["layer", probe.metric, f"{probe.level:.0%} interval", *extra, "alpha", "certified"], rows)
    say()
    if probe.few_shot_ is not None:
        _show_few_shot(probe.few_shot_, probe.seeds)
    say(f'The best layer is "{probe.best_layer_}".')
    if test := probe.test_:
        interval = f"{probe.level:.0%} interval {test['lower']:.3f} to {test['upper']:.3f}"
        say(f"Test:     {probe.metric} {number(test['score'])} ({interval}, baseline {number(test['baseline'], 3)})")
    say(f"Probe:    {CHECKPOINTS}/{BEST}, for LinearProbe.load. torchlin.load gives the best layer's head.")
    say(f"Files:    {shell_path(folder)}")
    say(f"Figure:   {shell_path(folder / FIGURE)}")


def _show_few_shot(table: Any, seeds: int) -> None:
    def cell(mean: float, std: float) -> str:
        return "" if math.isnan(mean) else f"{mean:.3f}" if math.isnan(std) else f"{mean:.3f} ± {std:.3f}"

    splits = {"validation": ""} | ({"test": "test_"} if "test_mean" in table else {})
    rows = [
        [row["layer"], str(row["shots"]), *(cell(row[f"{part}mean"], row[f"{part}std"]) for part in splits.values())]
        for row in table.to_dict("records")
    ]
    say(f"Mean and standard deviation over {counted(seeds, 'draw')} of the training examples:")
    show_table(["layer", "per class", *splits], rows)
    say()
