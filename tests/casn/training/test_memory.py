import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from torch.testing import assert_close

from casn import metrics
from casn.data.dataset import FeatureTable
from casn.data.tables import encoding
from casn.training import evaluation


def peak_of(work):
    """Of NumPy's and Python's memory."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("row", ["erm", "casn-base"])
def test_too_many_logits_are_scored_in_pieces_to_the_same_figures(
    make_trainer, table, monkeypatch, row
):
    data = table(classes=5)
    *_, whole = make_trainer(row, data).train()
    monkeypatch.setattr(evaluation, "MOST_LOGITS", 120)
    monkeypatch.setattr(metrics, "PIECE_SIZE", 35)
    *_, pieces = make_trainer(row, data).train()
    for split, domains in whole.scores.items():
        for domain, scores in domains.items():
            assert pieces.scores[split][domain] == pytest.approx(scores, abs=1e-6)
    kept = pieces.logits["test"]["c"]
    assert 0 < kept.numel() <= 120
    among = np.isin(whole.rows["test"]["c"], pieces.rows["test"]["c"])
    assert_close(kept, whole.logits["test"]["c"][among])


def test_the_majority_is_scored_without_rows_times_classes(monkeypatch):
    monkeypatch.setattr(metrics, "PIECE_SIZE", 2**14)
    labels, found = np.arange(4000) % 500, {}
    assert peak_of(lambda: found.update(metrics.score_majority(labels, None, False))) < 4000 * 500
    assert found["accuracy"] == 1 / 500
    assert found["auroc"] == 0.5
    assert found["log_loss"] == pytest.approx(np.log(500))


@pytest.mark.parametrize("row", ["erm", "casn-base"])
def test_a_network_goes_with_its_trainer_and_waits_for_no_collection(make_trainer, row):
    list(make_trainer(row).train())  # A first import can keep its caller's frames.
    gc.disable()
    try:
        trainer = make_trainer(row)
        list(trainer.train())
        weights = weakref.ref(trainer.algorithm.classifier)
        del trainer
        assert weights() is None
    finally:
        gc.enable()


def coded_table(size):
    """Three columns of 100 categories each."""
    rng, names = np.random.default_rng(0), tuple(f"n{i:02}" for i in range(100))
    return FeatureTable(
        name="t",
        domains=("a", "b", "c"),
        classes=("0", "1"),
        y=rng.integers(2, size=size),
        domain=np.arange(size) % 3,
        x=rng.integers(100, size=(size, 3)).astype(np.float32),
        columns=tuple((name, 1) for name in "fgh"),
        categories=dict.fromkeys("fgh", names),
    )


def test_a_table_trains_alike_whether_it_is_encoded_at_once_or_by_batch(make_trainer, monkeypatch):
    data = coded_table(3000)
    at_once = list(make_trainer("casn-base", data).train())
    monkeypatch.setattr("casn.data.loaders.FEW_CELLS", 0)
    assert list(make_trainer("casn-base", data).train()) == at_once


def test_a_run_never_holds_a_large_encoded_table(make_trainer, monkeypatch):
    monkeypatch.setattr("casn.inference.preprocessor.MOST_ROWS", 500)
    data = coded_table(size := 60_000)
    make_trainer("erm")  # What it imports is no part of the peak.
    peak = peak_of(lambda: list(make_trainer("erm", data, steps=1).train()))
    assert peak < size * 300 * 4 / 3


def test_any_rows_are_encoded_as_by_hand(monkeypatch):
    monkeypatch.setattr(encoding, "PIECE_ROWS", 7)
    rng = np.random.default_rng(0)
    raw = np.column_stack([rng.integers(3, size=50), rng.normal(size=(50, 3))]).astype(np.float32)
    raw[::4, 0] = raw[::5, 3] = np.nan
    encoders = [
        encoding.Encoder(name="kind", width=2, categories=["c", "a"], flag=True),
        encoding.Encoder(name="list", width=2),
        encoding.Encoder(name="number", width=1, median=7.0, flag=True),
    ]
    kind, *pair, number = raw.T
    filled = np.nan_to_num(number, nan=7)
    columns = [kind == 2, kind == 0, np.isnan(kind), *pair, filled, np.isnan(number)]
    rows = rng.integers(50, size=30)
    found = encoding.EncodedRows(raw, [1, 2, 1], encoders, {"kind": ["a", "b", "c"]})[rows]
    np.testing.assert_array_equal(found, np.column_stack(columns)[rows])
