"""Sweeps of CaSN and its baselines for domain generalisation.

The names in `__all__` are the whole public interface. Each loads on first use, so reading
results never imports torch or Ray.
"""

import importlib
from typing import TYPE_CHECKING, Any

from casn._version import __version__ as __version__

if TYPE_CHECKING:
    from analysis.best import BestConfig as BestConfig
    from analysis.best import best_config as best_config
    from analysis.errors import ResultsError as ResultsError
    from analysis.results import Results as Results
    from analysis.results import load_results as load_results
    from casn import pns as pns
    from casn.algorithms.base import Algorithm as Algorithm
    from casn.algorithms.hyperparameters import Choice as Choice
    from casn.algorithms.hyperparameters import Hyperparameter as Hyperparameter
    from casn.algorithms.hyperparameters import Range as Range
    from casn.errors import InputError as InputError
    from casn.estimator import CaSNClassifier as CaSNClassifier
    from casn.inference.evaluation import EvaluationResult as EvaluationResult
    from casn.inference.loading import load_model as load_model
    from casn.inference.model import Model as Model
    from tune.estimator import DomainSearchCV as DomainSearchCV
    from tune.refit import FinalModel as FinalModel
    from tune.refit import refit as refit
    from tune.spec.loader import load_spec as load_spec
    from tune.spec.schema import Spec as Spec
    from tune.sweep import run_sweep as run_sweep

_HOMES = {
    "Algorithm": "casn.algorithms.base",
    "BestConfig": "analysis.best",
    "CaSNClassifier": "casn.estimator",
    "Choice": "casn.algorithms.hyperparameters",
    "DomainSearchCV": "tune.estimator",
    "EvaluationResult": "casn.inference.evaluation",
    "FinalModel": "tune.refit",
    "Hyperparameter": "casn.algorithms.hyperparameters",
    "InputError": "casn.errors",
    "Model": "casn.inference.model",
    "Range": "casn.algorithms.hyperparameters",
    "Results": "analysis.results",
    "ResultsError": "analysis.errors",
    "Spec": "tune.spec.schema",
    "best_config": "analysis.best",
    "load_model": "casn.inference.loading",
    "load_results": "analysis.results",
    "load_spec": "tune.spec.loader",
    "refit": "tune.refit",
    "run_sweep": "tune.sweep",
}


def _load(name: str) -> Any:
    if name == "pns":
        return importlib.import_module("casn.pns")
    if name not in _HOMES:
        raise AttributeError(f"module 'casn' has no attribute {name!r}")
    from casn._shadowing import check_visible

    package = _HOMES[name].partition(".")[0]
    check_visible(*(("tune", "analysis") if package == "tune" else (package,)))
    return getattr(importlib.import_module(_HOMES[name]), name)


if not TYPE_CHECKING:  # A type checker would take every misspelt name for Any.
    __getattr__ = _load
    __all__ = sorted([*_HOMES, "pns"])


def __dir__() -> list[str]:
    return [*_HOMES, "pns", "__version__"]
