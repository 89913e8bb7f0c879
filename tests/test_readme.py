import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import torchlin
from tests.test_compatibility import PACKAGES, interface

ROOT = Path(__file__).parents[1]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(code):
        names = {"__name__": "example"}
        exec(code, names)
        return names

    return run


def test_the_ten_lines_of_the_readme_run_as_written(run):
    (code,) = python_blocks("README.md")
    assert len(code.splitlines()) == 10
    names = run(code)
    assert names["model"].report_.converged
    report = names["batched"].report_
    assert report.gap < 0.01 * report.objective


@pytest.mark.parametrize("page", ["README.md", "docs/extending.md"])
def test_the_docs_show_the_real_training_step(page):
    *_, body = inspect.getsource(torchlin.Ridge.training_step).split('"""\n')
    assert textwrap.indent(textwrap.dedent(body), "    ") in (ROOT / page).read_text(encoding="utf-8")


def test_the_callbacks_example_of_the_command_page_runs_as_written(run):
    (code,) = [block for block in python_blocks("docs/command.md") if "Trainer(" in block]
    run(code)
    assert Path("lightning_logs/version_0/checkpoints/best.ckpt").is_file()


@pytest.mark.parametrize(
    "page",
    ["models", "labels", "glm", "penalties", "alpha", "extending", "diagnosis", "pipelines", "probes", "large-data"],
)
def test_the_examples_of_a_page_run_in_order(run, page):
    assert run("\n".join(python_blocks(f"docs/{page}.md")))["model"].report_.converged


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file


def test_the_reference_has_every_public_name_and_key():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text(encoding="utf-8")))
    public = interface()
    keys = {
        key
        for name in ("LinearRegressor", "LinearClassifier", "data.TableDataModule")
        for key in public[f"torchlin.{name}"]
    }
    names = {name for package in PACKAGES for name in importlib.import_module(package).__all__}
    assert (names | keys) - listed == {"in_features", "out_features", "num_classes"}  # a run takes these from its data
