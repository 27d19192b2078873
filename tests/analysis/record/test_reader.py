import pytest

import casn


def test_a_torn_trial_counts_as_pending(write_sweep, two_seeds, caplog):
    folder = write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))
    (folder / "trials" / "erm-a-0-1.json").write_text('{"key": "er')
    (folder / "trials" / "._erm-a-0-0.json").write_bytes(b"\0\5")
    results = casn.load_results(folder)
    assert (len(results.trials), results.complete) == (7, False)
    assert ["erm-a-0-1.json" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("command", ["status", "report", "best", "sync", "ui"])
def test_a_source_that_is_no_sweep_is_refused(cli, write_sweep, tmp_path, command):
    damaged = write_sweep([], {}, name="damaged")
    (damaged / "sweep.json").write_text("[]")
    for source, message in (
        (tmp_path / "nowhere", "nowhere"),
        (tmp_path, "sweep.json"),
        (damaged, "damaged/sweep.json"),
        (write_sweep([], {}, format=99), "Upgrade"),
    ):
        result = cli(command, source)
        assert result.status == 2
        assert message in result.err
