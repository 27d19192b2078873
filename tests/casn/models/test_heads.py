import pytest
import torch
from torch.testing import assert_close

from casn.inference.preprocessor import Standardise
from casn.models.heads import Encoder, Intervener


def weight_shapes(network):
    return [tuple(p.shape) for p in network.parameters() if p.ndim == 2]


def test_standardise_by_hand():
    standardise = Standardise(3)
    standardise.fit(torch.tensor([[1.0, -10.0, 1e-9], [5.0, 10.0, 3e-9]]))
    assert_close(standardise(torch.tensor([[7.0, -5.0, 5e-9]])), torch.tensor([[2.0, -0.5, 3.0]]))


@pytest.mark.parametrize("values", [(0.0, 0.0), (3.0, 3.0), (1.0, 1.0000001)])
def test_a_constant_dimension_is_centred_but_not_scaled(values):
    standardise = Standardise(1)
    standardise.fit(torch.tensor(values)[:, None])
    assert standardise(torch.tensor([[values[0] + 2]])).item() == pytest.approx(2)


def test_layer_widths():
    assert weight_shapes(Encoder(8, dropout=0)) == [(256, 8), (64, 256)]
    assert weight_shapes(Intervener(0.7)) == [(64, 64), (64, 64)]


@pytest.mark.parametrize("network", [lambda x: Encoder(64, 0)(x)[0], lambda x: Intervener(None)(x)])
def test_the_networks_are_not_affine(network):
    torch.manual_seed(0)
    x = torch.randn(64)
    left, middle, right = network(torch.stack([-x, 0 * x, x]))
    assert (left + right - 2 * middle).norm() > 0.1


@pytest.mark.parametrize("learn_variance", [False, True])
def test_the_variance_starts_at_a_thousandth(learn_variance):
    mean, log_variance = Encoder(8, 0, learn_variance)(torch.ones(5, 8))
    assert_close(log_variance.exp().expand_as(mean), torch.full((5, 64), 0.001), rtol=1e-5, atol=0)
    assert log_variance.requires_grad == learn_variance


def test_dropout_acts_in_training_alone():
    torch.manual_seed(0)
    encoder, x = Encoder(8, dropout=0.5), torch.randn(5, 8)
    assert not torch.equal(encoder(x)[0], encoder(x)[0])
    encoder.eval()
    assert torch.equal(encoder(x)[0], encoder(x)[0])


@pytest.mark.parametrize("scale", [1e-15, 1, 1e6])
def test_an_exact_shift_is_the_free_one_at_just_over_delta(scale):
    torch.manual_seed(0)
    free, exact, c = Intervener(None), Intervener(2.0), torch.randn(20, 64)
    direction = free(c) / free(c).norm(dim=1, keepdim=True)
    exact.load_state_dict(free.state_dict())
    with torch.no_grad():
        for parameter in exact.layers[-1].parameters():
            parameter *= scale
    assert_close(exact(c), 2.002 * direction)
