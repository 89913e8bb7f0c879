"""The commands of docs/insurance.md give the figures that it shows, which are those of R and statsmodels."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

PAGE = (Path(__file__).parents[2] / "docs/insurance.md").read_text(encoding="utf-8")
LEVELS = {"District": "1234", "Group": ["<1l", "1-1.5l", "1.5-2l", ">2l"], "Age": ["<25", "25-29", "30-35", ">35"]}


def test_the_page_runs_from_the_file_to_the_predictions(torchlin, reference_data):
    cells = pd.read_csv(reference_data / "glm/insurance.csv")
    named = {name: [levels[k] for k in cells.filter(like=name) @ [1, 2, 3]] for name, levels in LEVELS.items()}
    pd.DataFrame(named).join(cells[["Holders", "Claims"]]).to_csv("insurance.csv", index=False)
    Path("new.csv").write_text(re.search(r"```csv\n(.*?)```", PAGE, re.DOTALL)[1])
    commands = re.findall(r"```sh\n(.*?)```", PAGE.replace("\\\n", ""), re.DOTALL)
    _, summary, _ = (torchlin(*shlex.split(command)[1:]) for command in commands)

    printed = {line.split()[0]: line.split()[-3:] for line in summary.out.splitlines() if line}
    shown = re.findall(r"^\| (\S+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", PAGE, re.MULTILINE)
    assert len(shown) == 4
    for name, *figures in shown:
        assert [f"{float(value):.3f}" for value in printed[name]] == figures
    fit = json.loads((reference_data / "glm/answers.json").read_text())["fits"]["poisson_offset"]
    w = np.array(fit["coefficients"])
    expected = 100 * np.exp(fit["intercept"] + np.array([w[2] + w[5], w[8]]))
    assert_allclose(pd.read_csv("claims.csv").prediction, expected, rtol=1e-5)
    assert "expects {:.1f} and {:.1f} claims".format(*expected) in PAGE
