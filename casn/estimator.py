"""A scikit-learn classifier, which is one run in the calling process."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from casn.algorithms.hyperparameters import Regime, Value
from casn.algorithms.learner import Learner
from casn.algorithms.registry import ALGORITHMS, name_of
from casn.data.dataset import Dataset, FeatureTable, TextTable
from casn.data.images.feature_cache import describe_backbone, features_of
from casn.data.open import make_dataset
from casn.data.options import KEYS, DataOptions
from casn.data.problems import counted, listed
from casn.data.tables.memory import name_of_column
from casn.data.tables.table import as_text
from casn.errors import InputError, suggest
from casn.folds import Fold
from casn.inference.model import Model
from casn.metrics import METRICS
from casn.models.network import Network
from casn.models.text import EXAMPLE, load_text_backbone
from casn.training.base import TrainerConfig
from casn.training.defaults import (
    EVALUATIONS,
    default_balance,
    default_domains_per_step,
    default_steps,
)
from casn.training.final import fit_final
from casn.training.process import isolated
from casn.training.run import CPU

CHOICES = {"copies": ("together", "apart"), "splits": ("random", "given"), "decimal": (".", ",")}


class TableClassifier(ClassifierMixin, BaseEstimator):
    """What our estimators take: raw columns or an array, with labels and domains."""

    __metadata_request__fit: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        """By scikit-learn's own test, `lambda_` would be a sign of it."""
        return hasattr(self, "classes_")

    def _checked(self, X: Any, y: Any) -> tuple[pd.DataFrame, pd.Series, dict[str, Any]]:
        """With the keys of `data` that suit them."""
        table, name = _as_table(X), name_of_column(y)
        validate_data(self, table, y, skip_check_array=True)
        # Given pandas' own integers or booleans, scikit-learn would make floats of them.
        check_classification_targets(y := column_or_1d(np.asarray(y), warn=True))
        if len(np.unique(y)) < 2:
            raise InputError("y has only one class. Give examples of at least two.")
        # Once a gap has a spelling, the model can fill one even if training had none.
        reading = {"missing": ["NaN"], "infer": isinstance(table, pd.DataFrame)}
        return pd.DataFrame(table), pd.Series(y, name=name), reading


class CaSNClassifier(TableClassifier):
    """A scikit-learn classifier that trains in this process, without Ray or files.

    A fifth of each domain picks the step and calibrates the probabilities. See docs/estimators.md.

    Args:
        algorithm: `"casn"`, another row such as `"erm"`, or your own `Algorithm` class.
        exogeneity: The variant of `"casn"`: `"base"`, `"irm"` or `"mmd"`.
        delta: CaSN's δ, in place of its default.
        lambda_: CaSN's λ, in place of its default.
        hparams: Other hyperparameters by name, such as `{"lr": 0.001}`.
        metric: The score that picks the step and the rule for choosing a class.
        members: How many models to train on different validation rows, and average.
        steps: The most training steps. By default as in a sweep.
        patience: The evaluations without a gain, of 20 in all, that end the run. Or `"auto"` as
            in a sweep, or `None`.
        data: Keys of a spec's `data` section, such as `{"ignore_columns": ["note"]}`.
        backbone: The encoder for texts.
        random_state: The seed, a `RandomState` to draw it from, or `None` for a new one.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = casn.CaSNClassifier(steps=101).fit(X, y)
        >>> model.predict(X[:3]).tolist()
        [0, 0, 0]
    """

    model_: Model
    """The trained `Model`."""
    classes_: np.ndarray
    """The classes, in the order of the columns of `predict_proba`."""
    notes_: tuple[str, ...]
    """What was mended or left out in reading `X`."""

    def __init__(
        self,
        *,
        algorithm: str | type[Learner] = "casn",
        exogeneity: str = "base",
        delta: float | None = None,
        lambda_: float | None = None,
        hparams: Mapping[str, Value] | None = None,
        metric: str = "accuracy",
        members: int = 1,
        steps: int | None = None,
        patience: int | Literal["auto"] | None = "auto",
        data: Mapping[str, Any] | None = None,
        backbone: str = EXAMPLE,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.algorithm, self.exogeneity, self.metric = algorithm, exogeneity, metric
        self.delta, self.lambda_, self.hparams = delta, lambda_, hparams
        self.members, self.steps, self.patience = members, steps, patience
        self.data, self.backbone, self.random_state = data, backbone, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on a DataFrame or an array. `groups` has each row's domain, if any."""
        learner, metric = self._learner(), METRICS[_known("metric", self.metric, METRICS)]
        for name, *others in ("members",), ("steps", None), ("patience", "auto", None):
            count = getattr(self, name)
            if not (int(count) >= 1 if isinstance(count, Integral) else count in others):
                wanted = " or ".join(["a whole number from 1", *map(repr, others)])
                raise InputError(f"{name} must be {wanted}, not {count!r}.")
        for name in ("hparams", "data"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise InputError(f"{name} must be a dict, not {getattr(self, name)!r}.")
        frame, y, reading = self._checked(X, y)
        data = make_dataset(frame, y, groups, _data_options(reading | {**(self.data or {})}))
        if len(data.domains) < learner.min_domains:
            raise InputError(
                f"{name_of(learner)} needs {learner.min_domains} domains, and has "
                f"{len(data.domains)}. Give `groups` to fit. In cross-validation, that takes "
                'metadata routing, or `params={"groups": …}`.'
            )
        steps = int(self.steps or default_steps(data))
        hparams = self._hparams(learner, steps, default_balance(self.metric, data))
        with isolated(CPU):
            data, network = self._features(data, learner)
            config = TrainerConfig(
                algorithm=learner,
                hparams=hparams,
                seed=_seed(self.random_state),
                steps=steps,
                eval_every=max(1, (steps - 1) // EVALUATIONS),
                network=network,
                domains_per_step=default_domains_per_step(data),
                metric=metric,
                patience=self.patience,
            )
            model, _ = fit_final(data, Fold(data.domains), config, members=self.members)
        return self._adopt(model, frame, y, data.notes)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's class, by the rule that suits `metric`."""
        labels = self._answers(X)["label"]
        return self._labels[pd.Index(self.model_.classes).get_indexer(pd.Index(labels))]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probabilities, in the shape `(rows, classes)`."""
        chances = self._answers(X)[[f"p:{name}" for name in self.model_.header.classes]]
        return chances.to_numpy()[:, self._labels.argsort()]

    def _learner(self) -> type[Learner]:
        if isinstance(self.algorithm, type) and issubclass(self.algorithm, Learner):
            return self.algorithm
        variant = _known("exogeneity", self.exogeneity, ("base", "irm", "mmd"))
        rows = {"casn": ALGORITHMS[f"casn-{variant}"], **ALGORITHMS}
        return rows[_known("algorithm", self.algorithm, rows)]

    def _hparams(self, learner: type[Learner], steps: int, balance: str | None) -> dict[str, Value]:
        declared = {h.name: h for h in learner._all_hyperparameters(Regime.FEATURES)}
        hparams = {name: h.for_steps(steps).default for name, h in declared.items()}
        given = {"balance": balance, **(self.hparams or {})}
        for name, value in (*given.items(), ("delta", self.delta), ("lambda", self.lambda_)):
            if value is not None:
                _known(f"hyperparameter of {name_of(learner)}", name, declared)
                try:
                    hparams[name] = declared[name].parse(value)
                except ValueError as error:
                    raise InputError(f"{name} {error}.") from None
        return hparams

    def _features(self, data: Dataset, learner: type[Learner]) -> tuple[Dataset, Network]:
        if not isinstance(data, FeatureTable | TextTable):
            raise InputError("X has images, which need a backbone. Use DomainSearchCV.")
        if isinstance(data, TextTable) and not learner.takes_terms:
            encoder = load_text_backbone(self.backbone)
            network = Network(describe_backbone(self.backbone, encoder), frozen=encoder)
            return features_of(data, encoder, "fp32"), network
        if isinstance(data, FeatureTable) and learner.takes_terms:
            raise InputError(
                'tfidf needs texts. Name them, as in `data={"text_column": "review"}`.'
            )
        return data, Network()

    def _adopt(
        self, model: Model, frame: pd.DataFrame, y: pd.Series, notes: tuple[str, ...]
    ) -> Self:
        """Become fitted, with a model that was trained on these."""
        validate_data(self, frame, y, skip_check_array=True)
        model.allow_outliers, values = True, np.unique(y)
        places = {as_text(value): place for place, value in enumerate(values)}
        # The labels as `y` has them, unless `positive` has made new ones.
        own = places.keys() >= set(names := model.header.classes)
        self._labels = values[[places[name] for name in names]] if own else np.array(model.classes)
        self.model_, self.classes_, self.notes_ = model, np.sort(self._labels), notes
        self._columns = frame.columns
        return self

    def _answers(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        table, model = _as_table(X), self.model_
        if not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
            if (width := table.shape[1]) != self.n_features_in_:
                raise InputError(
                    f"X has {width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            table = pd.DataFrame(table).set_axis(self._columns, axis=1)
        if model.columns and (limits := model.preprocessor.limits):
            far = limits(table := model.preprocess(table)).numpy()
            if far.any():
                names = np.unique(np.array(model.header.signature.feature_names)[far.any(0)])
                warnings.warn(
                    f"X has {counted(far.any(1).sum(), 'row')} with a value far outside those of "
                    f"training, in {listed(names.tolist())}. Check units and codes for gaps.",
                    stacklevel=3,
                )
        answers = model.predict(table, probabilities=True)
        if lacking := answers["probability"].isna().sum():
            raise InputError(f"The model has no answer for {counted(lacking, 'row')} of X.")
        return answers


def _as_table(X: Any) -> Any:
    """A DataFrame, or else an array of numbers."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X)
    return check_array(X, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan")


def _known(what: str, name: Any, names: Any) -> Any:
    if name not in list(names):
        raise InputError(f"{name!r} is no {what}. {suggest(str(name), names)}")
    return name


def _data_options(given: Mapping[str, Any]) -> DataOptions:
    """As in a spec, a list of names may be a single one, and a name may be a number."""
    options = {_known("key of data", key, KEYS): value for key, value in given.items()}
    for key, value in options.items():
        if "tuple[str" in str(KEYS[key].type) and value is not None:
            options[key] = [as_text(one) for one in np.atleast_1d(value)]
        elif key in CHOICES and value is not None:
            _known(f"value of {key}", value, CHOICES[key])
    return DataOptions.of(options)


def _seed(random_state: Any) -> int:
    """None does not draw from NumPy's global generator, which must stay as it is."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))
