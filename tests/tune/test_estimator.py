import doctest
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import casn

SPEC = {
    "algorithms": ["casn-mmd", "majority"],
    "seeds": [0],
    "test_domains": ["c"],
    "search": {"trials": 1},
    "train": {"steps": 21, "eval_every": 1},
    "space": {"lr": 0.02},
    "tracking": {"log_models": False},
}


@pytest.fixture
def here(without_ray, brief_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_ray():
        yield


def test_it_sweeps_refits_and_leaves_a_folder_for_the_commands(here, blobs, cli):
    data = blobs()
    table = pd.DataFrame(data["x"]).add_prefix("x").assign(site=data["domain"])
    table["kind"] = np.array(["ash", "elm", "oak"])[data["y"]]
    x, y, groups = table.drop(columns="kind"), table["kind"], table["site"]
    search = casn.DomainSearchCV(metric="log_loss", out="mine", spec=SPEC).fit(x, y, groups=groups)
    assert (search.best_algorithm_, search.best_params_["lr"]) == ("casn-mmd", 0.02)
    assert search.results_.table().attrs["metric"] == "log_loss"
    new = x.drop(columns="site")
    assert search.score(new, y) > 0.8
    chances, file = search.predict_proba(new), search.final_model_.checkpoint
    np.testing.assert_allclose(casn.load_model(file).probabilities(new), chances)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(new), chances)
    again = clone(search.best_estimator_).fit(x, y, groups)
    np.testing.assert_allclose(again.predict_proba(new), chances, atol=1e-4)

    table.to_csv("table.csv", index=False)
    for command in (("status", "mine"), ("best", "mine"), ("evaluate", file, "table.csv")):
        assert cli(*command).status == 0
    assert search.fit(x, y, groups).final_model_.checkpoint == file
    search.set_params(spec=SPEC | {"seeds": [0, 1]}).fit(x, y, groups)
    assert len(search.results_.trials) == 4
    assert set(file.parent.glob("*.safetensors")) == {file, search.final_model_.checkpoint}


@pytest.mark.slow
def test_the_example_in_its_docstring_makes_a_new_folder(here):
    text = casn.DomainSearchCV.__doc__
    example = doctest.DocTestParser().get_doctest(text, {"casn": casn}, "", "", 0)
    assert doctest.DocTestRunner(verbose=False).run(example) == (0, 5)
    assert len([*Path("runs").glob("*/sweep.json")]) == 1


@pytest.mark.parametrize(
    ("spec", "groups", "named"),
    [({}, None, "groups"), ({"dataset": "x"}, "ab", "dataset"), ({"seed": 1}, "ab", "seeds")],
)
def test_wrong_input_is_named_and_leaves_no_folder(here, spec, groups, named):
    with pytest.raises(casn.InputError, match=named):
        casn.DomainSearchCV(spec=spec).fit(np.eye(20), [0, 1] * 10, groups and [*groups] * 10)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_notebook_shows_progress_a_verdict_and_predictions(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(Path(__file__).parents[2] / "examples/dataframe.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    (folder,) = tmp_path.glob("runs/*")
    results = casn.load_results(folder)
    assert results.complete
    assert f"{len(results.trials)} of {len(results.trials)}" in shown
    assert results.verdicts()["verdict"][0] in shown
    assert "p_failure" in str(notebook.cells[-1].outputs)
