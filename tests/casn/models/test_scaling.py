import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from casn.models.scaling import Scaler


def scaled(training, new=None, **how):
    training = np.array(training, np.float32).reshape(len(training), -1)
    new = training if new is None else np.array(new, np.float32).reshape(len(new), -1)
    scaler = Scaler(training.shape[1])
    scaler.fit(training, **how)
    return scaler(torch.from_numpy(new)).numpy().squeeze()


def test_a_number_is_standardised_and_smoothly_clipped():
    # The mean is 10 and the standard deviation 2. 4 / √(1 + 16 / 9) is 2.4.
    training = [7, 9, 10, 11, 13] * 40
    assert scaled(training, [10, 18, 2, 1e30]) == pytest.approx([0, 2.4, -2.4, 3])


def test_an_outlier_does_not_flatten_the_other_values():
    assert scaled([7, 9, 10, 11, 13] * 40 + [1e9], [18]) == pytest.approx(2.4, abs=0.02)


@pytest.mark.parametrize("ones", [1, 20, 500])
def test_a_flag_makes_a_step_of_about_1_however_rare_it_is(ones):
    off, on = scaled([1] * ones + [0] * (1000 - ones), [0, 1])
    assert on - off == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("values", [(0.0, 0.0), (3.0, 3.0), (1.0, 1.0000001)])
def test_a_change_in_a_constant_is_ignored(values):
    assert scaled(values, [values[0] + 2]) == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_table_scales_alike_in_any_units(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.lognormal(size=(300, 4)), rng.random((300, 3)) < [0.003, 0.1, 0.5]])
    assert scaled(x * 10.0 ** rng.integers(-6, 7, 7)) == pytest.approx(scaled(x), abs=1e-4)
    assert np.abs(scaled(x)).max() < 3


@pytest.mark.parametrize(("width", "how"), [(64, {}), (8, {"embedded": True})])
def test_an_embedding_keeps_its_geometry(width, how):
    x = np.random.default_rng(0).normal(size=(50, width)) * np.linspace(0.5, 2, width)
    ratios = pdist(scaled(x, **how)) / pdist(x)
    assert ratios == pytest.approx(ratios[0], rel=1e-4)


def test_a_list_is_an_embedding_beside_a_number_of_another_size():
    x = np.random.default_rng(0).normal(size=(50, 65)) * [1000, *np.linspace(0.5, 2, 64)]
    found = scaled(x, widths=[1, 64])
    ratios = pdist(found[:, 1:]) / pdist(x[:, 1:])
    assert ratios == pytest.approx(ratios[0], rel=1e-4)
    assert found[:, 0] == pytest.approx(scaled(x[:, 0]))
