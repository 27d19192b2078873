"""The final model beside scikit-learn's classifiers, on domains that neither has seen.

    python benchmarks/final_model.py FOLDER [NAME]… [--most-rows N] [--set KEY=VALUE]…

FOLDER holds the UCI data sets that `SOURCES` names, each as one table with those columns.
study/prepare.py makes that of gas. Each domain in turn is held out of the whole procedure: a sweep
on the other domains, in this process, and then `refit`. The sweep has one seed, one trial a cell
and one variant of CaSN, unless --set says otherwise. scikit-learn's classifiers have their
defaults, and get the same rows: numbers filled and standardised, categories one-hot, and texts as
TF-IDF. Each figure is a mean over the held-out domains.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import casn
from tune.execution.local import LocalExecutor
from tune.spec.yaml_file import parse_assignments
from tune.sweep import prepare


class Source(NamedTuple):
    file: str
    label: str
    domain: str
    metric: str


SOURCES = {
    "heart": Source("heart.csv", "disease", "hospital", "auroc"),
    "gas": Source("gas.csv", "gas", "batch", "accuracy"),
    "diabetes": Source("diabetes-130.csv.gz", "readmitted", "admission_source_id", "auroc"),
    "sentences": Source("sentences.csv", "label", "site", "accuracy"),
}
RIVALS = {
    "logistic regression": LogisticRegression,
    "random forest": RandomForestClassifier,
    "gradient boosting": HistGradientBoostingClassifier,
}
BUDGET = {"seeds": [0], "search": {"trials": 1}, "exogeneity": ["base"]}
CODES = ("admission_type_id", "discharge_disposition_id", "diag_1", "diag_2", "diag_3")
PATIENT = "patient_nbr"


def read(name: str, folder: Path, most_rows: int | None) -> pd.DataFrame:
    """With the columns `label` and `domain`."""
    source = SOURCES[name]
    table = pd.read_csv(
        folder / source.file, keep_default_na=False, na_values=["", "?"], low_memory=False
    )
    table = table.rename(columns={source.label: "label", source.domain: "domain"})
    if name == "diabetes":
        table = table[table.groupby("domain").label.transform("size") >= 1000]
        table = table.assign(
            label=(table.label != "NO").astype(int),
            **{code: "code " + table[code].astype(str) for code in CODES},
        )
    if name == "diabetes" and most_rows:
        table = table.sample(frac=1, random_state=0).groupby("domain").head(most_rows).sort_index()
    return table.drop(columns=["id", "encounter_id"], errors="ignore")


def scores(metric: str, y: pd.Series, labels: Any, chances: np.ndarray) -> dict[str, float]:
    auroc = metric == "auroc"
    score = metrics.roc_auc_score(y, chances[:, 1]) if auroc else metrics.accuracy_score(y, labels)
    return {"score": 100 * score, "log loss": metrics.log_loss(y, chances)}


def ours(train: pd.DataFrame, test: pd.DataFrame, metric: str, changes: dict) -> dict[str, Any]:
    data = {"group_column": PATIENT} if PATIENT in train else {}
    spec = {"dataset": train, "data": data, "metric": metric, "keep": "none", **BUDGET}
    with tempfile.TemporaryDirectory() as folder:
        sweep = prepare(casn.load_spec(spec, changes), Path(folder, "sweep"), (), None, None)
        sweep.run_on(LocalExecutor(torch.device("cpu")), lambda *_: [])
        unlogged = {"tracking.log_models": False}
        final = casn.refit(sweep.folder, Path(folder, "model"), overrides=unlogged)
        model = casn.load_model(final.checkpoint, allow_outliers=True)
    answers = model.predict(test.drop(columns=["label", "domain"]), probabilities=True)
    chances = answers.filter(regex="^p:").to_numpy()
    return scores(metric, test.label, answers.label, chances) | {"row": final.algorithm}


def theirs(kind: type, train: pd.DataFrame, test: pd.DataFrame, metric: str) -> dict[str, float]:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=100)
    columns = [
        (numbers, make_column_selector(dtype_include="number")),
        (categories, make_column_selector(dtype_exclude="number")),
    ]
    columns = [(TfidfVectorizer(), "text")] if "text" in train else columns
    model = make_pipeline(
        make_column_transformer(*columns, sparse_threshold=0), kind(random_state=0)
    )
    model.fit(train.drop(columns=["label", "domain", PATIENT], errors="ignore"), train.label)
    return scores(metric, test.label, model.predict(test), model.predict_proba(test))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SOURCES)}")
    parser.add_argument("--most-rows", type=int, help="to draw from each domain of diabetes")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options, lines = parser.parse_args(), []
    if unknown := set(options.names) - set(SOURCES):
        parser.error(f"there is no data set {', '.join(unknown)}")
    for name in options.names or SOURCES:
        table, metric = read(name, options.folder, options.most_rows), SOURCES[name].metric
        for domain, test in table.groupby("domain"):
            train = table[table.domain != domain]
            if PATIENT in table:
                train = train[~train[PATIENT].isin(test[PATIENT])]
            found = {"ours": ours(train, test, metric, parse_assignments(options.set))}
            found |= {rival: theirs(kind, train, test, metric) for rival, kind in RIVALS.items()}
            print(name, domain, found, file=sys.stderr)
            lines += [{"data": name, "model": model, **its} for model, its in found.items()]
    for figure, digits in ("score", 1), ("log loss", 3):
        means = pd.DataFrame(lines).pivot_table(figure, "data", "model", sort=False)
        means.loc["mean"] = means.mean()
        print(f"\n{figure}\n{means.round(digits)}")


if __name__ == "__main__":
    main()
