from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

import casn
from casn.data.dataset import FeatureTable
from casn.data.tables.encoding import encode_table, fit_encoders
from casn.errors import InputError

NAN = np.nan


def table(x, **categories):
    x = np.array(x, np.float32)
    zeros = np.zeros(len(x), np.int64)
    columns = tuple((name, 1) for name in "fgh"[: x.shape[1]])
    return FeatureTable(
        name="t", domains=("a",), classes=("y",), y=zeros, domain=zeros, x=x, columns=columns,
        categories=categories,
    )  # fmt: skip


def encoded_for(data, rows):
    encoded = encode_table(data, fit_encoders(data, rows))
    return data if encoded is data else replace(encoded, x=encoded.x[:])


def test_medians_flags_and_categories_are_those_of_the_training_rows():
    training = [[1, 2, NAN], [2, 2, NAN], [9, 2, NAN], [NAN, 1, NAN], [30, NAN, NAN]]
    data = table([*training, [NAN, 0, 5], [99, 0, 6], [99, 0, 7]], g=("new", "rare", "usual"))
    encoded = encoded_for(data, np.arange(5))
    assert encoded.x[:7].tolist() == [
        [1, 0, 1, 0],
        [2, 0, 1, 0],
        [9, 0, 1, 0],
        [5.5, 1, 0, 0],
        [30, 0, 0, 1],
        [5.5, 1, 0, 0],
        [99, 0, 0, 0],
    ]


def test_whole_numbers_pass_as_they_are():
    data = table([[1, 2], [3, 4]])
    assert encoded_for(data, np.arange(1)) is data
    encoded = encoded_for(table([[1], [4], [NAN]]), np.arange(2))
    assert encoded.x.tolist() == [[1], [4], [2.5]]


def test_a_column_has_at_most_its_hundred_most_frequent_categories():
    codes = np.r_[np.arange(150).repeat(3), 149]
    data = table(codes[:, None], f=tuple(f"c{i:03}" for i in range(150)))
    encoded = encoded_for(data, np.arange(len(codes)))
    assert encoded.x.sum(0).tolist() == [3] * 99 + [4]


def test_training_rows_without_any_value_are_refused():
    with pytest.raises(InputError, match="nothing to learn from"):
        encoded_for(table([[NAN], [1]]), np.arange(1))


def scrambled(frame, seed):
    """With other values, categories and gaps in the domain c."""
    rng, frame = np.random.default_rng(seed), frame.astype(object)
    pools = {
        "age": [None, 0.5, 1e6, -3],
        "pain": [None, "dull", "Aching", "burning", "zero", "SHARP"],
        "vessels": [None, 7, 100],
        "extra": [None, *[["x", "y"], [1.5, 2]][seed % 2]],
    }
    for name, pool in pools.items():
        picks = rng.choice(len(pool), 20, p=rng.dirichlet(np.ones(len(pool))))
        frame.loc[frame.domain == "c", name] = [pool[pick] for pick in picks]
    return frame


@pytest.mark.parametrize("plain", [False, True], ids=["raw", "numbers alone"])
def test_the_held_out_domain_changes_no_weight(patients, saved, small, run_here, tmp_path, plain):
    def weights(frame, name):
        ignored = {"ignore_columns": ["pain", "vessels"]} if plain else {}
        spec = small(
            dataset=saved(frame, f"{name}.csv"), data=ignored, algorithms=["casn"], search__trials=1
        )
        run_here(spec, tmp_path / name)
        return safetensors.torch.load_file(casn.best_config(tmp_path / name).checkpoint)

    expected = weights(patients, "first")
    for seed in range(3):
        found = weights(scrambled(patients, seed), f"changed{seed}")
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    moved = weights(patients.assign(age=patients.age + (patients.domain == "a")), "moved")
    assert not torch.equal(*(one["preprocessor.scaler.mean"] for one in (moved, expected)))
