import pickle

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import casn
from casn.algorithms.tfidf import Tfidf
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.folds import Fold
from casn.training import TrainerConfig, fit
from tune.search.space import resolve_rows
from tune.spec.resolve import resolve

MOODS = {"good": ["fine", "not bad"], "bad": ["poor", "not fine"], "flat": ["so so", "naïve"]}
NEW = ["Not fine, not FINE", "poor c only", "", "unheard of", "naïve 東京"]
FOLD = Fold(train=("a", "b"), test=("c",))


def reviews(classes=2):
    rng, fillers = np.random.default_rng(0), [f"word{n}" for n in range(40)]
    rows = [
        (site, mood, " ".join([rng.choice(MOODS[mood]), *rng.choice(fillers, 6), f"at_{site}"]))
        for site in "abc"
        for mood in [*MOODS][:classes] * 20
    ]
    return pd.DataFrame(rows, columns=["domain", "label", "review"])


def fitted(frame):
    data = open_dataset(frame, DataOptions(text_column="review", copies="apart"))
    hparams = {"tfidf_c": 3.0, "balance": "examples"}
    config = TrainerConfig(algorithm=Tfidf, hparams=hparams, seed=0, steps=1, eval_every=1)
    rows = np.concatenate(list(data.splits(FOLD.train, FOLD.test, 0).train.values()))
    return fit(data, FOLD, config), frame.iloc[rows]


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_scikit_learn_s_pipeline_on_the_training_rows_alone(classes, tmp_path):
    frame = reviews(classes)
    model, trained = fitted(frame)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=3))
    texts = [*frame["review"], *NEW]
    expected = pipeline.fit(trained["review"], trained["label"]).predict_proba(texts)
    (tmp_path / "model").write_bytes(model.checkpoint().to_bytes())
    for copy in (casn.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.probabilities(texts), expected, atol=1e-5)
    np.testing.assert_allclose(model(model.preprocess(texts)).softmax(1), expected, atol=1e-5)
    np.testing.assert_allclose(model.probabilities([""]), expected[[-3]], atol=1e-5)


def test_texts_without_words_give_the_classes_shares():
    model, trained = fitted(reviews().assign(review="?"))
    shares = trained["label"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(model.probabilities(["fine"]), [shares], atol=1e-3)


def test_past_the_limit_the_commonest_terms_stay(monkeypatch):
    monkeypatch.setattr("casn.algorithms.tfidf.MOST_WEIGHTS", 2 * 12)
    model, _ = fitted(reviews())
    assert model.checkpoint().tensors["members.0.weight"].shape == (12, 2)
    assert list(model.predict(["poor", "not bad"])["label"]) == ["bad", "good"]


def test_it_is_a_default_row_for_texts_alone_and_comes_once(table_file):
    settings = {"dataset": reviews(), "model": {"backbone": ["hf:one", "hf:two"]}}
    rows = resolve_rows(resolve(casn.load_spec(settings), open_dataset(reviews())))
    assert [name for name in rows if "@" not in name] == ["tfidf"]
    table = {"dataset": table_file}
    assert "tfidf" not in resolve_rows(casn.load_spec(table))
    with pytest.raises(casn.InputError, match=r"tfidf.*text_column"):
        resolve(casn.load_spec(table, {"algorithms": "tfidf"}), open_dataset(str(table_file)))


def test_it_is_swept_refitted_and_served_without_a_backbone(run_here, cli, tmp_path):
    frame, out, file = reviews(), tmp_path / "run", tmp_path / "final.safetensors"
    spec = {"dataset": frame, "algorithms": ["tfidf"], "seeds": [0], "test_domains": ["c"]}
    spec |= {"model": {"backbone": "hf:absent"}, "tracking": {"log_models": False}}
    assert {trial.status for trial in run_here(spec, out)} == {"finished"}
    assert casn.refit(out, file).algorithm == "tfidf"
    labels = casn.load_model(file).predict(frame)["label"]
    assert (labels == frame["label"]).mean() > 0.9
    assert cli("export", file, "--to", "mlflow", "--output", tmp_path / "served").status == 0
    served = mlflow.pyfunc.load_model(tmp_path / "served")
    assert list(served.predict(frame[["review"]])["label"]) == list(labels)
    refusal = cli("export", file, "--to", "onnx", "--output", tmp_path / "model.onnx")
    assert (refusal.status, "--to mlflow" in refusal.err) == (2, True)
