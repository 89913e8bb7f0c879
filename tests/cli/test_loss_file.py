import sys
from pathlib import Path

import pytest

from torchlin.cli.loss_file import import_losses
from torchlin.errors import InputError

KERNEL = """
from torchlin.objective.compiled import row_loss

def kernel(f, y, parameters, outputs, slope, curvature):
    return (f[0] - y[0]) ** 2

compiled = row_loss(kernel)
"""


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for name in ("own_kernel", "loss_file_json"):
        sys.modules.pop(name, None)


def test_a_compiled_kernel_is_found_in_the_cache_by_the_next_run():
    Path("own_kernel.py").write_text(KERNEL)
    for hits in (0, 1):
        import_losses("own_kernel.py")
        assert sys.modules.pop("own_kernel").compiled.cache_hits == hits


def test_a_file_named_like_another_module_does_not_hide_it():
    Path("json.py").write_text("from json import dumps")
    import_losses("json.py")
    assert hasattr(sys.modules["json"], "loads")


def test_an_error_in_the_file_is_given_with_its_line():
    Path("broken.py").write_text("import math\nmath.cosh(x)")
    with pytest.raises(InputError, match=r"broken\.py, line 2: NameError"):
        import_losses("broken.py")
