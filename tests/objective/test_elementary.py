"""The polynomial exponential and logarithm, held to the C library's."""

import math

import numpy as np
from numpy.testing import assert_allclose

from torchlin.objective.elementary import exp, log


def test_the_exponential_is_right_over_its_range_and_saturates_beyond():
    points = np.random.default_rng(0).uniform(-708, 709, 2000)
    assert_allclose([exp(x) for x in points], np.exp(points), rtol=1e-15)
    assert [exp(x) for x in (-1e300, -709.0, 0.0, 710.0, 1e300)] == [0, 0, 1, math.inf, math.inf]
    assert math.isnan(exp(math.nan))


def test_the_logarithm_is_right_near_one_and_for_subnormal_numbers():
    rng = np.random.default_rng(0)
    points = np.concatenate([10 ** rng.uniform(-323, 308, 2000), 1 + 1e-6 * rng.standard_normal(500), [5e-324, 1, 2]])
    assert_allclose([log(x) for x in points], np.log(points), rtol=1e-15)
