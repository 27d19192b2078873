import pytest

import casn
from analysis.errors import ResultsError


def test_too_many_logits_cost_the_predictions_and_no_figure(small, run_here, tmp_path, monkeypatch):
    spec = small(algorithms="erm")
    run_here(spec, tmp_path / "whole")
    monkeypatch.setattr("casn.training.evaluation.MOST_LOGITS", 50)
    run_here(spec, tmp_path / "pieces")
    whole, pieces = (tmp_path / name for name in ("whole", "pieces"))
    assert (pieces / "table.csv").read_text() == (whole / "table.csv").read_text()
    assert len(list(pieces.glob("checkpoints/*"))) == len(list(whole.glob("checkpoints/*"))) > 0
    assert len(casn.load_results(whole).predictions())
    with pytest.raises(ResultsError, match="casn predict"):
        casn.load_results(pieces).predictions()
