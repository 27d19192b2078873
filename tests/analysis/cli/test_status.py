import json
import re


def test_status_counts_add_up_and_name_the_causes(cli, write_sweep, two_seeds):
    two_seeds[0] |= {"status": "diverged", "error": "NaN"}
    two_seeds[1] |= {"status": "failed", "error": "no memory"}
    folder = write_sweep(two_seeds[:-1], {"erm": 2}, seeds=(0, 1))
    status = json.loads(cli("status", folder, "--json").out)
    assert status["complete"] is False
    assert status["trials"] == {
        "planned": 8, "finished": 5, "stopped_early": 0, "diverged": 1, "failed": 1, "pending": 1,
    }  # fmt: skip
    text = cli("status", folder).out
    assert re.search("erm/a/seed0/trial1 .*no memory", text)
    assert re.search("erm/a/seed0: .*1 diverged, 1 failed", text)
    assert "running" in text


def test_a_diverged_trial_is_a_result(cli, write_sweep, two_seeds):
    two_seeds[0]["status"] = "diverged"
    folder = write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))
    assert json.loads(cli("status", folder, "--json").out)["complete"] is True
    assert "running" not in cli("status", folder).out
