"""Labels are coin flips, so whatever scores above chance has leaked. And honest data loses nothing.

The judge is the nearest neighbour, which makes the most of any leak.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.data.tables.encoding import encode_table, fit_encoders
from casn.errors import InputError

SIZE = 2000
LITERAL = DataOptions(infer=False, copies="apart")
each_seed = pytest.mark.parametrize("seed", range(3))


def coins(rng, size=SIZE, width=6):
    frame = pd.DataFrame(rng.normal(size=(size, width)).round(3)).add_prefix("x")
    return frame.assign(label=rng.integers(2, size=size), domain=rng.choice(list("abc"), size))


def numbered(numbers):
    def plant(rng):
        frame = coins(rng).sort_values("label", kind="stable")
        return frame.assign(løpenr=numbers(rng, frame))

    return plant


def visits(name, form, by_label=False):
    """Each person has three rows, of which a third lie in another domain."""

    def plant(rng):
        people = coins(rng)
        people = people.sort_values("label") if by_label else people
        frame = pd.concat([people.assign(**{name: list(map(form, range(SIZE)))})] * 3)
        frame.iloc[:, :6] += rng.normal(0, 0.05, (len(frame), 6)).round(3)
        moved = rng.random(len(frame)) < 0.3
        return frame.assign(
            domain=np.where(moved, rng.choice(list("abc"), len(frame)), frame.domain)
        )

    return plant


def copied(rng, frame, across=True):
    again = frame.assign(domain=rng.choice(list("abc"), len(frame))) if across else frame
    return pd.concat([frame, again], ignore_index=True)


LEAKS = {
    "row numbers": numbered(lambda rng, _: np.arange(SIZE)),
    "falling, with holes": numbered(lambda rng, _: 10**6 - rng.integers(1, 900, SIZE).cumsum()),
    "afresh in each domain": numbered(lambda _, frame: frame.groupby("domain").cumcount()),
    "shuffled afterwards": lambda rng: LEAKS["row numbers"](rng).sample(frac=1, random_state=0),
    "patients": visits("patient_id", int),
    "people under a foreign name": visits("pasient", "P{:03}".format),
    "numbered people, by label": visits("kunde", int, by_label=True),
    "copies across domains": lambda rng: copied(rng, coins(rng)),
    "copies within a domain": lambda rng: copied(rng, coins(rng), across=False),
    "copies of two columns": lambda rng: copied(rng, coins(rng, width=2)),
    "copies with new ids": lambda rng: copied(rng, coins(rng)).reset_index(),
    "copies of many yes-or-no columns": lambda rng: copied(
        rng, coins(rng, width=24).apply(lambda c: c > 0 if c.dtype == float else c)
    ),
}


def best_score(data, seed):
    """Of the held-out and the validation rows, by a nearest neighbour and by a tree."""
    splits = data.splits("ab", "c", seed)
    train, validation = (
        np.concatenate([*side.values()]) for side in (splits.train, splits.validation)
    )
    x = encode_table(data, fit_encoders(data, train)).x[:]
    x = x / np.maximum(x[train].std(0), 1e-6)
    models = KNeighborsClassifier(1), DecisionTreeClassifier(random_state=0)
    fitted = [model.fit(x[train], data.y[train]) for model in models]
    return max(
        m.score(x[rows], data.y[rows]) for m in fitted for rows in (splits.test["c"], validation)
    )


@each_seed
@pytest.mark.parametrize("leak", LEAKS)
def test_a_planted_leak_leaves_the_score_at_chance(tmp_path, leak, seed):
    LEAKS[leak](np.random.default_rng(seed)).to_csv(path := tmp_path / "t.csv", index=False)
    assert best_score(open_dataset(str(path)), seed) < 0.6
    if leak != "copies with new ids":  # Those tell the copies apart.
        assert best_score(open_dataset(str(path), LITERAL), seed) > 0.7, "nothing was planted"


def test_an_array_whose_column_numbers_the_sorted_rows_is_refused(tmp_path):
    frame = LEAKS["row numbers"](np.random.default_rng(0))
    x = frame.drop(columns=["label", "domain"])
    np.savez(tmp_path / "t.npz", x=x, y=frame.label, domain=frame.domain.tolist())
    with pytest.raises(InputError, match=r"x\[:, 6\]"):
        open_dataset(str(tmp_path / "t.npz"))


def crossing(data, keys, seed):
    """The keys that train, and also validate or are scored."""
    splits = data.splits(data.domains[:-1], data.domains[-1:], seed)
    train, *others = (
        {keys[row] for rows in side.values() for row in rows}
        for side in (splits.train, splits.validation, splits.test)
    )
    return train & set().union(*others)


@each_seed
def test_copies_of_a_text_stay_on_one_side_but_stock_phrases_need_not(seed):
    rng = np.random.default_rng(seed)
    frame = coins(rng, 90, 0).assign(text=[f"one of my reviews, number {i}" for i in range(90)])
    shouted = frame.assign(text=frame.text.str.upper(), domain=frame.domain.to_numpy()[::-1])
    data = open_dataset(pd.concat([frame, shouted, frame.assign(text="great")]))
    assert crossing(data, [text.lower() for text in data.texts], seed) == {"great"}


@each_seed
def test_copies_of_an_image_stay_on_one_side(write_images, tmp_path, seed):
    write_images(tmp_path, [f"{d}/{c}/{i}.png" for d in "abc" for c in "xy" for i in range(9)])
    for file in list(tmp_path.glob("a/*/[0-5].png")):
        for domain in "ab" + "c" * (file.stem < "2"):
            shutil.copy(file, tmp_path / domain / file.parent.name / f"copy{file.name}")
    data, apart = (open_dataset(str(tmp_path), options) for options in (None, LITERAL))
    assert not crossing(data, data.digests, seed)
    assert crossing(apart, apart.digests, seed)


@each_seed
def test_copies_join_the_groups_that_they_lie_in(seed):
    rng = np.random.default_rng(seed)
    frame = copied(rng, coins(rng, 300), across=False).assign(patient=np.arange(600))
    frame = pd.concat([frame, frame.assign(x0=rng.normal(size=600))])
    data = open_dataset(frame)
    assert not crossing(data, frame.patient.tolist(), seed)
    assert not crossing(data, list(zip(frame.x0, frame.x1, strict=True)), seed)


@each_seed
def test_patients_who_are_in_every_domain_are_shared_out(seed):
    frame = coins(np.random.default_rng(seed), 120)
    data = open_dataset(
        frame.assign(patient=np.arange(120) % 40, domain=np.repeat(list("abc"), 40))
    )
    assert not crossing(data, np.arange(120) % 40, seed)
    assert data.splits("ab", "c", seed).dropped == 60


def symptoms(rng, size, width):
    """They go together, and decide the label."""
    ill = rng.random((size, 1)) < 0.3
    return pd.DataFrame(rng.random((size, width)) < np.where(ill, 0.7, 0.1)).add_prefix("s")


HONEST = {
    "three yes-or-no columns": lambda rng: symptoms(rng, 600, 3),
    "twelve symptoms": lambda rng: symptoms(rng, 3000, 12),
    "one-hot columns": lambda rng: pd.get_dummies(
        pd.DataFrame(rng.choice(list("pqrst"), (600, 4)))
    ),
    "rounded measurements": lambda rng: pd.DataFrame(rng.normal(size=(3000, 2)).round(2)),
    "a sorted measurement": lambda rng: pd.DataFrame({"m": np.sort(rng.normal(size=600))}),
    "sorted ages": lambda rng: pd.DataFrame({"age": np.sort(rng.integers(18, 100, 600))}),
    "999 among its like": lambda rng: pd.DataFrame(
        np.minimum(rng.integers(400, 1020, (600, 2)), 999)
    ),
}


@each_seed
@pytest.mark.parametrize("kind", HONEST)
def test_honest_data_loses_nothing(kind, seed):
    rng = np.random.default_rng(seed)
    x = HONEST[kind](rng)
    total = x.iloc[:, :3].sum(axis=1) + rng.normal(0, 0.1, len(x))
    data = open_dataset(
        x.assign(label=total > total.mean(), domain=rng.choice(list("abc"), len(x)))
    )
    np.testing.assert_array_equal(data.x, x.to_numpy(np.float32))
    assert data.group is None
