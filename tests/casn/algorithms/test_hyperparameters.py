import random
from collections import Counter
from statistics import median

import pytest

from casn.algorithms.hyperparameters import Choice, Hyperparameter, Range, Regime
from casn.algorithms.registry import NETWORKS

DECLARED = {
    h.name: h for row in NETWORKS.values() for h in row._all_hyperparameters(Regime.FEATURES)
}

# The method's defaults and default searches.
OPTIONS = {"balance": ("domains", None), "averaging": ("none", None), "probe_steps": (0, None)}
COMMON = OPTIONS | {
    "lr": (1e-4, Range(1e-5, 10**-3.5, log=True)),
    "batch_size": (32, Range(2**3, 2**5.5, log=True, integer=True)),
    "weight_decay": (0, Range(1e-6, 1e-2, log=True)),
    "dropout": (0, Choice((0, 0.1, 0.5))),
}
CASN = COMMON | {
    "lambda": (0.01, Range(1e-3, 1e-1, log=True)),
    "delta": (5, Range(3, 30, log=True)),
    "variance": ("fixed", None),
    "constraint": ("exact", None),
    "constraint_weight": (0.1, Choice((0.001, 0.01, 0.1, 0.5, 0.7))),
    "adversary": ("periodic", None),
    "ascent_every": (500, Choice((500, 1000))),
    "ascent_lr": (1e-5, Range(1e-6, 1e-4, log=True)),
}
IRM = {"irm_weight": (0.1, Range(1e-3, 1, log=True)), "irm_anneal": (1000, Choice((500, 1000)))}
MMD = {"mmd_weight": (1, None)}
AROUND_ONE = (1, Range(0.1, 10, log=True))
DANN = {
    "dann_weight": (1, Range(0.01, 100, log=True)),
    "discriminator_steps": (1, Range(1, 8, log=True, integer=True)),
    "gradient_penalty": (0, Range(0.01, 10, log=True)),
    "beta1": (0.5, Choice((0, 0.5))),
}
EXPECTED = {
    "erm": {},
    "irm": {
        "irm_weight": (100, Range(0.1, 1e5, log=True)),
        "irm_anneal": (500, Range(1, 1e4, log=True, integer=True)),
    },
    "groupdro": {"groupdro_eta": (0.01, Range(1e-3, 0.1, log=True))},
    "mixup": {"mixup_alpha": (0.2, Range(0.1, 10, log=True))},
    "mldg": {"mldg_beta": AROUND_ONE, "mldg_test_domains": (2, Choice((1, 2)))},
    "mmd": {"mmd_weight": AROUND_ONE},
    "coral": {"coral_weight": AROUND_ONE},
    "dann": DANN,
    "cdann": DANN,
    "casn-base": CASN,
    "casn-irm": CASN | IRM,
    "casn-mmd": CASN | MMD,
    "casn-no-m": {name: CASN[name] for name in ("lambda", "variance")},
}


def draws(search, count=2000):
    rng = random.Random(0)
    return [search.draw(rng) for _ in range(count)]


@pytest.mark.parametrize("row", NETWORKS)
def test_defaults_and_searches_are_the_methods(row):
    def declared(regime):
        return {h.name: (h.default, h.search) for h in NETWORKS[row]._all_hyperparameters(regime)}

    expected = COMMON | EXPECTED[row]
    early = {"irm_anneal": (100, Choice((50, 100)))} if row == "casn-irm" else {}
    assert declared(Regime.FEATURES) == expected | early | {
        "lr": (3e-3, Range(1e-3, 5e-3, log=True)),
        "batch_size": (32, Range(16, 65, log=True, integer=True)),
        "weight_decay": (1e-4, Range(1e-5, 1e-2, log=True)),
        "dropout": (0.3, Choice((0.1, 0.3, 0.5))),
        "averaging": ("ema", None),
    }
    lr = 1e-4 if row.startswith("casn") else 5e-5
    assert declared(Regime.FINE_TUNING) == expected | {"lr": (lr, COMMON["lr"][1])}
    assert declared(Regime.SMALL_IMAGES) == expected | {
        "lr": (1e-3, Range(10**-4.5, 10**-2.5, log=True)),
        "batch_size": (64, Range(8, 512, log=True, integer=True)),
        "weight_decay": (0, None),
        "dropout": (0, None),
    }


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("lr", "1e-3", 0.001),  # YAML 1.1 reads this as text.
        ("delta", 3, 3.0),
        ("lambda", 0, 0.0),
        ("weight_decay", "1e-4", 0.0001),
        ("mmd_weight", 0.5, 0.5),
        ("batch_size", 2.0, 2),
        ("irm_anneal", "1e3", 1000),
        ("constraint", "Penalty", "penalty"),
    ],
)
def test_parse_gives_the_hyperparameters_own_type(name, given, expected):
    value = DECLARED[name].parse(given)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("lr", "fast", "must be a number, not 'fast'"),
        ("lr", True, "must be a number, not True"),
        ("lr", None, "must be a number, not None"),
        ("lr", float("nan"), "must be a number, not nan"),
        ("lr", float("inf"), "must be a number, not inf"),
        ("lr", 0, "must be above 0, not 0"),
        ("delta", 0, "must be above 0, not 0"),
        ("lambda", -0.1, "must be at least 0, not -0.1"),
        ("dropout", 1, "must be below 1, not 1"),
        ("batch_size", 8.5, "must be a whole number, not 8.5"),
        ("batch_size", 1, "must be at least 2, not 1"),
        ("ascent_every", 0, "must be at least 1, not 0"),
        ("adversary", "lax", "must be periodic or strict, not 'lax'"),
    ],
)
def test_parse_says_what_is_allowed(name, given, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        DECLARED[name].parse(given)


@pytest.mark.parametrize(
    ("constraint", "adversary", "idle"),
    [
        ("penalty", "periodic", set()),
        ("exact", "periodic", {"constraint_weight"}),
        ("penalty", "strict", {"ascent_every", "ascent_lr"}),
    ],
)
def test_some_hyperparameters_apply_under_one_setting_alone(constraint, adversary, idle):
    chosen = {"constraint": constraint, "adversary": adversary}
    assert {name for name, h in DECLARED.items() if not h.applies(chosen)} == idle


@pytest.mark.parametrize(("log", "middle"), [(False, 50.5), (True, 10)])
def test_a_range_is_uniform_on_its_scale(log, middle):
    values = draws(Range(1, 100, log=log))
    assert 1 < min(values) < 2
    assert 98 < max(values) < 100
    assert median(values) == pytest.approx(middle, rel=0.1)


@pytest.mark.parametrize(
    ("search", "expected"),
    [(Range(1, 4, integer=True), range(1, 4)), (DECLARED["batch_size"].search, range(16, 65))],
)
def test_an_integer_range_rounds_down(search, expected):
    values = draws(search)
    assert set(values) == set(expected)
    assert {type(value) for value in values} == {int}


def test_each_choice_is_as_likely():
    counts = Counter(draws(Choice((0.3, 0.7, 1.0, 3.0))))
    assert counts == pytest.approx({0.3: 500, 0.7: 500, 1.0: 500, 3.0: 500}, rel=0.15)


@pytest.mark.parametrize("search", [Range(0, 1), Choice((1, 2, 3))])
def test_draws_depend_on_the_given_generator_alone(search):
    assert draws(search, 50) == draws(search, 50)


@pytest.mark.parametrize(
    ("search", "value", "expected"),
    [
        (Range(1, 2), 0, 1),
        (Range(1, 2), 1.5, 1.5),
        (Range(1, 2), 3, 2),
        (Range(8, 16, integer=True), 32, 15),
        (Choice((0.3, 1.0, 3.0)), 0.7, 1.0),
        (Choice(("fixed", "learned")), "learned", "learned"),
        (Choice(("learned",)), "fixed", "learned"),
    ],
)
def test_nearest_value_that_a_search_can_give(search, value, expected):
    assert search.nearest(value) == expected


@pytest.mark.parametrize(
    ("name", "steps", "default", "choices"),
    [
        ("irm_anneal", 5001, 100, (50, 100)),
        ("irm_anneal", 10002, 200, (100, 200)),
        ("irm_anneal", 600, 12, (6, 12)),
        ("irm_anneal", 1, 1, (1,)),
        ("ascent_every", 5001, 500, (500, 1000)),
        ("ascent_every", 600, 60, (60, 120)),
        ("ascent_every", 2, 1, (1,)),
    ],
)
def test_step_counts_scale_with_the_run(name, steps, default, choices):
    scaled = DECLARED[name].for_steps(steps)
    assert (scaled.default, scaled.search) == (default, Choice(choices))


def test_nothing_else_scales_with_the_run():
    scaled = {name for name, h in DECLARED.items() if h.for_steps(50) != h}
    assert scaled == {"irm_anneal", "ascent_every"}


def test_an_anneal_step_is_capped_at_half_the_run():
    search = Range(1, 10_000, log=True, integer=True)
    anneal = Hyperparameter(name="anneal", default=4000, search=search, share_of_run=0.5)
    scaled = anneal.for_steps(20)
    assert scaled.default == 10
    assert set(draws(scaled.search)) == set(range(1, 11))


def test_a_given_step_count_is_not_scaled():
    assert DECLARED["irm_anneal"].for_steps(100).parse(900) == 900
