import importlib
from types import SimpleNamespace

from tune.execution import ray_compat


def test_a_ray_without_an_internal_part_draws_one_warning(caplog):
    importlib.reload(ray_compat)  # It has then warned of nothing yet.
    bare = SimpleNamespace(get_trials=list)
    for _ in range(2):
        ray_compat.forget_ended_trials(bare)
        ray_compat.keep_more_idle_actors(bare, bare, 1)
        assert ray_compat.error_text(bare) == ""
    assert len(set(caplog.messages)) == len(caplog.messages) == 3
