"""A sweep and its final model as one scikit-learn estimator."""

import os
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from analysis.results import Results
from casn.algorithms.registry import ALGORITHMS
from casn.data.options import DataOptions
from casn.data.tables.memory import with_answers
from casn.errors import InputError
from casn.estimator import CaSNClassifier, TableClassifier
from casn.hashing import digest
from casn.inference.loading import load_model
from casn.inference.model import Model
from casn.models.names import names_function
from tune.refit import FinalModel, refit
from tune.spec.loader import is_set, load_spec
from tune.spec.plugins import user_function
from tune.sweep import Sweep, prepare


class DomainSearchCV(TableClassifier):
    """A scikit-learn classifier that runs a sweep, and then refits its best row on all domains.

    See docs/estimators.md.

    Args:
        metric: The score to select by, in place of the spec's.
        out: The sweep folder, by default a new one under `runs/`. Fitting again resumes it.
        spec: Any keys of a spec but `dataset`.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> spec = {"algorithms": ["logistic"], "seeds": [0], "search": {"trials": 1}}
        >>> search = casn.DomainSearchCV(spec=spec).fit(X, y, groups=["a", "b", "c"] * 50)
        >>> search.predict(X[:3]).tolist()
        [0, 0, 0]
    """

    results_: Results
    """The sweep's `Results`."""
    best_algorithm_: str
    """The row that was refitted."""
    best_params_: dict[str, Any]
    """Its hyperparameters."""
    best_estimator_: CaSNClassifier
    """The final model, as a fitted `CaSNClassifier` with those settings."""
    final_model_: FinalModel
    """What `refit` says of it, such as its `checkpoint` and its `held_out` scores."""
    classes_: np.ndarray
    """The classes, in the order of the columns of `predict_proba`."""

    def __init__(
        self,
        *,
        metric: str | None = None,
        out: str | os.PathLike[str] | None = None,
        spec: Mapping[str, Any] | None = None,
    ) -> None:
        self.metric, self.out, self.spec = metric, out, spec

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Sweep and refit on a DataFrame or an array. `groups` has each row's domain."""
        if groups is None:
            raise InputError("A sweep holds out domains. Give each row's domain as `groups`.")
        if not isinstance(self.spec or {}, Mapping) or "dataset" in (self.spec or {}):
            raise InputError("`spec` must be a dict without `dataset`, as X is the data.")
        frame, y, reading = self._checked(X, y)
        table, named = with_answers(frame, y, groups, DataOptions())
        spec = load_spec({**(self.spec or {}), "dataset": table})
        keys = {f"data.{k}": one for k, one in reading.items() if not is_set(spec, f"data.{k}")}
        keys |= {f"data.{key}": name for key, name in named.changes(DataOptions()).items()}
        spec = load_spec(spec, keys | ({"metric": self.metric} if self.metric else {}))
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        sweep = prepare(spec, self.out or f"runs/{spec.name}-{stamp}", (), None, None)
        results = Results(sweep.run())
        # A sweep that has grown gets a new file, and the earlier model stays.
        trials = digest(sorted(results.trials[["key", "seconds"]].to_numpy().tolist()))
        final = refit(sweep.folder, sweep.folder / f"final-{trials[:8]}.safetensors")
        best = _untrained(sweep, final)._adopt(_loaded(sweep, final), frame, y, sweep.data.notes)
        self.results_, self.final_model_, self.best_estimator_ = results, final, best
        self.best_algorithm_, self.best_params_ = final.algorithm, final.hparams
        self.classes_ = best.classes_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's class, by the rule that suits the metric."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probabilities, in the shape `(rows, classes)`."""
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)


def _untrained(sweep: Sweep, final: FinalModel) -> CaSNClassifier:
    """With the final model's settings, so that a clone of it trains such a model."""
    spec, row = sweep.spec, sweep.rows[final.algorithm]
    backbone: dict[str, Any] = {"backbone": row.row.backbone_name} if row.row.backbone else {}
    return CaSNClassifier(
        algorithm=row.algorithm if row.algorithm in ALGORITHMS else row.code.algorithm,
        hparams={name: one for name, one in final.hparams.items() if name not in row.fixed},
        metric=spec.metric,
        members=len(final.members),
        steps=spec.train.steps,
        patience=spec.train.patience,
        data=spec.data.options.changes(DataOptions()),
        random_state=final.seed,
        **backbone,
    )


def _loaded(sweep: Sweep, final: FinalModel) -> Model:
    row = sweep.rows[final.algorithm]
    own: dict[str, Any] = {"algorithm": row.code.algorithm}
    with ExitStack() as imports:
        if (name := row.row.backbone_name) and names_function(name):
            own["backbone"] = imports.enter_context(user_function(name, [Path.cwd()])).function
        return load_model(final.checkpoint, **own)
