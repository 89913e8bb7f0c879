import pytest

from torchlin.data import TableDataModule


def whole(source, target=None, **options):
    data = TableDataModule(source, target, **{"val_fraction": 0, "test_fraction": 0} | options)
    data.setup()
    return data


@pytest.fixture
def load(tmp_path):
    def load(text, target="price", name="houses.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return whole(tmp_path / name, target, **options)

    return load
