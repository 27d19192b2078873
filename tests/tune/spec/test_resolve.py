"""The defaults that come from the data, and that a stored sweep keeps them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import casn
from tune.search.plan import open_data
from tune.spec.resolve import resolve

ROWS = np.arange(180)
QUICK = {"algorithms": ["logistic"], "space": {}, "search__trials": 1}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "record": ROWS,
            "patient": ROWS // 3,
            "size": rng.normal(size=180),
            "score": np.where(ROWS % 9, rng.integers(20, size=180), -999),
            "ward": pd.Categorical(rng.integers(3, size=180)),
            "note": rng.choice(np.array(["a", "b", "c", 2, "?"], object), 180),
            "label": rng.integers(2, size=180),
            "domain": np.repeat(list("abc"), 60),
        }
    )


def stored(folder):
    return json.loads((folder / "sweep.json").read_text())["spec"]


def test_years_train_on_earlier_ones_unless_the_spec_says_otherwise(
    small, run_here, cli, frame, tmp_path
):
    years = small(dataset=frame.assign(domain=2008 + ROWS // 60), test_domains="all", **QUICK)
    ran = run_here(years, tmp_path / "past")
    assert {one.test_domains: one.train_domains for one in ran} == {
        ("2009",): ("2008",),
        ("2010",): ("2008", "2009"),
    }
    assert "earlier" in cli("report", tmp_path / "past").out
    assert len(run_here(casn.load_spec(years, {"train_on": "others"}), tmp_path / "all")) == 3
    with pytest.raises(casn.InputError, match="train_on"):
        run_here(casn.load_spec(years, {"test_domains": ["2008"]}), tmp_path / "first")


def test_dates_whose_order_is_in_doubt_are_refused(small, frame):
    spec = small(dataset=frame.assign(domain=np.repeat(["01/02/2024", "02/01/2024"], 90)))
    with pytest.raises(casn.InputError, match="01/02/2024"):
        resolve(spec, open_data(spec))


def test_texts_get_a_backbone(small, frame):
    texts = frame[["label", "domain"]].assign(review=[f"my review number {row}" for row in ROWS])
    spec = resolve(spec := small(dataset=texts), open_data(spec))
    assert (spec.data.text_column, spec.model.frozen) == ("review", True)
    assert "MiniLM" in spec.model.backbone


def test_a_dataframe_is_saved_so_that_the_sweep_resumes_and_moves(small, run_here, frame, tmp_path):
    folder, spec = tmp_path / "sweep", small(dataset=frame.set_index("patient"), **QUICK)
    run_here(spec, folder)
    saved = (folder / "dataframe.parquet").read_bytes()
    with pytest.raises(casn.InputError, match="fingerprint"):
        run_here(casn.load_spec(spec, {"dataset": frame.assign(size=ROWS % 7)}), folder)
    assert (folder / "dataframe.parquet").read_bytes() == saved
    assert len(run_here(casn.load_spec(spec, {"seeds": [0, 1]}), folder)) == 1
    from_file = small(dataset=stored(folder)["dataset"], seeds=[0, 1, 2], **QUICK)
    assert len(run_here(from_file, folder)) == 1
    moved = shutil.move(folder, tmp_path / "moved")
    final = casn.refit(moved, tmp_path / "m", overrides={"tracking.log_models": False})
    assert casn.load_model(final.checkpoint).columns == ("size", "score", "ward", "note")


def test_a_stored_sweep_keeps_its_roles_when_the_data_would_get_others(
    small, run_here, cli, frame, tmp_path
):
    frame.to_csv(tmp_path / "t.csv", index=False)
    spec = small(dataset=tmp_path / "t.csv", data={"missing": ["n.d."]}, **QUICK)
    run_here(spec, folder := tmp_path / "sweep")
    data = stored(folder)["data"]
    assert (data["group_column"], data["ignore_columns"]) == ("patient", ["record"])
    assert data["missing"] == ["n.d.", "-999", "?"]
    assert len(run_here(casn.load_spec(spec, {"seeds": [0, 1]}), folder)) == 1
    assert stored(folder)["data"] == data

    frame.assign(record=frame["size"], size=ROWS).to_csv(tmp_path / "t.csv", index=False)
    casn.refit(folder, tmp_path / "refit", overrides={"tracking.log_models": False})
    cli("best", folder, "--spec", tmp_path / "best.yaml")
    cli("train", tmp_path / "best.yaml", "--checkpoint", tmp_path / "best")
    for name in ("refit", "best"):
        assert casn.load_model(tmp_path / name).columns == ("size", "score", "ward", "note")


def test_a_sweep_of_an_earlier_release_is_read_as_it_was(small, run_here, cli, frame, tmp_path):
    frame = pd.concat([frame, frame[:20]]).assign(note=np.resize(["a", "A", "b"], 200))
    frame.to_csv(tmp_path / "t.csv", index=False)
    spec = small(dataset=tmp_path / "t.csv", **QUICK)
    literal = casn.load_spec(spec, {"data": {"infer": False, "copies": "apart"}})
    run_here(literal, folder := tmp_path / "sweep")
    manifest = json.loads((folder / "sweep.json").read_text())
    manifest["spec"]["data"] = {"missing": [], "group_column": None}
    (folder / "sweep.json").write_text(json.dumps(manifest | {"format": 2, "backbone": None}))
    assert len(run_here(casn.load_spec(spec, {"seeds": [0, 1]}), folder)) == 1
    final = casn.refit(folder, tmp_path / "m", overrides={"tracking.log_models": False})
    assert casn.load_model(final.checkpoint).columns == tuple(frame.columns[:-2])
