"""What the command and the package load, and what a type checker sees of them."""

import json
import subprocess
import sys

import typer

import casn
from casn.__main__ import make_app
from casn._shadowing import ROOT

LOADED = """
import contextlib, io, json, sys
import casn
from casn.__main__ import main

folder, seen = sys.argv[1], {}
heavy = {"torch", "ray", "mlflow", "pandas", "pydantic", "matplotlib", "tune.spec"}
for words in (["--help"], ["status", folder], ["best", folder, "--spec", folder + ".yaml"]):
    sys.argv[1:] = words
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main()
    except SystemExit as stop:
        seen[words[0]] = [stop.code, *heavy & sys.modules.keys()]
    heavy -= {"pydantic"}  # Typer itself imports it to check a command's arguments.
seen["best_config"] = [casn.best_config(folder).seed, *heavy & sys.modules.keys()]
print(json.dumps(seen))
"""


def test_help_status_and_best_load_no_heavy_library(small, run_here, tmp_path):
    run_here(small(algorithms=["erm"], search__trials=1), tmp_path / "sweep")
    command = [sys.executable, "-c", LOADED, tmp_path / "sweep"]
    seen = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert seen == {"--help": [0], "status": [0], "best": [0], "best_config": [0]}


def test_each_public_name_comes_from_a_package_that_ships_its_types():
    for name in casn.__all__:
        one = getattr(casn, name)
        package = getattr(one, "__module__", one.__name__).partition(".")[0]
        assert (ROOT / package / "py.typed").is_file(), name


def test_hyperparameters_are_declared_without_torch():
    code = "from casn import Choice, Hyperparameter, Range\n"
    code += "import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_help_lists_the_commands_in_order_of_use(cli):
    shown = cli("--help").out.partition("Commands")[2]
    places = [shown.index(f" {name}   ") for name in ("init", "data", "sweep", "refit", "predict")]
    assert places == sorted(places)


def test_no_flag_looks_as_if_it_took_a_value():
    """Without an empty metavar, Typer shows <bool> beside it."""
    commands, flags = [typer.main.get_command(make_app())], []
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        flags += [one for one in command.params if getattr(one, "is_flag", 0) and not one.hidden]
    assert flags
    assert [one.opts for one in flags if one.metavar != ""] == []
