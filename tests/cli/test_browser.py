"""What a person sees: the real TensorBoard server and the page of a diagnosis, in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
MARKUP = "**<img src=x id=injected>**"
# TensorBoard's older tabs are web components, whose contents a plain query does not reach.
FIND = """
const all = root => [...root.querySelectorAll("*")].flatMap(e => [e, ...(e.shadowRoot ? all(e.shadowRoot) : [])]);
const find = selector => all(document).filter(element => element.matches(selector));
"""


@pytest.fixture
def browser(tmp_path):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on PATH: install Debian's chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "disable-dev-shm-usage", "window-size=1600,1200", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def tensorboard():
    servers = []

    def start(folder):
        command = [sys.executable, "-m", "tensorboard.main", "--logdir", folder, "--host", "127.0.0.1", "--port", "0"]
        servers.append(subprocess.Popen([*command, "--load_fast=false"], stderr=subprocess.PIPE, text=True))
        return next(match[0] for line in servers[-1].stderr if (match := re.search(r"http://127.0.0.1:\d+/", line)))

    yield start
    for server in servers:
        server.kill()
        server.communicate()


def test_runs_are_seen_in_tensorboard_and_a_diagnosis_on_its_page(torchlin, houses, browser, tensorboard):
    def shown(selector, script="return arguments[0].innerText", enough=bool):
        """Waits until what `script` makes of the matching elements is enough."""
        deadline, each = time.monotonic() + 30, f"return find(arguments[0]).map(e => (function () {{ {script} }})(e))"
        while not enough(found := browser.execute_script(FIND + each, selector)):
            assert time.monotonic() < deadline, f"{selector} shows {found}"
            time.sleep(0.2)

    houses.rename(columns={"area": MARKUP}).to_csv("houses.csv", index=False)
    data = "--data.source=houses.csv --data.target=price"
    torchlin("train --config logistic.yaml --data.source=houses.csv --data.target=city")
    worse = torchlin(f"compare --config lasso.yaml {data} --vary model.alpha=5e4,1e5").summary
    run = torchlin(f"diagnose --config ridge.yaml {data} --trainer.max_epochs=5 --model.alpha=1e-4")
    assert json.loads((run.folder / "diagnosis.json").read_text())["verdict"] == "good"
    assert "Verdict: good." in run.out
    address = tensorboard("lightning_logs")

    browser.get(address)
    compared = [f"lasso/comparison_0/{name}" for name in ("1_alpha=5e4", "2_alpha=1e5")]
    charts = {"logistic": ["logistic/version_0"], "mse": [*compared, "ridge/version_0"]}
    first = [
        [f"Learning curves/{loss} loss", *(f"{run}/{split}" for run in runs for split in ("train", "val"))]
        for loss, runs in charts.items()
    ]
    legend = """return [arguments[0].querySelector('.tag').textContent,
        ...arguments[0].innerText.split(/\\s+/).filter(word => /\\/(train|val)$/.test(word))]"""
    shown("scalar-card", legend, lambda cards: cards[:2] == first)
    shown("scalar-card", enough=lambda cards: "final" not in "".join(cards))

    browser.get(f"{address}#custom_scalars")
    lines = (
        "return [...arguments[0].shadowRoot.querySelectorAll('path.line')].filter(p => p.getTotalLength() > 9).length"
    )
    shown("vz-line-chart2", lines, lambda charts: charts and charts[0] >= 4)  # two runs of several epochs, two losses
    wanted = {f"loss/{tag} (ridge/version_0)" for tag in ("train", "val", "best")}
    shown(
        ".match-list-entry",
        "return arguments[0].textContent",
        lambda names: wanted <= {" ".join(n.split()[-2:]) for n in names},
    )

    browser.get(f"{address}#images")
    shown(
        "#main-image-container img",
        "return arguments[0].naturalWidth",
        lambda widths: sum(w > 400 for w in widths) == 5,
    )

    browser.get(f"{address}#text")
    shown("pre", enough=lambda texts: MARKUP in "".join(texts))
    shown("#injected", enough=lambda found: not found)

    browser.get(f"{address}#hparams")
    wanted = {"ridge/version_0", *compared, "seed", "batch_size", "64.000", "source", "houses.csv"}
    shown("vaadin-grid-cell-content", enough=lambda cells: wanted <= set(map(str.strip, cells)))
    query = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "startIndex": 0, "sliceSize": 9}
    query["colParams"] = [{"metric": {"tag": "final/r2/val"}, "order": "ORDER_DESC"}]
    fetch = (
        "return fetch('data/plugin/hparams/session_groups', {method: 'POST', body: arguments[0]}).then(r => r.json())"
    )
    ranked = browser.execute_script(fetch, json.dumps(query))["sessionGroups"]
    assert [group["name"] for group in ranked] == ["ridge/version_0", *compared, "logistic/version_0"]
    scores = {value["name"]["tag"]: value["value"] for value in ranked[2]["metricValues"]}
    assert scores["final/r2/val"] == pytest.approx(worse["metrics"]["val"]["r2"])
    assert "final/accuracy/val" in {value["name"]["tag"] for value in ranked[3]["metricValues"]}

    browser.get((run.folder / "diagnosis.html").absolute().as_uri())
    assert browser.find_element(By.ID, "verdict").text.startswith("Good.")
    shown("img", "return arguments[0].naturalWidth", lambda widths: len(widths) == 5 and min(widths) > 400)
