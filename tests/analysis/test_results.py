import subprocess
import sys

import casn


def test_trials_is_a_frame_with_a_line_for_each(write_sweep, two_seeds):
    trials = casn.load_results(write_sweep(two_seeds, {"erm": 2}, seeds=(0, 1))).trials
    assert len(trials) == 8
    assert trials[trials.selected].test_accuracy.tolist() == [0.6, 0.8, 0.9, 0.7]
    assert trials.lr.tolist()[:2] == [0.1, 1.1]
    assert casn.load_results(write_sweep([], {"erm": 2}, name="new")).trials.empty


def test_reading_results_loads_neither_torch_nor_ray(write_sweep, two_seeds):
    folder = str(write_sweep(two_seeds, {"erm": 2}))
    code = f"""
import atexit, sys, casn, casn.__main__
atexit.register(lambda: print(sorted({{"torch", "ray", "mlflow"}} & sys.modules.keys())))
casn.best_config({folder!r}, test_domain="a"), casn.load_results({folder!r}).table()
sys.argv = ["casn", "report", {folder!r}]
casn.__main__.main()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "[]")


def test_a_searched_option_has_a_value_in_every_trial(small, run_here, tmp_path):
    space = {"erm": {"balance": ["domains", "classes"]}}
    run_here(small(search={"method": "grid"}, space=space), tmp_path)
    trials = casn.load_results(tmp_path).trials
    assert sorted(zip(trials.algorithm, trials.balance, strict=True)) == [
        ("casn-irm", "domains"),
        ("erm", "classes"),
        ("erm", "domains"),
    ]
