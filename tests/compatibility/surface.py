"""Describes the public surface of whichever CaSN is installed, and compares two descriptions.

A description has `offers`, the facts that a user's code may rely on, and `demands`, which lists
what each function, command and base class requires of that code.
"""

import contextlib
import dataclasses
import inspect
import json
import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import typer

import casn
from casn.__main__ import main

PACKAGES = ("casn", "tune", "analysis", "cluster")
MADE_BY_USERS = ("Algorithm", "Choice", "Hyperparameter", "Range")
"""The other classes come from functions, so their constructors are not public."""


def breaks(released, current):
    """What code that worked with `released` could trip over in `current`."""
    found = []
    for fact, value in released["offers"].items():
        if fact not in current["offers"]:
            found.append(f"{fact} is gone")
        elif current["offers"][fact] != value and not fact.startswith("spec "):  # A default.
            found.append(f"{fact} was {value}, and is {current['offers'][fact]}")
    for owner, demands in released["demands"].items():
        added = [one for one in current["demands"].get(owner, ()) if one not in demands]
        found += [f"{owner} now requires {one}" for one in added]
    return found


def describe_interface():
    surface = {"offers": {}, "demands": {}}
    for module in (casn, casn.pns):
        for name in module.__all__:
            describe_object(surface, f"{module.__name__}.{name}", getattr(module, name))
    describe_command(surface, "casn", _root_command())
    defaults = casn.load_spec({"dataset": "rotated-digits"}).model_dump(mode="json")
    for key, value in defaults.items():
        if isinstance(value, dict) and value:
            surface["offers"] |= {f"spec {key}.{k}": json.dumps(v) for k, v in value.items()}
        else:
            surface["offers"][f"spec {key}"] = json.dumps(value)
    return surface


def describe_object(surface, path, value):
    surface["offers"][path] = True
    if inspect.isclass(value):
        _describe_class(surface, path, value)
    elif inspect.isroutine(value) and callable(value):
        _describe_signature(surface, path, value)


def _describe_class(surface, path, cls):
    members = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in PACKAGES:
            members |= {*vars(base), *inspect.get_annotations(base)}
        elif base.__name__ in ("ValueError", "Module"):
            surface["offers"][f"{path} as a {base.__name__}"] = True
    if dataclasses.is_dataclass(cls):
        members |= {field.name for field in dataclasses.fields(cls)}
    for name in sorted(members - {"model_config", "model_post_init"}):  # Those are pydantic's.
        if not name.startswith("_"):
            describe_object(surface, f"{path}.{name}", getattr(cls, name, None))
    if cls.__name__ in MADE_BY_USERS:
        _describe_signature(surface, path, cls.__init__)
        surface["demands"][f"a subclass of {path}"] = sorted(
            getattr(cls, "__abstractmethods__", ())
        )


def _describe_signature(surface, path, function):
    offers, required = surface["offers"], []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            offers[f"{path}({one.kind.description})"] = True
            continue
        if one.kind is not one.KEYWORD_ONLY:
            offers[f"{path}({one.name}) position"] = position
        if one.kind is not one.POSITIONAL_ONLY:
            offers[f"{path}({one.name}=)"] = True
        if one.default is one.empty:
            required.append(one.name)
        else:
            offers[f"{path}({one.name}) default"] = repr(one.default)
    surface["demands"][path] = required


def _root_command():
    """The `casn` command with all that is mounted on it, caught just before it would run."""
    log = logging.getLogger("casn")
    level = log.level
    with (
        patch.object(typer.Typer, "__call__", autospec=True) as call,
        patch.object(sys, "argv", ["casn"]),
        patch.multiple(log, handlers=[], propagate=True),
        contextlib.suppress(SystemExit),
    ):
        main()
    log.setLevel(level)
    return typer.main.get_command(call.call_args.args[0])


def describe_command(surface, path, command):
    offers, required, position = surface["offers"], [], 0
    offers[f"command {path}"] = True
    for one in command.params:
        if one.param_type_name == "argument":
            position += 1
            names = [f"argument {position}"]
        else:
            names = [*one.opts, *one.secondary_opts]
        for name in names:
            offers[f"{path} {name}"] = "flag" if getattr(one, "is_flag", False) else "value"
            if one.multiple or one.nargs == -1:
                offers[f"{path} {name} repeated"] = True
            if not one.required:
                offers[f"{path} {name} default"] = str(one.default)
        if one.required:
            required.append(names[0])
    surface["demands"][path] = required
    for name, below in getattr(command, "commands", {}).items():
        describe_command(surface, f"{path} {name}", below)


def describe_outputs(output_of):
    """The JSON fields and the CSV columns, with the stored sweeps as the working folder."""
    offers = {}
    for command in (
        "report sweeps/table --format json",
        "best sweeps/table --json",
        "status sweeps/table --json",
        "data check cells.csv --json",
        "data check photos --json",
        "train table.yaml --test-domain c",
    ):
        fields = _fields(json.loads(output_of(*command.split())))
        offers |= {f"{command}: {field}": True for field in fields}
    checkpoint = casn.best_config("sweeps/table", test_domain="c").checkpoint
    with TemporaryDirectory() as out:
        output_of("synthetic", "--degree", 0.1, "--seeds", 1, "--steps", 1, "--out", out)
        tables = {
            "report": output_of("report", "sweeps/table", "--format", "csv"),
            "predict": output_of("predict", checkpoint, "cells.csv"),
            "synthetic": Path(out, "correlations.csv").read_text(),
        }
    for command, text in tables.items():
        header = text.splitlines()[0].split(",")
        offers |= {f"{command}: column {name}": place for place, name in enumerate(header)}
    return {"offers": offers, "demands": {}}


def _fields(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
