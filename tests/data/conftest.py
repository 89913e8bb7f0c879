import pytest

from torchlin.data import TableDataModule
from torchlin.rows import LOCAL


def loaded(source, target=None, *, comm=LOCAL, **options):
    data = TableDataModule(source, target, **options)
    data.comm = comm
    data.setup()
    return data


def whole(source, target=None, **options):
    return loaded(source, target, **{"val_fraction": 0, "test_fraction": 0} | options)


@pytest.fixture
def load(tmp_path):
    def load(text, target="price", name="houses.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return whole(tmp_path / name, target, **options)

    return load
