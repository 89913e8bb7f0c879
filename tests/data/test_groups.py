import numpy as np
import pytest

from torchlin.data import TableDataModule
from torchlin.data.splits import split_groups
from torchlin.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(text, groups="patient", name="visits.csv"):
        (tmp_path / name).write_text(text)
        data = TableDataModule(tmp_path / name, "y", groups=groups)
        data.setup()
        return data

    return load


def test_a_group_stays_in_one_split_and_is_no_feature(load):
    data = load("patient,x,y\nlost,0,\n" + "".join(f"p{row % 20},{row % 20},{row}.5\n" for row in range(100)))
    assert data.preparation.feature_names == ["x"]
    patients = [set(rows.features[:, 0].tolist()) for rows in data.splits.values()]
    assert [len(part) for part in patients] == [14, 4, 2]
    assert len(set.union(*patients)) == 20
    train = data.splits["train"]
    assert len(set(zip(train.groups, train.features[:, 0].tolist(), strict=True))) == len(set(train.groups)) == 14
    assert train.target.diff().min() > 0  # the order of the file


def test_groups_of_one_class_are_stratified():
    groups = np.arange(300) // 3
    strata = (groups < 10).astype(int)
    assert [strata[rows].mean() for rows in split_groups(strata, groups, 0.2, 0.1, 0).values()] == [0.1] * 3


@pytest.mark.parametrize("seed", range(20))
def test_training_sees_a_class_that_only_comes_with_a_rarer_one(seed):
    groups = np.array([0, 0, 0, 0, 1, 2, 2, 3, 3, 4, 4])
    strata = np.array([0, 1, 1, 1, 0, 2, 2, 2, 2, 2, 2])
    splits = split_groups(strata, groups, 0.4, 0.2, seed)
    assert set(strata[splits["train"]]) == {0, 1, 2}
    assert sorted(np.concatenate(list(splits.values()))) == list(range(11))
    assert sum(len(set(groups[rows])) for rows in splits.values()) == 5


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("patient,x,y\na,1,2\n,2,3\n", {}, 'line 3: column "patient" is empty'),
        ("patient,x,y\na,1,2\nb,2,3\na,3,4\n", {}, "2 groups are too few"),
        ("patient,x,y\na,1,2\n", {"groups": "patent"}, 'Did you mean "patient"'),
        ("patient,x,y\na,1,2\n", {"groups": "y"}, "both name"),
        ("patient,x,y\na,1,2\n", {"groups": ["patient", "x"]}, "one column"),
        ("1 1:2\n", {"name": "rows.svm"}, "data.groups does not apply"),
    ],
)
def test_groups_that_cannot_be_used_are_explained(load, text, options, words):
    with pytest.raises(InputError, match=words):
        load(text, **options)
