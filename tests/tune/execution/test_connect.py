import pytest
import ray

from tune.execution.connect import connected


@pytest.fixture
def timing_out(monkeypatch):
    """Ray's start fails so many times, as on a busy machine. Gives the addresses it was given."""

    def arrange(times):
        addresses = []

        def init(address, **options):
            addresses.append(address)
            if len(addresses) <= times:
                raise Exception("The current node timed out during startup.")

        monkeypatch.setattr(ray, "is_initialized", lambda: False)
        monkeypatch.setattr(ray, "init", init)
        monkeypatch.setattr(ray, "shutdown", lambda: None)
        return addresses

    return arrange


def test_a_start_that_times_out_is_tried_again(timing_out):
    addresses = timing_out(1)
    with connected(None) as joined:
        assert (joined, addresses) == (False, ["local", "local"])


@pytest.mark.parametrize(
    ("options", "status", "tried"), [([], 1, ["local"] * 2), (["--address=auto"], 2, ["auto"])]
)
def test_a_start_that_keeps_failing_is_an_error_with_rays_reason(
    timing_out, cli, small, tmp_path, options, status, tried
):
    addresses = timing_out(9)
    (tmp_path / "spec.yaml").write_text(small().model_dump_json())
    result = cli("sweep", tmp_path / "spec.yaml", "--out", tmp_path / "out", *options)
    assert (result.status, addresses) == (status, tried)
    assert "timed out during startup" in result.err
