"""docs/reference.md is what the code gives, and the code describes all that is public."""

import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal, get_args, get_origin

import pytest
import typer

import casn
from tune.spec.schema import Section

DOCS = Path(__file__).resolve().parents[1] / "docs"
reference = SimpleNamespace(**runpy.run_path(str(DOCS / "make_reference.py")))


@pytest.fixture(scope="module")
def written():
    return (DOCS / "reference.md").read_text(encoding="utf-8")


def test_the_page_is_up_to_date(written, monkeypatch):
    monkeypatch.setenv("COLUMNS", "31")
    assert written == reference.page(), "Run: python docs/make_reference.py"


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in choices(part)]


def spec_keys(section=casn.Spec, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from spec_keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, choices(field.annotation)


def test_each_key_has_a_line_that_names_all_its_choices(written):
    keys = dict(spec_keys())
    assert keys["search.method"] == ("random", "tpe", "grid")
    for key, allowed in keys.items():
        line = re.search(rf"^\| `{re.escape(key)}` \|.*", written, re.MULTILINE)
        assert line, key
        meaning = line[0].split(" | ")[2]
        assert [choice for choice in allowed if choice not in meaning] == [], key


def test_each_public_name_has_a_heading(written):
    headings = re.findall(r"^#+ (.*)", written, re.MULTILINE)
    assert {*casn.__all__, *casn.pns.__all__, "casn sweep", "casn data check"} <= set(headings)
    assert len(set(map(str.lower, headings))) == len(headings), "Two headings share an anchor."


class Bare(Section):
    described: int = 1
    """It has words."""
    forgotten: int = 2


def test_a_key_without_a_description_is_refused():
    with pytest.raises(reference.Undescribed, match=r"^bare\.forgotten "):
        reference.keys(Bare, "bare.")


def test_an_option_without_a_description_is_refused():
    def run(size: Annotated[int, typer.Option(metavar="N")] = 1): ...

    app = typer.Typer(add_completion=False)
    app.command()(run)
    (size,) = typer.main.get_command(app).params
    with pytest.raises(reference.Undescribed, match=r"^casn run --size "):
        reference.option(size, "casn run")


def test_a_hyperparameter_without_a_description_is_refused():
    with pytest.raises(reference.Undescribed, match="hyperparameter gamma "):
        reference.meaning(casn.Hyperparameter(name="gamma", default=1.0), {"lr": "A rate."})


class WithMethod:
    """It has words."""

    def forgotten(self): ...


class WithAttribute:
    """It has words."""

    def __init__(self):
        self.forgotten = 1


@pytest.mark.parametrize(
    ("thing", "owner"),
    [(lambda: None, "f "), (WithMethod, "f.forgotten "), (WithAttribute, "f.forgotten ")],
)
def test_a_name_or_member_without_a_description_is_refused(thing, owner):
    with pytest.raises(reference.Undescribed, match=f"^{re.escape(owner)}"):
        list(reference.public("f", thing, "#"))


def test_each_public_function_describes_exactly_its_arguments():
    owners = (casn.Results, casn.Model, casn.EvaluationResult)
    things = [getattr(module, name) for module in (casn, casn.pns) for name in module.__all__]
    things += [one for cls in owners for name, one in vars(cls).items() if name[0] != "_"]
    for function in filter(inspect.isfunction, things):
        described = reference.entries(reference.sections(function.__doc__).get("Args", ""))
        arguments = [name for name in inspect.signature(function).parameters if name != "self"]
        assert list(described) == arguments, function.__qualname__
