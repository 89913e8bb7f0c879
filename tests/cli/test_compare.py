import re
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ParameterGrid
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_experiment_plugin_data, parse_session_start_info_plugin_data

from torchlin.cli import Interrupted
from torchlin.cli.commands import compare
from torchlin.cli.variations import folder_name, read_variations
from torchlin.data import TableDataModule

PRICE = "compare --data.source=houses.csv --data.target=price"
CITY = "compare --config logistic.yaml --data.source=houses.csv --data.target=city"
FOLDER = Path("lightning_logs/default/comparison_0")


def table(path="comparison.csv"):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def fail(monkeypatch, error, **when):
    """Makes the runs with these varied values raise `error`."""
    usual = compare.training

    def training(config, alone):
        if when.items() <= config.varied.items():
            raise error
        return usual(config, alone)

    monkeypatch.setattr(compare, "training", training)


def test_the_example_of_the_docs_prints_its_table(torchlin):
    page = (Path(__file__).parents[2] / "docs/comparing.md").read_text(encoding="utf-8")
    command, printed = re.findall(r"```\n(.*?)```", page, re.DOTALL)[:2]
    assert printed.split() == torchlin(command.removeprefix("torchlin")).out.split()[-len(printed.split()) :]
    assert not [name for name in table() if name.startswith("loss/")]


def test_every_combination_has_the_same_splits_and_the_table_has_their_mean_and_spread(torchlin, houses):
    flags = "--model.penalty=none --trainer.default_root_dir=out --seed_everything=9"
    run = torchlin(f"{PRICE} {flags} --vary data.features=[area],[area,city] --vary seed_everything=1,2")
    found, features = table("out/comparison.csv"), np.column_stack([houses.area, houses.city == "Oslo"])
    assert found["data.features"].tolist() == ["[area]", "[area,city]"]
    for width, row in enumerate(found.to_dict("records"), 1):
        scores = []
        for seed in (1, 2):
            (data := TableDataModule("houses.csv", "price", seed=seed)).setup()
            train, val = (
                (features[data.rows[name], :width], houses.price[data.rows[name]]) for name in ("train", "val")
            )
            scores.append(LinearRegression().fit(*train).score(*val))
        mean, spread = statistics.mean(scores), statistics.stdev(scores)
        assert (row["r2/val_mean"], row["r2/val_std"]) == pytest.approx((mean, spread))
        assert (row["group"], row["runs"], row["converged"]) == (1, 2, 2)
        assert f"{mean:.4g} ± {spread:.2g}" in run.out
    assert "loss/val" in run.out
    assert run.out.count("Read as numbers") == 1
    assert run.err == ""

    folder = "out" / FOLDER / "3_features=_area,city_,seed=1"
    records = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
    columns = parse_experiment_plugin_data(records["_hparams_/experiment"]).hparam_infos
    assert {"features", "seed"} <= {column.name for column in columns if column.differs}
    logged = parse_session_start_info_plugin_data(records["_hparams_/session_start_info"]).hparams
    assert (logged["features"].string_value, logged["seed"].number_value) == ("[area,city]", 1)
    again = torchlin("train --config", folder / "config.yaml")
    assert again.folder == Path("out/lightning_logs/default/version_0")
    assert again.summary["metrics"]["val"]["r2"] == pytest.approx(scores[0])


@pytest.mark.parametrize(
    ("line", "absent", "present"),
    [
        (f"{PRICE} --model.loss=huber --vary model.delta=1e4,2e4", "loss", "mae"),
        (f"{PRICE} --vary model.loss=poisson,gamma", "deviance_explained", "r2"),
        (f"{CITY} --vary model.class_weight=null,balanced", "loss", "f1"),
        (f"{CITY} --vary model.label_smoothing=0,0.1", "loss", "auroc"),
        (f"{CITY} --vary model.positive_class=Oslo,Bergen", "f1", "loss"),
    ],
)
def test_a_metric_that_the_runs_define_differently_is_left_out(torchlin, houses, line, absent, present):
    printed, found = torchlin(line).out, table()
    assert f"{absent}/val" not in printed
    assert re.search(f"Left out .*{absent}", printed)
    assert f"{absent}/val_mean" not in found
    assert found[f"{present}/val_mean"].notna().all()
    assert found.group.tolist() == [1, 1]


@pytest.mark.parametrize("varied", ["data.target=price,area", "data.val_fraction=0.2,0", "data.weight=null,area"])
def test_runs_on_other_rows_or_targets_are_set_apart(torchlin, houses, varied):
    assert "Compare only within one" in torchlin(f"{PRICE} --vary {varied}").out
    assert table().group.tolist() == [1, 2]


def test_failed_runs_lose_no_other_and_fewer_seeds_are_set_apart(torchlin, houses, monkeypatch):
    fail(monkeypatch, ZeroDivisionError("my bug"), **{"data.degree": "2", "seed_everything": "0"})
    run = torchlin(f"{PRICE} --vary data.degree==x,2,1 --vary seed_everything=0,1", status=1)
    assert "3 of 6 runs failed" in run.err
    assert "data.degree=2 seed_everything=0: ZeroDivisionError: my bug" in run.err
    found = table()[["data.degree", "runs", "group"]].fillna(0)
    assert found.to_numpy().tolist() == [["2", 1, 1], ["1", 2, 2], ["'=x", 0, 0]]
    assert table(FOLDER / "runs.csv").error.notna().tolist() == [True] * 3 + [False] * 3


def test_an_interrupted_comparison_shows_what_has_finished(torchlin, houses, monkeypatch):
    fail(monkeypatch, Interrupted(15), seed_everything="1")
    run = torchlin(f"{PRICE} --data.val_fraction=0 --data.test_fraction=0 --vary seed_everything=0,1,2", status=143)
    assert "r2/train" in run.out
    assert "No rows were held out" in run.out
    assert table().runs.tolist() == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Say what to compare"),
        ("--vary", "takes a key"),
        ("--vary model.alpha", "has no values"),
        ("--vary model.alpha=1,1", "a value twice"),
        ("--vary model.alpha=1 --vary model.alpha=2", "varied twice"),
        ("--vary data.features=[a,b", "cannot be read"),
        ("--vary model.alhpa=1,2", 'Did you mean "model.alpha"'),
        ("--vary model.alpha=-1", "1 of 1 run failed"),
        ("--vary trainer.default_root_dir=a,b", "share a folder"),
        ("--vary model.alpha=1 --ckpt_path=comparison.csv", "starts afresh"),
        ("--vary data.source=comparison.csv", "would destroy data.source"),
    ],
)
def test_a_comparison_that_cannot_run_says_why_and_leaves_nothing(torchlin, flags, message):
    Path("comparison.csv").write_text("earlier")
    assert message in torchlin(f"compare --config lasso.yaml {flags}", status=1).err
    assert Path("comparison.csv").read_text() == "earlier"
    assert list(Path().rglob("comparison_*")) == []


def test_commas_in_brackets_and_quotes_stay_in_their_value():
    flags = ["--vary", 'a=[x,y],"p,q",1e-3', "--c=1", "--vary=b={k: 1, m: 2},null"]
    combinations, shared = read_variations(flags, "compare")
    assert combinations == list(ParameterGrid({"a": ["[x,y]", "p,q", "1e-3"], "b": ["{k: 1, m: 2}", "null"]}))
    assert shared == ["--c=1"]


def test_a_value_cannot_lead_a_run_out_of_its_folder():
    assert folder_name(2, {"data.source": "../a/b.csv"}) == "2_source=.._a_b.csv"
    assert len(folder_name(2, {"data.source": "数" * 300}).encode()) < 255
