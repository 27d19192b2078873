import json

import numpy as np
import pytest

from casn.data.open import open_dataset
from casn.data.splits import make_splits
from casn.errors import InputError


def test_pacs_mini_splits_equal_domainbeds(shared):
    root = shared / "data/pacs-mini"
    expected = json.loads((shared / "reference/pacs-mini-out-splits.json").read_text())
    data = open_dataset(str(root))

    def out_files(seed):
        return {
            name: sorted(data.files[row].relative_to(root / name).as_posix() for row in rows)
            for name, rows in data.splits(data.domains, (), seed).validation.items()
        }

    # A seed that has been through NumPy or pandas must split alike.
    assert {"0": out_files(0), "1": out_files(np.int64(1))} == expected


@pytest.mark.parametrize(("size", "out"), [(5, 1), (9, 1), (10, 2), (2344, 468)])
def test_a_fifth_rounded_down_is_out_and_the_rest_in(size, out):
    splits = make_splits(np.tile([0, 1], size), ["even", "odd"], ["even", "odd"], (), seed=0)
    for first, name in enumerate(["even", "odd"]):
        assert len(splits.validation[name]) == out
        both = [*splits.train[name], *splits.validation[name]]
        assert sorted(both) == list(range(first, 2 * size, 2))


def test_a_run_trains_and_is_scored_on_in_and_selects_on_out():
    domain = np.repeat([0, 1, 2, 3], 10)
    splits = make_splits(domain, "abcd", train="ca", test="d", seed=0)
    sides = {name: getattr(splits, name) for name in ("train", "validation", "test", "oracle")}
    seen = {
        split: [(name, len(rows), set(domain[rows])) for name, rows in by_domain.items()]
        for split, by_domain in sides.items()
    }
    assert seen == {
        "train": [("c", 8, {2}), ("a", 8, {0})],
        "validation": [("c", 2, {2}), ("a", 2, {0})],
        "test": [("d", 8, {3})],
        "oracle": [("d", 2, {3})],
    }
    assert len({row for split in sides.values() for r in split.values() for row in r}) == 30


def joined(side):
    return np.concatenate([np.zeros(0, int), *side.values()])


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_no_group_lies_on_two_sides(seed, given):
    rng = np.random.default_rng(seed)
    domain = rng.integers(5, size=1500)
    # Most groups keep to one domain, and some span several.
    group = np.where(rng.random(1500) < 0.9, 200 * domain, 0) + rng.integers(200, size=1500)
    parts = rng.choice(3, 1500, p=[0.8, 0.1, 0.1]).astype(np.int8) if given else None
    splits = make_splits(domain, "abcde", "abc", "e", seed, val="d", group=group, given=parts)
    sides = [joined(one) for one in (splits.train, splits.validation, splits.val_domains)]
    sides.append(np.flatnonzero(domain == 4))
    groups = [set(group[rows]) for rows in sides]
    assert sum(map(len, groups)) == len(set().union(*groups))
    if not given:
        assert sum(map(len, sides)) + splits.dropped == 1500
        assert splits.dropped > 0
        assert not set(group[splits.test["e"]]) & set(group[splits.oracle["e"]])
        for name in "abc":
            size = len(splits.train[name]) + len(splits.validation[name])
            assert size // 5 - 3 <= len(splits.validation[name]) <= size // 5


def test_the_numbering_of_groups_moves_no_split():
    rng = np.random.default_rng(0)
    domain, group = (
        np.repeat([0, 1, 2], 100),
        rng.integers(40, size=300) + np.repeat([0, 0, 40], 100),
    )
    first, second, other_seed = (
        joined(make_splits(domain, "abc", "ab", "c", seed, group=codes).validation).tolist()
        for seed, codes in ((0, group), (0, rng.permutation(80)[group]), (1, group))
    )
    assert first == second != other_seed


def test_given_splits_are_used_as_they_are():
    domain = np.repeat([0, 1, 2, 3], [4, 11, 3, 2])
    given = np.array([0, 0, 1, 2, *[0] * 10, 2, 0, 1, 2, 0, 0], np.int8)
    splits = make_splits(domain, "abcd", "ab", "cd", 0, given=given)
    assert (splits.train["a"].tolist(), splits.validation["a"].tolist()) == ([0, 1], [2])
    # Without val, b gives up a fifth of train. Without test, d is scored on all that it has.
    assert (len(splits.train["b"]), len(splits.validation["b"])) == (8, 2)
    assert sorted([*splits.train["b"], *splits.validation["b"]]) == list(range(4, 14))
    assert {name: rows.tolist() for name, rows in splits.test.items()} == {"c": [17], "d": [18, 19]}
    assert {name: rows.tolist() for name, rows in splits.oracle.items()} == {"c": [16]}
    within = make_splits(domain, "abcd", "abc", (), 0, given=given)
    assert joined(within.test).tolist() == [3, 14, 17]


def test_a_domain_that_is_one_group_is_named():
    domain = np.repeat([0, 1, 2], 10)
    with pytest.raises(InputError, match=r"the domain a has no example to train on.*group_column"):
        make_splits(domain, "abc", "ab", "c", 0, group=np.maximum(np.arange(30), 9))


def test_the_oracle_selects_on_no_group_of_the_test_rows():
    domain, given = np.repeat([0, 1], [2, 3]), np.array([0, 1, 1, 1, 2], np.int8)
    splits = make_splits(domain, "ab", "a", "b", 0, group=np.array([0, 1, 2, 3, 3]), given=given)
    assert (splits.oracle["b"].tolist(), splits.test["b"].tolist(), splits.dropped) == ([2], [4], 1)
