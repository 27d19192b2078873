import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn import metrics

import casn
from casn.inference.evaluation import evaluate
from casn.inference.truth import Truth
from casn.metrics import METRICS


def judged(logits, y, domains=None, unseen=(), **scoring):
    scoring = {"positive": (), "subgroup_column": None, "val_domains": ()} | scoring
    return evaluate(
        np.array(logits, np.float32),
        np.zeros(len(logits[0])),
        pd.RangeIndex(len(y), name="row"),
        Truth(
            rows=np.arange(len(y)),
            y=np.array(y),
            unseen=list(unseen),
            negative=[],
            domains=domains,
            subgroups=None,
        ),
        SimpleNamespace(
            label_type="str",
            classes=tuple("xyz"[: len(logits[0])]),
            train_domains=("a",),
            held_out=None,
            **scoring,
        ),
    )


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_scored_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=80)
    logits = (rng.normal(size=(80, 3)) + np.eye(3)[y]).astype(np.float32)
    domains = rng.choice(list("abcd"), 80)
    result, answers = judged(logits, y, domains, val_domains=("b",)), logits.argmax(1)
    expected = np.transpose(metrics.precision_recall_fscore_support(y, answers))
    np.testing.assert_allclose(result.classes[["precision", "recall", "f1", "examples"]], expected)
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    areas = metrics.roc_auc_score(y, chances, multi_class="ovr", average=None)
    np.testing.assert_allclose(result.classes["auroc"], areas)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(y, answers))
    assert result.domains["role"].tolist() == ["train", "validation", "new", "new"]
    assert result.not_trained_on["accuracy"] == (answers == y)[domains > "b"].mean()
    assert sorted(result.errors.index) == np.flatnonzero(answers != y).tolist()
    assert result.errors["probability"].is_monotonic_decreasing


def test_the_calibration_error_compares_probabilities_with_how_often_they_are_right():
    """In a, 95% is right 2 times in 4. In b, 65% is right 3 times in 4, and one has no answer."""
    logits = np.log([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4 + [[np.nan] * 2])
    result = judged(logits, [0, 0, 1, 1, 1, 1, 1, 0, 0], np.array(list("aaaabbbbb")))
    assert list(result.domains["calibration_error"]) == pytest.approx([0.45, 0.1])
    assert result.overall["calibration_error"] == pytest.approx(0.275)


def test_an_unseen_label_and_a_missing_answer_count_as_wrong():
    result = judged([[2, 0], [0, 2], [np.nan] * 2, [0, 3]], [0, 1, 0, 2], unseen=["w"])
    assert (result.overall["accuracy"], result.overall["balanced_accuracy"]) == (0.5, 0.5)
    assert result.confusion.to_dict("index") == {
        "x": {"x": 1, "y": 0, "(no answer)": 1},
        "y": {"x": 0, "y": 1, "(no answer)": 0},
        "w": {"x": 0, "y": 1, "(no answer)": 0},
    }
    assert result.errors.index.tolist() == [3, 2]
    notes = " ".join(result.notes)
    assert "never saw the label w: 1 example" in notes
    assert "no better than always answering the commonest" in notes


def test_what_is_undefined_is_missing_and_explained():
    result = judged([[2, 0], [0, 2]], [0, 0], subgroup_column="sex")
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["overall"]["auroc"] is plain["overall"]["worst_group"] is None
    assert plain["classes"]["y"]["recall"] is None
    assert sum("is missing" in note for note in result.notes) == 2


@pytest.mark.parametrize("row", ["erm", "majority", "logistic", "boosting"])
def test_a_raw_table_is_scored_by_its_positive_labels_and_subgroups(cli, ward, row):
    found = json.loads(cli("evaluate", ward.checkpoints[row], ward.file, "--json").out)
    risk = casn.load_model(ward.checkpoints[row]).probabilities(ward.file).iloc[:, 1].to_numpy()
    table = ward.table.assign(y=ward.table["outcome"] != "well", risk=risk)
    for name, part in [("overall", table), *table.groupby("site")]:
        y, answers = part["y"], part["risk"] > 0.5
        scores = (found | found["domains"])[name]
        assert {metric: scores[metric] for metric in METRICS} == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(y, answers),
                "log_loss": metrics.log_loss(y, part["risk"]),
                "balanced_accuracy": metrics.balanced_accuracy_score(y, answers),
                "f1": metrics.f1_score(y, answers),
                "worst_group": (y == answers).groupby([y, part["sex"]]).mean().min(),
                "auroc": metrics.roc_auc_score(y, part["risk"]),
            }
        )
    assert found["domain_roles"] == {"a": "train", "b": "train", "c": "new"}
    assert found["not_trained_on"] == found["domains"]["c"]


def test_a_domain_that_chose_the_model_is_not_new(small, run_here, table_file, tmp_path):
    run_here(small(algorithms=["logistic"], val_domains=["b"], space={}), tmp_path)
    result = casn.load_model(casn.best_config(tmp_path).checkpoint).evaluate(table_file)
    assert result.domains["role"].to_dict() == {"a": "train", "b": "validation", "c": "new"}
    assert result.not_trained_on["accuracy"] == result.domains.loc["c", "accuracy"]


def test_labels_that_could_hide_the_positive_ones_are_refused(ward):
    model, well = casn.load_model(ward.checkpoint), ward.table["outcome"] == "well"
    with pytest.raises(casn.InputError, match="sick"):
        model.evaluate(ward.table.assign(outcome=np.where(well, "well", "sick")))
    assert model.evaluate(ward.table[well]).classes["examples"].tolist() == [well.sum(), 0]


def test_a_dataframe_is_scored_as_its_file(ward, reviews):
    for one in (ward, reviews):
        model = casn.load_model(one.checkpoint)
        assert model.evaluate(pd.read_csv(one.file)).to_dict() == model.evaluate(one.file).to_dict()


def test_the_wrong_examples_are_written_as_text_and_replace_nothing(
    cli, swept, models, frame, tmp_path
):
    frame.assign(domain="=lab\x1b[2J").to_csv(tmp_path / "new.csv", index=False)
    words = swept["table"].best.checkpoint, tmp_path / "new.csv", "--errors", tmp_path / "wrong.csv"
    result, wrong = cli("evaluate", *words), pd.read_csv(tmp_path / "wrong.csv", index_col="row")
    missed = frame[models["table"].predict(frame)["label"] != frame["label"]]
    assert result.out.startswith(f"{len(missed)} of {len(frame)} examples are wrong")
    assert "\x1b" not in result.out
    assert sorted(wrong.index - 1) == missed.index.tolist()
    assert wrong.sort_index()["label"].tolist() == missed["label"].replace("=cat", "'=cat").tolist()
    assert wrong["domain"].str.startswith("'=lab").all()
    before, again = (tmp_path / "wrong.csv").read_bytes(), cli("evaluate", *words)
    assert (again.status, (tmp_path / "wrong.csv").read_bytes()) == (2, before)


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
def test_images_are_scored_by_their_folders(models, workshop, kind):
    answers = models[kind].predict(workshop / "images/c")["label"]
    accuracy = np.mean([f"/{label}/" in file for file, label in answers.items()])
    whole, alone = (models[kind].evaluate(workshop / at) for at in ("images", "images/c"))
    assert whole.domains["examples"].to_dict() == dict.fromkeys("abc", 26)
    assert whole.domains.loc["c", "accuracy"] == alone.overall["accuracy"] == accuracy
    assert alone.domains["role"].to_dict() == {"c": "new"}


def test_a_damaged_image_is_wrong_and_fails_the_command(cli, swept, workshop, tmp_path):
    folder = shutil.copytree(workshop / "images/c", tmp_path / "lab/test")
    (folder / "cat/00.png").write_bytes(b"broken")
    result = cli("evaluate", swept["frozen"].best.checkpoint, folder, "--json")
    found = json.loads(result.out)
    assert (result.status, found["domain_examples"]) == (1, {"lab": 26})
    assert found["confusion"]["cat"]["(no answer)"] == 1


def test_arrays_are_scored_with_their_labels(models, blobs, table_file):
    arrays, result = blobs(), models["array"].evaluate(table_file)
    right = models["array"].predict(arrays["x"])["label"] == arrays["y"]
    assert result.domains["accuracy"].to_dict() == right.groupby(arrays["domain"]).mean().to_dict()
    assert sorted(result.errors.index - 1) == right.index[~right].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="outcome"), "no column outcome"),
        (lambda t: t.assign(outcome=["?", *t["outcome"][1:]]), "index 0: '.'"),
        (lambda t: t.assign(outcome=[None, *t["outcome"][1:]]), "1 row with no label"),
        (lambda t: t[["age", "pulse", "pain", "smoker", "ward"]].to_numpy(), "no column outcome"),
    ],
)
def test_data_without_labels_is_refused(ward, change, message):
    with pytest.raises(casn.InputError, match=message):
        casn.load_model(ward.checkpoint).evaluate(change(ward.table))


def test_labels_that_are_all_strange_are_refused(models, frame, workshop):
    with pytest.raises(casn.InputError, match="knows none of them"):
        models["table"].evaluate(frame.assign(label=1))
    with pytest.raises(casn.InputError, match="class/file"):
        models["frozen"].evaluate(workshop / "images/c/cat")


def test_names_are_no_markup_in_the_printed_tables(cli, swept, frame, tmp_path):
    frame = frame.assign(domain="north|south")
    frame.loc[0, "label"] = "<b>x|y"
    frame.to_csv(tmp_path / "new.csv", index=False)
    printed = cli("evaluate", swept["table"].best.checkpoint, tmp_path / "new.csv").out
    rendered = MarkdownIt().enable("table").render(printed)
    assert rendered.count("<td>north|south</td>") == 1
    assert rendered.count("<td>&lt;b&gt;x|y</td>") == 2  # Among the classes, and in the matrix.
    assert "<b>" not in rendered
