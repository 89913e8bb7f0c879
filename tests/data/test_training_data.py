import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from torchlin import InputError
from torchlin.data.arrays import TrainingData
from torchlin.data.inputs import training_data

MATRIX = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize("form", [np.asarray, torch.tensor, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (np.array([3, 0]), [3, 0]),
        (slice(1, 3), [1, 2]),
        (slice(None), [0, 1, 2, 3]),
        (slice(None, None, 2), [0, 2]),
        (slice(0), []),
    ],
)
def test_take_keeps_the_parts_of_each_row_together(form, rows, expected):
    taken = TrainingData(form(MATRIX), np.arange(4), np.arange(4) + 10, np.arange(4) + 20, ["a", "b"]).take(rows)
    features = taken.features.toarray() if scipy.sparse.issparse(taken.features) else taken.features
    assert features.tolist() == [[2 * row, 2 * row + 1] for row in expected]
    assert taken.target.tolist() == (taken.weight - 10).tolist() == (taken.groups - 20).tolist() == expected
    assert taken.feature_names == ["a", "b"]


def test_a_slice_shares_the_memory_of_dense_rows():
    taken = TrainingData(MATRIX, np.arange(4)).take(slice(1, 3))
    assert np.shares_memory(taken.features, MATRIX)
    assert taken.weight is None


def test_rows_without_a_target_lose_their_weights_and_groups():
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [1.0, None, 2.0, 5.0]}, index=[7, 7, 1, 0])
    with pytest.warns(UserWarning, match="Dropped 1 row"):
        data = training_data(frame, "y", [1, 2, 3, 4], list("abcd"), has_classes=False)
    assert data.features.tolist() == [[1], [3], [4]]
    assert (data.target.tolist(), data.weight.tolist(), data.groups.tolist()) == ([1, 2, 5], [1, 3, 4], list("acd"))
    with pytest.warns(UserWarning, match="Dropped 1 row"), pytest.raises(InputError, match="0 in every row"):
        training_data(frame, "y", [0, 1, 0, 0], None, has_classes=False)


@pytest.mark.parametrize("index", [2, 5, -1])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
def test_a_scipy_matrix_with_an_index_outside_its_shape_is_refused(form, index):
    values, shape = {"csr": (4, (4, 2)), "csc": (4, (2, 4)), "bsr": ((4, 1, 3), (4, 6))}[form]
    X = getattr(scipy.sparse, f"{form}_array")((np.ones(values), [0, 1, 0, index], np.arange(5)), shape)
    with pytest.raises(InputError, match="index outside its shape"):
        TrainingData.of(X, np.arange(shape[0]))


def test_a_scipy_matrix_whose_rows_run_backwards_is_refused():
    X = scipy.sparse.csr_array((np.ones(3), [0, 1, 0], [0, 9, 3]), (2, 2))
    with pytest.raises(InputError, match="indptr falls"):
        TrainingData.of(X, np.arange(2))


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(("kind", "twice"), [(bool, 1), (np.uint8, 2), (np.int64, 2)])
def test_repeated_entries_add_up_as_in_the_dense_matrix(form, kind, twice):
    X = form((np.ones(3, kind), [0, 0, 1], [0, 2, 3]), (2, 2))
    assert TrainingData.of(X, np.arange(2)).features.toarray().tolist() == [[twice, 0], [0, 1]]
    assert X.nnz == 3


@pytest.mark.parametrize("name", ["sample_weight", "groups"])
def test_a_column_name_in_place_of_values_says_what_to_pass(name):
    frame, given = pd.DataFrame({"a": [1, 2], "y": [3, 4]}), {"sample_weight": None, "groups": None, name: "a"}
    with pytest.raises(InputError, match=rf"{name} is the text 'a'.*frame\['a'\]"):
        training_data(frame, "y", **given, has_classes=False)


@pytest.mark.parametrize("place", [(1, 3), (4, 0), (1, -1), (2, 10**9)])
def test_a_sparse_tensor_with_an_index_outside_its_shape_is_refused(place):
    X = torch.sparse_coo_tensor([[0, place[0]], [0, place[1]]], [1.0, 2.0], (4, 3), check_invariants=False)
    with pytest.raises(InputError, match=r"index outside its shape \(4, 3\)"):
        TrainingData.of(X, np.arange(4.0))
