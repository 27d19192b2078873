import pytest
import torch
from torch.testing import assert_close

from casn.models.heads import Dropout, Encoder, Intervener


def weight_shapes(network):
    return [tuple(p.shape) for p in network.parameters() if p.ndim == 2]


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, x = Dropout(0.25), torch.full((200, 200), 3.0)
    assert layer(x).unique().tolist() == [0, 4]
    assert (layer(x) == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert layer.eval()(x).equal(x)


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
