"""A layer's weights as one array."""

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

from torchlin.optim.variables import Variables

VALUES = np.array([[1.0, -2.0, 3.0, 0.5], [4.0, 0.0, -8.0, 2.0]])
SCALE = torch.tensor([2.0, 0.5], dtype=torch.float64)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_written_weights_are_the_layers_times_the_scale(dtype):
    layer = torch.nn.Linear(3, 2, dtype=dtype)
    Variables(layer, SCALE).write(VALUES)
    assert layer.weight.tolist() == [[0.5, -1.0, 1.5], [8.0, 0.0, -16.0]]
    assert layer.bias.tolist() == [0.25, 4.0]
    np.testing.assert_array_equal(Variables(layer, SCALE).read(), VALUES)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_autograd_refuses_a_graph_from_before_the_weights_were_written(dtype):
    layer = torch.nn.Linear(3, 2, dtype=dtype)
    loss = layer.weight.square().sum()
    Variables(layer, SCALE).write(VALUES)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_pruned_layer_is_read_with_its_mask():
    layer = torch.nn.Linear(3, 2, dtype=torch.float64)
    Variables(layer, SCALE).write(VALUES)
    prune.custom_from_mask(layer, "weight", torch.tensor([[0, 1, 1], [1, 1, 0]]))
    np.testing.assert_array_equal(Variables(layer, SCALE).read(), VALUES * [[0, 1, 1, 1], [1, 1, 0, 1]])
