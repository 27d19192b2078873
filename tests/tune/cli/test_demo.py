"""`make demo` must end in a verdict."""

from pathlib import Path

from tune.sweep import prepare

DEMO = Path(__file__).parents[3] / "examples" / "demo.yaml"


def test_the_demo_has_the_seeds_and_the_equal_budgets_that_a_verdict_needs(tmp_path):
    plan = prepare(DEMO, tmp_path / "out", (), None, None, dry_run=True).plan
    assert len(plan.seeds) >= 3
    assert {"erm", "casn-base"} <= plan.budgets.keys()
    assert len(set(plan.budgets.values())) == 1
