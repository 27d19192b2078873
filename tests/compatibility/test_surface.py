"""Nothing that the last release's user docs show is gone or changed. Additions need a default."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

HERE = Path(__file__).parent
surface = SimpleNamespace(**runpy.run_path(str(HERE / "surface.py")))
UNDOCUMENTED = (
    r"casn\.Algorithm(\(|$|\.(trains_network|version|to)\b)",
    r"casn\.(Choice|Range)\.(draw|nearest|top)\b",
    r"casn\.Hyperparameter\.(applies|for_steps|parse|typed)\b",
    r"casn\.Model\.extra_repr\b",
    r"(command )?casn (job redo|sweep --submitted)\b",
    r"report .*\.(name|dataset|backbone|selection|published|ddof|provisional)$",
    r"report .*\.comparison\.(baseline|confidence|intervals|answer)$",
    r"status .*: \.(?!(placement|running|active)$)",
    r"casn (init|data check) --splits default$",  # CHANGELOG.md has the upgrade step.
    r"data check .*\.columns\[\]",
    r"train .*: \.(?!(status|test_accuracy)$)",
)
"""The release recorded these too, but its user docs do not show them."""


@pytest.fixture
def released(stored, monkeypatch):
    """Gives the documented facts of one part of the surface."""
    monkeypatch.chdir(stored("format-2"))

    def documented(facts):
        hidden = re.compile("|".join(UNDOCUMENTED))
        return {fact: value for fact, value in facts.items() if not hidden.match(fact)}

    parts = json.loads(Path("surface.json").read_text())
    return lambda part: {kind: documented(facts) for kind, facts in parts[part].items()}


def test_names_signatures_flags_and_spec_keys_are_kept(released):
    assert surface.breaks(released("interface"), surface.describe_interface()) == []


def test_json_fields_and_csv_columns_are_kept(released, output_of):
    assert surface.breaks(released("outputs"), surface.describe_outputs(output_of)) == []


def described(describe, value):
    description = {"offers": {}, "demands": {}}
    describe(description, "f", value)
    return description


@pytest.mark.parametrize(
    ("changed", "problems"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda a=0, b=1: None, []),
        (lambda a, b=2: None, ["f(b) default was 1, and is 2"]),
        (lambda a, c=2, b=1: None, ["f(b) position was 1, and is 2"]),
        (lambda a, *, b=1: None, ["f(b) position is gone"]),
        (lambda x, b=1: None, ["f(a) position is gone", "f(a=) is gone", "f now requires x"]),
        (lambda a, b=1, *, c: None, ["f now requires c"]),
    ],
)
def test_the_comparison_tells_a_broken_signature_from_an_extended_one(changed, problems):
    before = described(surface.describe_object, lambda a, b=1: None)
    assert surface.breaks(before, described(surface.describe_object, changed)) == problems


def test_the_comparison_notices_a_lost_flag_and_a_new_argument():
    def before(source: str, seed: int = 0): ...

    def after(source: str, target: str, seeds: int = 0): ...

    descriptions = []
    for function in (before, after):
        app = typer.Typer(add_completion=False)
        app.command()(function)
        descriptions.append(described(surface.describe_command, typer.main.get_command(app)))
    assert surface.breaks(*descriptions) == [
        "f --seed is gone",
        "f --seed default is gone",
        "f now requires argument 2",
    ]


IMPORTING = """
import json, logging, os, warnings

# What these libraries do as they are imported is theirs.
import mlflow, optuna, pandas, pyarrow, pydantic, ray.tune, safetensors.torch, scipy.stats
import sklearn, torch
from PIL import Image, ImageFile

def settings():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        **{f"os.environ[{name}]": value for name, value in os.environ.items()},
        **{f"level of {one.name}": one.level for one in loggers if getattr(one, "level", 0)},
        **{f"warnings filter {one}": True for one in warnings.filters},
        "root handlers": len(logging.root.handlers),
        "MAX_IMAGE_PIXELS": Image.MAX_IMAGE_PIXELS,
        "LOAD_TRUNCATED_IMAGES": ImageFile.LOAD_TRUNCATED_IMAGES,
        "torch threads": torch.get_num_threads(),
    }

before = settings()
import casn
for name in casn.__all__:
    getattr(casn, name)
after = settings()
print(json.dumps(sorted(key for key in before | after if before.get(key) != after.get(key))))
"""


@pytest.mark.slow
def test_importing_changes_no_setting_of_the_process(tmp_path):
    # A variable that this process already has would hide that importing sets it. MLflow's
    # telemetry is turned off by the one that CaSN does not use.
    environment = {"HOME": str(tmp_path), "DO_NOT_TRACK": "true"}
    result = subprocess.run(
        [sys.executable, "-c", IMPORTING], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == []
