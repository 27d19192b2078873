import re

import numpy as np
import pytest


def dry_run(cli, spec, tmp_path):
    (tmp_path / "spec.yaml").write_text(spec.model_dump_json())
    result = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out", "--dry-run")
    assert result.status == 0, result.err
    assert max(len(line) for line in result.out.splitlines() if "/" not in line) <= 100
    return result


def test_many_domains_give_a_summary_and_a_warning(cli, small, blobs, tmp_path):
    np.savez(tmp_path / "many.npz", **blobs([f"d{i:03}" for i in range(300)], 10))
    spec = {"dataset": tmp_path / "many.npz", "test_domains": "all"}
    heavy = dry_run(cli, small(**spec), tmp_path)
    assert len(heavy.out.splitlines()) < 20
    assert "1,200 trials" in heavy.out
    assert "train.domains_per_step" in heavy.err
    light = dry_run(cli, small(**spec, train__domains_per_step=8), tmp_path)
    assert "domains_per_step" not in light.err
    assert [bool(re.search(r"\d\s[GM]B\b", one.out)) for one in (heavy, light)] == [False, True]


def test_the_disk_estimate_covers_the_checkpoints(cli, small, run_here, tmp_path):
    spec = small(algorithms="erm", search__trials=60, keep="all", train__steps=1)
    estimate = int(re.search(r"(\d+)\sMB\sof\sdisk", dry_run(cli, spec, tmp_path).out)[1])
    run_here(spec, tmp_path / "out")
    used = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*")) / 1e6
    assert used / 1.3 < estimate < used * 1.3
    assert "MB" not in dry_run(cli, spec, tmp_path).out


@pytest.mark.slow
def test_the_disk_estimate_covers_the_kept_predictions(cli, small, run_here, blobs, tmp_path):
    np.savez(tmp_path / "classes.npz", **blobs(size=12_500, classes=100))
    spec = small(
        dataset=tmp_path / "classes.npz",
        algorithms="erm",
        seeds=[0, 1],
        keep="none",
        train__steps=1,
    )
    estimate = int(re.search(r"(\d+)\sMB\sof\sdisk", dry_run(cli, spec, tmp_path).out)[1])
    run_here(spec, tmp_path / "out")
    used = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*")) / 1e6
    assert used > 6  # Two winners have 10,000 × 100 logits of 4 bytes each.
    assert used / 1.3 < estimate < used * 1.3
