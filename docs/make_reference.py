"""Writes docs/reference.md from the code: `python docs/make_reference.py`.

The words come from docstrings and help texts, so change them there. Anything public that has no
description stops the run with `Undescribed`.
"""

import ast
import dataclasses
import inspect
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import typer

import casn
from casn.__main__ import make_app
from casn.algorithms import hyperparameters
from casn.algorithms.hyperparameters import COMMON, REFERENCE_STEPS, TRAINING_OPTIONS, Regime
from casn.algorithms.learner import Learner
from casn.algorithms.registry import ALGORITHMS, NETWORKS, REFERENCES
from casn.data.dataset import MAX_CLASSES, MAX_DOMAINS
from casn.data.images.decode import MAX_PIXELS
from casn.data.options import KEYS
from casn.data.splits import MIN_DOMAIN_SIZE
from tune.search.plan import MAX_TRIALS
from tune.spec import yaml_file
from tune.spec.loader import MAX_STEPS
from tune.spec.model import MAX_IMAGE_SIZE
from tune.spec.schema import Section

PAGE = Path(__file__).with_name("reference.md")
REGIMES = {
    Regime.FEATURES: "Tables and frozen backbones",
    Regime.FINE_TUNING: "Fine-tuning",
    Regime.SMALL_IMAGES: "Small convnets",
}
FIRST = (
    "run_sweep", "load_spec", "Spec", "load_results", "Results", "best_config", "BestConfig",
    "refit", "FinalModel", "load_model", "Model", "EvaluationResult", "CaSNClassifier",
    "DomainSearchCV", "Algorithm", "Hyperparameter", "Range", "Choice",
)  # fmt: skip
"""In the order of use. The other public names follow."""
MADE_BY_USERS = ("Hyperparameter", "Range", "Choice", "CaSNClassifier", "DomainSearchCV")
INTERNAL = {
    "Algorithm": {"version", "takes_terms", "standardise", "backbone", "encoder", "to"},
    "Choice": {"draw", "nearest"},
    "Hyperparameter": {"parse", "typed", "applies", "for_steps"},
    "Model": {"header", "preprocessor", "members", "calibrator", "checkpoint", "extra_repr"},
    "Range": {"top", "draw", "nearest"},
}
"""Members without an underscore that only our own code uses."""

OPENING = """\
<!-- `python docs/make_reference.py` writes this page from the code. Do not edit it here. -->

# Reference

This page lists every [key of the spec](#the-spec), [hyperparameter](#hyperparameters),
[command](#commands) and [Python name](#python). It uses these terms:

- A **domain** is one source of data, such as a hospital or a style of drawing. A **held-out**
  domain is left out of training, and the model is scored on it.
- A **row** is a line of the result table, such as `erm` or `casn-base`.
- A **cell** is one row with one held-out domain and one seed.
- A **trial** trains one configuration in a cell. The trial that validates best is the cell's
  **winner**."""
SPEC = """\
## The spec

A spec describes a sweep. It is a YAML file, or a mapping in Python. Only `dataset` is required, and
for an image folder `model.backbone` and `model.frozen`. The defaults follow DomainBed's protocol.
[Running sweeps](sweeps.md) shows how to write one.

Paths in the file are relative to it. `--set KEY=VALUE` changes any key, as in
`--set search.trials=5 --set 'seeds=[0]'`, and its paths are relative to the working folder. Keys
can have any letter case. `1e-3` is a number, but `0,5` is not. The domains `no` and `015` are read
as names."""
HYPERPARAMETERS = """\
## Hyperparameters

Set or search these under the spec's `space`. One that you leave out follows its default search
under `random` and `tpe`, and stays at its default under `grid`. A range includes both ends, and
"log" means that it is drawn on a log scale. [Algorithms](algorithms.md) describes the rows."""
PYTHON = """\
## Python

Everything public is in the package `casn`, and has type annotations. The packages `tune` and
`analysis` are internal. A file of yours with one of those names, beside your script, hides them,
and the error then names that file.

The examples assume `import casn`. Those that read `runs/digits` use the small sweep that the first
example runs."""


class Undescribed(Exception):
    """Something public has no description."""


def page() -> str:
    return "\n\n".join([OPENING, *spec(), *rows(), *commands(), *python()]) + "\n"


def spec() -> Iterator[str]:
    yield from (SPEC, keys(casn.Spec))
    for name, field in casn.Spec.model_fields.items():
        if isinstance(field.default, Section):
            section = type(field.default)
            yield from (f"### The `{name}` section", prose(section.__doc__, name))
            yield keys(section, f"{name}.")
    size = f"{yaml_file.MAX_BYTES / 1e6:g} MB, {yaml_file.MAX_VALUES:,} values"
    limits = {
        "The spec's file": f"{size} and {yaml_file.MAX_DEPTH} levels of nesting",
        "The trials of a sweep": f"{MAX_TRIALS:,}",
        "The data's domains": f"{MAX_DOMAINS:,}, with at least {MIN_DOMAIN_SIZE} examples in each",
        "The data's classes": f"{MAX_CLASSES:,}",
        "The pixels of an image": f"{MAX_PIXELS:,}",
        "`model.image_size`": f"{MAX_IMAGE_SIZE:,}",
        "`train.steps` and `train.eval_every`": f"{MAX_STEPS:,}",
    }
    yield from ("### Limits", table(["What", "At most"], limits.items()))


def keys(section: type[Section], prefix: str = "") -> str:
    lines = []
    for name, field in section.model_fields.items():
        if not isinstance(field.default, Section):
            text = field.description or attributes(section)[name]
            meaning, _, default = prose(text, prefix + name).partition(" Default: ")
            default = default or ("required" if field.is_required() else value(field.default))
            lines.append((f"`{prefix}{name}`", default, meaning))
    return table(["Key", "Default", "Meaning"], lines)


def rows() -> Iterator[str]:
    common = entries(sections(hyperparameters.__doc__)["Hyperparameters"])
    yield from (HYPERPARAMETERS, "### For every network")
    yield "The defaults depend on what is trained. Each entry is the default, then its search."
    yield table(
        ["Key", "Meaning", *(REGIMES[regime] for regime in COMMON)],
        (
            [f"`{same[0].name}`", meaning(same[0], common)]
            + [f"{value(h.default)}; {search(h)}" for h in same]
            for same in zip(*COMMON.values(), strict=True)
        ),
    )
    exceptions: dict[str, list[str]] = {}
    for row, algorithm in NETWORKS.items():
        for regime, usual in COMMON.items():
            for h, own in zip(usual, algorithm._all_hyperparameters(regime), strict=False):
                if own != h:
                    fact = f'Under "{REGIMES[regime]}", `{h.name}` is {value(own.default)}'
                    exceptions.setdefault(fact, []).append(row)
    yield from (f"{fact} by default for {names(its)}." for fact, its in exceptions.items())
    shared = [
        h.name
        for h in (*COMMON[Regime.FEATURES], *TRAINING_OPTIONS)
        if all(h in one._all_hyperparameters(Regime.FEATURES) for one in REFERENCES.values())
    ]
    yield "Every network also has these keys, which are not searched by default:"
    rest = (h for h in TRAINING_OPTIONS if h not in COMMON[Regime.FINE_TUNING])
    options = ((f"`{h.name}`", value(h.default), meaning(h, common)) for h in rest)
    yield table(["Key", "Default", "Meaning"], options)
    yield f"{names(REFERENCES)} train no network. Of the keys above, they have {names(shared)}."

    owners: dict[tuple[casn.Hyperparameter, str], list[str]] = {}
    for row, algorithm in ALGORITHMS.items():
        described: dict[str, str] = {}
        for base in reversed(algorithm.__mro__[: algorithm.__mro__.index(Learner)]):
            described |= entries(sections(base.__doc__).get("Hyperparameters", ""))
        for h in algorithm.hyperparameters:
            owners.setdefault((h.for_steps(REFERENCE_STEPS), meaning(h, described)), []).append(row)
    lines = [
        (", ".join(its), f"`{h.name}`", value(h.default), search(h), text)
        for (h, text), its in owners.items()
    ]
    yield "### For each row"
    yield table(["Rows", "Key", "Default", "Default search", "Meaning"], lines)
    scaled = dict.fromkeys(h.name for h, _ in owners if h.share_of_run)
    yield (
        f"The figures for {names(scaled)} hold for {REFERENCE_STEPS:,} steps. They scale with "
        "`train.steps`, and are at least 1. Your own values are used as you give them."
    )
    plain = [row for row, one in ALGORITHMS.items() if not one.hyperparameters]
    single = [row for row, one in ALGORITHMS.items() if one.min_domains == 1]
    yield (
        f"{names(plain)} have no keys of their own. {names(single)} can train on one domain, and "
        "the other rows need more."
    )


def meaning(h: casn.Hyperparameter, described: dict[str, str]) -> str:
    facts = [prose(described.get(h.name), f"The hyperparameter {h.name}")]
    if h.options:
        facts.append(f"It is {names(h.options, 'or')}.")
    ends = {"above": h.above, "at least": h.at_least, "below": h.below, "at most": h.at_most}
    if isinstance(h.default, int) and math.isfinite(h.below):
        ends |= {"below": math.inf, "at most": min(h.at_most, h.below - 1)}
    limits = [
        f"{word} {end:,g}"
        for word, end in ends.items()
        if math.isfinite(end) and (word, end) != ("at least", 0)
    ]
    if limits:
        facts.append(f"It must be {' and '.join(limits)}.")
    if h.only_if:
        facts.append(f"Only with `{': '.join(h.only_if)}`.")
    return " ".join(facts)


def search(h: casn.Hyperparameter) -> str:
    if isinstance(h.search, casn.Choice):
        return "one of " + ", ".join(map(value, h.search.values))
    if isinstance(h.search, casn.Range):
        ends = f"{value(h.search.low)} to {value(h.search.top)}"
        return f"{ends}, log" if h.search.log else ends
    return "not searched"


def commands() -> Iterator[str]:
    found = dict(visible(typer.main.get_command(make_app()), "casn"))
    yield "## Commands"
    yield "Each command explains itself with `--help`, and `casn --version` prints the version."
    yield " · ".join(f"[{path[5:]}](#{path.replace(' ', '-')})" for path in found)
    for path, command in found.items():
        yield from (f"### {path}", prose(command.help, path))
        shown = [one for one in command.params if not one.hidden]
        needed = [form(one) for one in shown if one.required or one.param_type_name == "argument"]
        yield f"```text\n{' '.join([path, *needed])} [OPTIONS]\n```"
        own = [one for one in shown if path != "casn init" or one.name not in KEYS]
        yield table(["Argument or option", "Meaning"], (option(one, path) for one in own))
        if own != shown:
            yield "It also takes the options of [`casn data check`](#casn-data-check) for the data."


def visible(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
    for name, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from visible(below, f"{path} {name}")


def form(parameter: Any) -> str:
    """An argument or option as it is typed."""
    if parameter.param_type_name == "argument":
        return parameter.metavar if parameter.required else f"[{parameter.metavar}]"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    return f"{flags} {prose(parameter.metavar, f'The value of {flags} (its metavar)')}"


def option(parameter: Any, path: str) -> tuple[str, str]:
    text = prose(parameter.help, f"{path} {parameter.opts[0]}")
    text = re.sub(r"--[a-z][\w=-]*", r"`\g<0>`", text)
    if panel := parameter.rich_help_panel:
        text = f"*{panel}.* {text}"
    if parameter.default is not None and parameter.default is not False:
        text += f" By default {value(parameter.default)}."
    return f"`{form(parameter)}`", text


def python() -> Iterator[str]:
    order = [*FIRST, *(name for name in casn.__all__ if name not in FIRST)]  # type: ignore[attr-defined]
    yield from (PYTHON, " · ".join(f"[`{name}`](#{name.lower()})" for name in order))
    for name in order:
        yield from public(name, getattr(casn, name), "###")


def public(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    if inspect.isfunction(thing) or name in MADE_BY_USERS:
        yield f"`{name}{signature(thing)}`"
    yield from docstring(thing.__doc__, name)
    if inspect.ismodule(thing):
        for member in sorted(thing.__all__, reverse=True):
            yield from public(member, getattr(thing, member), f"{level}#")
    elif inspect.isclass(thing) and thing is not casn.Spec:
        yield from members(name, thing, f"{level}#")


def members(name: str, cls: type, level: str) -> Iterator[str]:
    """Short descriptions share a table, and the others get a heading each."""
    inherited = attributes(Learner) if cls is casn.Algorithm else {}
    brief, long = inherited | attributes(cls), {}
    for key, member in vars(cls).items():
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            brief[key] = member.__doc__ or ""
            if len(sections(member.__doc__)) > 1:
                long[key] = member
    arguments = entries(sections(cls.__doc__).get("Args", ""))
    shown = [key for key in brief if key[0] != "_" and key not in INTERNAL.get(name, arguments)]
    lines = []
    for key in (key for key in shown if key not in long):
        call = signature(member) if inspect.isfunction(member := vars(cls).get(key)) else ""
        lines.append((f"`{key}{call}`", prose(brief[key], f"{name}.{key}")))
    if lines:
        yield table(["Field" if dataclasses.is_dataclass(cls) else "Member", "Meaning"], lines)
    for key in (key for key in shown if key in long):
        yield from public(f"{name}.{key}", long[key], level)


def signature(function: Any) -> str:
    """Without `self` and the annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def docstring(text: str | None, owner: str) -> Iterator[str]:
    for title, body in sections(text).items():
        if title in ("Args", "Raises"):
            verb = "Raises " if title == "Raises" else "- "
            yield "\n".join(
                f"{verb}`{name}`: {prose(entry, f'{owner}({name})')}"
                for name, entry in entries(body).items()
            )
        elif title == "Returns":
            yield f"Returns {prose(body[0].lower() + body[1:], owner)}"
        else:
            for part in body.split("\n\n"):
                yield f"```pycon\n{part}\n```" if part.startswith(">>>") else prose(part, owner)


def sections(text: str | None) -> dict[str, str]:
    """A docstring's parts by their titles, such as Args. The opening's title is empty."""
    parts = ["", *re.split(r"^(\w+):\n", inspect.cleandoc(text or ""), flags=re.MULTILINE)]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return {title: textwrap.dedent(body).strip() for title, body in pairs}


def entries(section: str) -> dict[str, str]:
    """The lines `name: text` of a section. Indented lines go on with the one before."""
    return dict(re.findall(r"^(\w+): (.*(?:\n +.*)*)", section, re.MULTILINE))


def attributes(cls: type) -> dict[str, str]:
    """What a class or its `__init__` assigns, with the string that stands below each."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    found: dict[str, str] = {}
    assert isinstance(tree, ast.ClassDef)
    inits = [one for one in tree.body if getattr(one, "name", None) == "__init__"]
    for scope in (tree, *inits):
        body = getattr(scope, "body", [])
        for node, below in zip(body, [*body[1:], None], strict=True):
            is_text = isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
            targets = [node.target] if hasattr(node, "target") else getattr(node, "targets", [])
            pattern = r"\w+" if scope is tree else r"(?<=self\.)\w+"
            for name in re.findall(pattern, " ".join(map(ast.unparse, targets))):
                found[name] = below.value.value if is_text else found.get(name, "")  # type: ignore[union-attr]
    return found


def prose(text: str | None, owner: str) -> str:
    """On one line, with each docs/PAGE.md as a link."""
    if not (text and text.strip()):
        raise Undescribed(f"{owner} has no description. Write one in its source file.")
    text = " ".join(text.split()).replace("docs/reference.md", "this page")
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


def value(given: Any) -> str:
    if given is None or given in ([], {}):
        return "none"
    if isinstance(given, bool):
        return f"`{str(given).lower()}`"
    if isinstance(given, list):
        return f"`[{', '.join(map(str, given))}]`"
    if isinstance(given, int | float):
        if given == int(given):
            return str(int(given))
        return f"{given:.3g}" if given >= 1e-3 else re.sub(r"\.?0*e-0", "e-", f"{given:.2e}")
    return f"`{given.as_posix() if isinstance(given, Path) else given}`"


def names(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |"
        for line in (header, ["---"] * len(header), *lines)
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
