import copy
from statistics import NormalDist

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from casn.algorithms.penalties import irm_penalty, mmd_penalty
from casn.algorithms.registry import ALGORITHMS

DOMAINS, BATCH, WIDTH, CLASSES = 3, 6, 8, 4


@pytest.fixture
def build(algorithm):
    def make(row="casn-base", classes=CLASSES, **changes):
        model = algorithm(row, classes, **changes)
        if changes.get("variance") == "learned":  # Untrained, it would equal the fixed one.
            torch.nn.init.normal_(model.encoder.log_variance.weight, std=0.2)
        return model

    return make


@pytest.fixture
def batch():
    torch.manual_seed(1)
    x = torch.randn(DOMAINS, BATCH, WIDTH, dtype=torch.float64)
    return x, torch.randint(CLASSES, (DOMAINS, BATCH))


def flat(module):
    return parameters_to_vector(module.parameters()).detach()


def gradient(value, module):
    return parameters_to_vector(torch.autograd.grad(value, module.parameters(), retain_graph=True))


def first_adam_step(gradient, lr):
    return -lr * gradient / (gradient.abs() + 1e-8)


def watch_draws(model):
    """A list that receives each draw of c that the intervener shifts."""
    draws = []
    model.intervener.register_forward_pre_hook(lambda _, inputs: draws.append(inputs[0].detach()))
    return draws


def kl(mean, log_variance):
    return kl_divergence(Normal(mean, log_variance.exp().sqrt()), Normal(0, 1)).sum(1)


def by_hand(model, x, y, draw, variant="base"):
    """The method's terms at a given draw of c, its objective, and the weighted constraint."""
    h = model.hparams
    mean, log_variance = model._encode(x.reshape(-1, WIDTH))
    std = log_variance.exp().sqrt()
    c = mean + std * ((draw - mean) / std).detach()
    shift = model.intervener.layers(c)
    if h["constraint"] == "exact":
        shift = 1.001 * h["delta"] * shift / shift.norm(dim=1, keepdim=True)
    p, p_bar = model.classifier(c).softmax(1), model.classifier(c + shift).softmax(1)
    terms = {
        "sf": -p[range(len(p)), y.ravel()].log().mean(),
        "m": sum(p[:, k] * p_bar[:, k] for k in range(CLASSES)).mean(),
        "kl_c": kl(mean, log_variance).mean(),
        "kl_cbar": kl(mean + shift, log_variance).mean(),
    }
    objective = terms["m"] + terms["sf"] + h["lambda"] * (terms["kl_c"] + terms["kl_cbar"])
    by_domain = torch.stack(c.split(BATCH))
    if variant == "irm":
        terms["irm"] = irm_penalty(model.classifier(by_domain), y)
        objective = objective + h["irm_weight"] * terms["irm"]
    if variant == "mmd":
        terms["mmd"] = mmd_penalty(by_domain)
        objective = objective + h["mmd_weight"] * terms["mmd"]
    if h["constraint"] == "exact":
        return terms, objective, 0
    terms["constraint"] = (h["delta"] - shift.norm(dim=1)).clamp(min=0).square().mean()
    return terms, objective, h["constraint_weight"] * terms["constraint"]


@pytest.mark.parametrize("variance", ["fixed", "learned"])
@pytest.mark.parametrize("constraint", ["exact", "penalty"])
@pytest.mark.parametrize(
    ("variant", "extra"),
    [("base", {}), ("irm", {"irm_weight": 5.0, "irm_anneal": 0}), ("mmd", {"mmd_weight": 0.4})],
    ids=["base", "irm", "mmd"],
)
def test_an_update_logs_and_descends_the_methods_objective(
    build, batch, variant, extra, constraint, variance
):
    changes = {"lambda": 0.03, "delta": 1.5, "constraint_weight": 0.6, "lr": 0.01} | extra
    model = build(f"casn-{variant}", constraint=constraint, variance=variance, **changes)
    before, draws = copy.deepcopy(model), watch_draws(model)
    logged = model.update(*batch, step=0)

    (draw,) = draws
    terms, objective, penalty = by_hand(before, *batch, draw, variant)
    assert_close(logged, terms | {"loss": objective + penalty}, rtol=1e-6, atol=0)
    expected = gradient(objective + penalty, before)
    actual = parameters_to_vector(p.grad for p in model.parameters())
    assert_close(actual, expected, rtol=1e-5, atol=1e-7)
    assert_close(flat(model) - flat(before), first_adam_step(actual, 0.01))


@pytest.mark.parametrize("variance", ["fixed", "learned"])
def test_training_draws_c_from_the_encoders_gaussian(build, batch, variance):
    model = build(variance=variance)
    mean, log_variance = model._encode(batch[0].flatten(0, 1))
    draws = watch_draws(model)
    model.update(*batch, step=0)
    noise = (draws[0] - mean) / log_variance.exp().sqrt()
    assert noise.mean().item() == pytest.approx(0, abs=0.1)
    assert noise.std(dim=0).mean().item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("delta", "expected"), [(0.7, 0), (5.0, 0), (5.5, 0.25), (8.0, 9)])
def test_the_penalty_is_the_squared_shortfall(build, batch, delta, expected):
    model = build(constraint="penalty", delta=delta)
    with torch.no_grad():  # Every shift is (3, 4, 0, …), of length 5.
        model.intervener.layers[-1].weight.zero_()
        model.intervener.layers[-1].bias.zero_()[:2] = torch.tensor([3, 4])
    assert model.update(*batch, step=0)["constraint"].item() == pytest.approx(expected)


@pytest.mark.parametrize("adversary", ["periodic", "strict"])
@pytest.mark.parametrize("delta", [0.01, 0.3, 0.7, 3.0])
def test_the_exact_constraint_holds_throughout_training(make_trainer, delta, adversary):
    trainer = make_trainer(
        "casn-base", delta=delta, adversary=adversary, ascent_every=3, lr=0.01, weight_decay=0.01
    )
    distances = []
    trainer.algorithm.intervener.register_forward_hook(
        lambda _, inputs, shift: distances.append(((inputs[0] + shift) - inputs[0]).norm(dim=1))
    )
    list(trainer.train())  # The first shift precedes any update, and the last follows them all.
    assert delta < torch.cat(distances).min() <= torch.cat(distances).max() < 1.002 * delta


@pytest.mark.parametrize("constraint", ["exact", "penalty"])
@pytest.mark.parametrize("variant", ["base", "irm", "mmd"])
def test_the_ascent_step_raises_the_objective_and_moves_only_xi(build, batch, variant, constraint):
    model = build(f"casn-{variant}", constraint=constraint, delta=0.1, ascent_lr=1e-4)
    before, draws = copy.deepcopy(model), watch_draws(model)
    model.ascend(*batch, step=1000)

    old, new = (by_hand(m, *batch, draws[0], variant)[1] for m in (before, model))
    assert new > old
    moved = flat(model.intervener) - flat(before.intervener)
    assert_close(moved, first_adam_step(gradient(-old, before.intervener), 1e-4))
    assert torch.equal(flat(model.encoder), flat(before.encoder))
    assert torch.equal(flat(model.classifier), flat(before.classifier))


def test_xi_lowers_the_constraints_penalty_even_as_it_ascends(build, batch):
    # Without the KL term, which rewards any long shift, only the penalty can lengthen it.
    model = build(constraint="penalty", delta=3.0, constraint_weight=0.5, **{"lambda": 0.0})
    before, draws = copy.deepcopy(model), watch_draws(model)
    model.ascend(*batch, step=0)

    _, objective, penalty = by_hand(before, *batch, draws[0])
    assert by_hand(model, *batch, draws[0])[2] < penalty
    moved = flat(model.intervener) - flat(before.intervener)
    assert_close(moved, first_adam_step(gradient(penalty - objective, before.intervener), 1e-5))


@pytest.mark.parametrize(
    ("adversary", "expected"), [("periodic", "d d da d d da d"), ("strict", "da " * 7)]
)
def test_the_schedule_of_descents_and_ascents(build, batch, adversary, expected):
    model, taken = build(adversary=adversary, ascent_every=3), []
    model.optimiser.step = lambda: taken.append("d")
    model.ascent_optimiser.step = lambda: taken.append("a")
    for step in range(7):
        model.update(*batch, step)
    assert "".join(taken) == expected.replace(" ", "")


def test_under_strict_xi_only_ascends_and_at_the_learning_rate(build, batch):
    model = build("casn-irm", adversary="strict", lr=0.01, weight_decay=0.1, irm_weight=5.0)
    before, draws = copy.deepcopy(model), watch_draws(model)
    model.update(*batch, step=1000)

    moved = flat(model.intervener) - flat(before.intervener)
    model.intervener = before.intervener  # The model as it was between the two steps.
    _, objective, _ = by_hand(model, *batch, draws[1], "irm")
    assert_close(moved, first_adam_step(gradient(-objective, model.intervener), 0.01))
    assert not torch.equal(flat(model.encoder), flat(before.encoder))
    assert not torch.equal(flat(model.classifier), flat(before.classifier))


def test_irm_is_base_until_the_anneal_step_and_keeps_its_adam(build, batch):
    def history(model):
        return [("irm" in model.update(*batch, step), flat(model)) for step in range(5)]

    base = history(build())
    irm = history(build("casn-irm", irm_anneal=3, irm_weight=10.0))
    weightless = history(build("casn-irm", irm_anneal=3, irm_weight=0.0))
    assert [logged for logged, _ in irm] == [False, False, False, True, True]
    assert [torch.equal(irm[i][1], base[i][1]) for i in range(5)] == [True] * 3 + [False] * 2
    assert_close(weightless[-1][1], base[-1][1])


def test_the_variants_that_compare_domains_need_two():
    assert [ALGORITHMS[f"casn-{variant}"].min_domains for variant in ("base", "irm", "mmd")] == [
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("row", "changes"),
    [
        ("casn-base", {"lambda": 0.1}),
        ("casn-base", {"delta": 3.0}),
        ("casn-base", {"variance": "learned"}),
        ("casn-base", {"constraint": "penalty"}),
        ("casn-base", {"adversary": "strict"}),
        ("casn-base", {"dropout": 0.5}),
        ("casn-base", {"weight_decay": 0.01}),
        ("casn-irm", {"irm_anneal": 2}),
        ("casn-mmd", {}),
    ],
    ids=str,
)
def test_each_setting_changes_the_trained_model(make_trainer, row, changes):
    def logits(trainer):
        list(trainer.train())
        return trainer.algorithm.eval().predict(trainer.loader.x)

    difference = logits(make_trainer(row, **changes)) - logits(make_trainer("casn-base"))
    assert difference.abs().max() > 1e-3


@pytest.mark.parametrize("variance", ["fixed", "learned"])
def test_measured_divergences_equal_torch_distributions(build, batch, variance):
    model, (x, y) = build(variance=variance), (part.flatten(0, 1) for part in batch)
    draws = watch_draws(model)
    logits, terms = model._measure(x, y, torch.Generator())
    mean, log_variance = model._encode(x)
    assert_close(logits, model.classifier(mean))
    assert_close(terms["kl_c"], kl(mean, log_variance), rtol=1e-6, atol=0)
    expected = kl(mean + model.intervener(draws[0]), log_variance)
    assert_close(terms["kl_cbar"], expected, rtol=1e-6, atol=0)


def test_a_measured_counterfactual_is_a_draw_plus_its_own_shift(build, batch):
    model, classified = build(), []
    draws = watch_draws(model)
    model.classifier.register_forward_pre_hook(lambda _, inputs: classified.append(inputs[0]))
    model._measure(*(part.flatten(0, 1) for part in batch), torch.Generator())
    cbar = draws[0] + model.intervener(draws[0])
    assert any(torch.equal(points, cbar) for points in classified)


def test_measured_risks_equal_the_closed_form_for_independent_draws(build):
    mean, delta, count = 0.02, 0.03, 4000
    model = build(classes=2, delta=delta)
    with torch.no_grad():  # c₀ ~ N(mean, 0.001), Δ lowers c₀ alone, and ŷ = 1 where c₀ > 0.
        for parameter in model.parameters():
            parameter.zero_()
        model.encoder.mean.bias[0] = mean
        model.intervener.layers[-1].bias[0] = -1
        model.classifier.weight[1, 0] = 1
        x, y = torch.zeros(count, WIDTH, dtype=torch.float64), torch.ones(count, dtype=torch.long)
        _, terms = model._measure(x, y, torch.Generator().manual_seed(0))

    noise = NormalDist(0, 0.001**0.5)
    p, q = noise.cdf(mean), noise.cdf(mean - 1.001 * delta)
    # One shared draw would give m = 1 − (p − q), which is 0.2 more.
    expected = {"sf": 1 - p, "nc": q, "m": p * q + (1 - p) * (1 - q)}
    measured = {name: terms[name].double().mean().item() for name in expected}
    assert measured == pytest.approx(expected, abs=0.025)
