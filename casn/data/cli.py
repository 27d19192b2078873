"""The `casn data` commands. Each imports its libraries when it runs."""

import json
import re
import sys
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from casn.data.options import KEYS, DataOptions
from casn.errors import InputError, each_labelled
from casn.signals import interruptible

app = typer.Typer(no_args_is_help=True, help="Check or download a data set.")

SHOWN = 20
"""Cases to a message: more than a sweep shows, since they are what this command is for."""

SINGLE = {"pixel_range": tuple[float, float], "skip_damaged": bool, "infer": bool}
"""The types of the flags that are no lists. All others are, so that no repeat is dropped."""
REPEATABLE = (
    "text_column", "split_values", "feature_columns", "ignore_columns", "categorical_columns",
    "missing", "positive",
)  # fmt: skip


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each `data` key of the spec, in place of its `**given`."""
    parameters = list(signature(command).parameters.values())[:-1]
    for name, key in KEYS.items():
        meaning, _, default = key.metadata["meaning"].partition(" Default: ")
        meaning += f" By default {default}." * bool(default) + " Repeatable." * (name in REPEATABLE)
        flag = ["--skip-damaged"] if name == "skip_damaged" else []
        option = typer.Option(*flag, metavar=key.metadata["metavar"], help=meaning.replace("`", ""))
        kind = SINGLE.get(name, list[int] if name == "min_domain_size" else list[str])
        command.__annotations__[name] = Annotated[kind | None, option]
        unset = key.default if kind is bool else None
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=unset))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return command


def options_from_flags(given: dict[str, Any]) -> DataOptions:
    given = {name: value for name, value in given.items() if value not in (None, [])}
    for name in given.keys() - {*SINGLE, *REPEATABLE}:
        flag, (value, *more) = f"--{name.replace('_', '-')}", given[name]
        if more:
            raise InputError(f"{flag} takes one value, and got {value} and {more[0]}. Keep one.")
        choices = KEYS[name].metadata["metavar"].split("|")
        if len(choices) > 1 and (value := value.lower()) not in choices:
            raise InputError(f"{flag} must be {' or '.join(choices)}, not {value}.")
        given[name] = value
    values: dict[str, list[str]] = {}
    for pair in given.get("split_values", ()):
        split, equals, value = pair.partition("=")
        if not equals or split.lower() not in ("train", "val", "test"):
            raise InputError(f"--split-values {pair} must be train=VALUE, val=VALUE or test=VALUE.")
        values.setdefault(split.lower(), []).append(value)
    if (pixels := given.get("pixel_range")) and not pixels[0] < pixels[1]:
        raise InputError("--pixel-range must be the value of black, then a higher one for white.")
    if len(given.get("text_column", ())) == 1:
        (given["text_column"],) = given["text_column"]
    return DataOptions.of(given | {"split_values": values or None})


@app.command()
@with_data_flags
def check(
    source: Annotated[
        str, typer.Argument(metavar="PATH", help="A table, a folder or a built-in name.")
    ],
    as_json: Annotated[
        bool,
        typer.Option(
            "--json", metavar="", help="Print JSON, which lists every case of each problem."
        ),
    ] = False,
    **given: Any,
) -> None:
    """Count a data set by domain and class, list its columns, and find its faults."""
    from casn.data.check import check_dataset
    from casn.data.problems import counted

    with interruptible():
        report = check_dataset(source, options_from_flags(given))
    if as_json:
        print(with_flags(json.dumps(report.as_json(), indent=2)))
    else:
        # An ASCII terminal must not end the command at the first accent.
        encoding = sys.stdout.encoding or "utf-8"
        summary = report.summary().encode(encoding, "backslashreplace").decode(encoding)
        print(summary, end="", flush=True)
        problems, warnings = report.findings.problems, report.findings.warnings
        for prefix, findings in (("Warning", warnings), ("Error", problems)):
            for finding in findings:
                print(with_flags(each_labelled(prefix, finding.text(SHOWN))), file=sys.stderr)
        if report.usable:
            print(
                "\nUsable" + (f", with {counted(len(warnings), 'warning')}." if warnings else ".")
            )
        elif report.data:
            print(f"\nNot usable: {counted(len(problems), 'problem')}.")
    raise typer.Exit(0 if report.usable else 2)


@app.command()
def download(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The data set: pacs or mnist.")],
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder to fill; by default data/PACS, or the cache for mnist."
        ),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Fetch from this address or folder, which holds the same files."
        ),
    ] = None,
) -> None:
    """Fetch a public data set, verify it, and print its folder."""
    from casn.data.download import download_dataset

    with interruptible():
        print(download_dataset(name, to and to.expanduser(), mirror))


def with_flags(text: str) -> str:
    """Readers name a setting by its key in the spec. Here the user needs the flag too."""
    settings = "|".join(KEYS.keys() - {"infer"})
    return re.sub(
        rf"`data\.({settings})`", lambda key: f"{key[0]} (--{key[1].replace('_', '-')})", text
    )
