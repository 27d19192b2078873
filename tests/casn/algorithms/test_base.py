from casn.algorithms.registry import ALGORITHMS


def test_the_anneal_steps_mark_an_onset():
    marked = {
        (row, h.name)
        for row in ALGORITHMS
        for h in ALGORITHMS[row].hyperparameters
        if h.marks_onset
    }
    assert marked == {("irm", "irm_anneal"), ("casn-irm", "irm_anneal")}
