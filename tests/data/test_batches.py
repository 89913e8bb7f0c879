import numpy as np
import pytest
import scipy.sparse
import torch

from torchlin.data import Batches
from torchlin.errors import InputError
from torchlin.rows import LOCAL


def numbered(rows, columns=3, **options):
    """Row i holds i in its features, its target and its weight."""
    index = torch.arange(rows, dtype=torch.float64)
    options = {"batch_size": 4, "shuffle": True, "seed": 0} | options
    return Batches(index[:, None].repeat(1, columns), index, index, **options)


def order(batches):
    return [int(value) for batch in batches for value in batch[1]]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("columns", [3, 7000])
def test_every_row_comes_once_with_its_own_target_and_weight(shuffle, columns):
    batches = numbered(22, columns, shuffle=shuffle)
    epoch = list(batches)
    assert len(batches) == 6
    assert [len(x) for x, _, _ in epoch] == [4, 4, 4, 4, 4, 2]
    assert sorted(order(epoch)) == list(range(22))
    assert all(torch.equal(x[:, -1], y) and torch.equal(y, weight) for x, y, weight in epoch)


def test_each_pass_has_a_new_order_that_depends_only_on_seed_and_epoch():
    batches = numbered(50)
    first, second = order(batches), order(batches)
    assert first != second
    assert first != order(numbered(50, seed=1))

    resumed = numbered(50, batch_size=7)
    iterator = iter(resumed)  # Lightning makes the iterator before it sets the epoch
    resumed.sampler.set_epoch(1)
    assert order(iterator) == second


def test_unshuffled_batches_are_views_in_order():
    batches = numbered(10, shuffle=False)
    assert order(batches) == order(batches) == list(range(10))
    assert next(iter(batches))[0].data_ptr() == batches.features.data_ptr()


@pytest.mark.parametrize("shuffle", [False, True])
def test_sparse_rows_come_as_sparse_tensors(shuffle):
    dense = np.diag(np.arange(7.0))
    batches = Batches(scipy.sparse.csr_matrix(dense), torch.arange(7), batch_size=3, shuffle=shuffle, seed=0)
    for x, y in batches:
        assert x.layout == torch.sparse_coo
        np.testing.assert_array_equal(x.to_dense(), dense[y.numpy()])


def test_no_rows_give_no_batches():
    assert len(numbered(0)) == 0
    assert list(numbered(0)) == []


@pytest.mark.parametrize("batch_size", [0, -1, 2.5, None])
def test_batch_size_must_be_a_positive_count(batch_size):
    with pytest.raises(InputError, match="batch_size"):
        numbered(3, batch_size=batch_size)


def test_the_communicator_is_given_as_team():
    assert Batches(torch.ones(4, 1), torch.ones(4), batch_size=2, shuffle=False, seed=0, team=LOCAL).comm is LOCAL
