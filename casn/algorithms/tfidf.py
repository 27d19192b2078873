"""The reference row `tfidf`, which reads the words of texts and needs no backbone."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from casn.algorithms.hyperparameters import HParams, Hyperparameter, Range
from casn.algorithms.learner import Task
from casn.algorithms.reference import Reference, regress, take_sizes

MOST_WEIGHTS = 2_000_000
"""Terms times classes. Beyond that, the terms of the fewest texts are left out."""


class Tfidf(Reference):
    """scikit-learn's TF-IDF with logistic regression. Its `classifier` has only the bias.

    Hyperparameters:
        tfidf_c: The inverse strength of the L2 penalty, scikit-learn's `C`.
    """

    takes_terms = True
    hyperparameters = (
        Hyperparameter(name="tfidf_c", default=10.0, search=Range(1, 100, log=True), above=0),
    )
    terms: Tensor
    """The hashes of the training texts' terms, in order."""
    idf: Tensor
    weight: Tensor
    """(terms, classes)."""

    def __init__(self, task: Task, hparams: HParams) -> None:
        super().__init__(replace(task, input_shape=(1,)), hparams)
        self.register_buffer("terms", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("idf", torch.zeros(1))
        self.register_buffer("weight", torch.zeros(1, task.classes))
        self.register_load_state_dict_pre_hook(take_sizes)

    def predict(self, x: Tensor) -> Tensor:
        """x: sparse counts (texts, TERMS)."""
        x = x.coalesce()
        text, term = x.indices()
        place = torch.searchsorted(self.terms, term).clamp(max=len(self.terms) - 1)
        values = torch.where(self.terms[place] == term, x.values() * self.idf[place], 0)
        length = values.new_zeros(len(x)).index_add(0, text, values.square()).sqrt()
        starts = torch.searchsorted(text, torch.arange(len(x), device=text.device))
        sums = nn.functional.embedding_bag(
            place, self.weight, starts, mode="sum", per_sample_weights=values
        )
        # A known term counts at least 1, so the limit acts only on a text without any.
        return sums / length.clamp(min=1)[:, None] + self.classifier.bias

    def _fit(self, x: Any, y: np.ndarray, weights: np.ndarray, seed: int) -> None:
        from scipy.sparse import csr_matrix
        from sklearn.feature_extraction.text import TfidfTransformer

        # Column 0 is always there, so that even texts without a word have one.
        terms, texts = np.unique(np.append(x.indices, 0), return_counts=True)
        kept = np.sort(np.argsort(-texts, kind="stable")[: MOST_WEIGHTS // self.n_classes])
        counts = csr_matrix((x.data, terms.searchsorted(x.indices), x.indptr), (len(y), len(terms)))
        scaler = TfidfTransformer()
        scaled = scaler.fit_transform(counts[:, kept].astype(float))
        slopes, bias = regress(scaled, y, weights, self.hparams["tfidf_c"])
        weight = np.zeros((len(kept), self.n_classes))
        weight[:, self.present] = slopes.T
        for name, values in {"terms": terms[kept], "idf": scaler.idf_, "weight": weight}.items():
            setattr(self, name, torch.from_numpy(values).to(self.get_buffer(name)))
        self._set(self.classifier.bias, bias)
