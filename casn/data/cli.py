"""The `casn data` commands. Each imports its libraries when it runs."""

import json
import re
import sys
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from casn.data.options import DataOptions
from casn.errors import InputError, each_labelled
from casn.signals import interruptible

app = typer.Typer(no_args_is_help=True, help="Check or download a data set.")

SHOWN = 20
"""Cases to a message: more than a sweep shows, since they are what this command is for."""

Decimal = Annotated[
    str | None,
    typer.Option(
        metavar="MARK", help="A CSV table's decimal mark, a point or a comma, if that is in doubt."
    ),
]


def _flag(kind: Any, metavar: str, text: str) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text)]


FLAGS = {
    "label_column": _flag(str, "NAME", "The column of classes; by default label."),
    "domain_column": _flag(str, "NAME", "The column of domains; by default domain."),
    "image_column": _flag(str, "NAME", "The column that holds images or their paths."),
    "image_path": _flag(
        str, "PATTERN", "Make the images' paths from columns, as in images/{id}.png."
    ),
    "text_column": _flag(str, "NAME", "The column of texts to classify."),
    "group_column": _flag(
        str, "NAME", "Rows that share a value in this column stay on one side of every split."
    ),
    "subgroup_column": _flag(
        str, "NAME", "The column that divides each class into subgroups, for worst_group."
    ),
    "split_column": _flag(str, "NAME", "The column that says train, val or test."),
    "split_values": _flag(
        list[str],
        "SPLIT=VALUE",
        "What a code in the split column means, as in train=0. Repeatable.",
    ),
    "categorical_columns": _flag(
        list[str], "NAME", "A column whose numbers are codes and not amounts. Repeatable."
    ),
    "missing": _flag(list[str], "TEXT", "Read this text as a missing value. Repeatable."),
    "positive": _flag(
        list[str], "LABEL", "Make two classes: this label against all others. Repeatable."
    ),
    "splits": _flag(
        str, "random|given", "Split at random, or keep the data's own train, val and test parts."
    ),
    "min_domain_size": _flag(int, "N", "Leave out the domains with fewer examples than this."),
    "pixel_range": _flag(
        tuple[float, float],
        "LOW HIGH",
        "The values of black and white in images of more than 8 bits.",
    ),
    "ignore_columns": _flag(
        list[str], "NAME", "A column not to learn from, such as an id. Repeatable."
    ),
    "decimal": Decimal,
    "skip_damaged": Annotated[
        bool,
        typer.Option("--skip-damaged", metavar="", help="Leave out images that cannot be read."),
    ],
    "mnist": _flag(str, "DIR", "The folder with MNIST's files."),
}


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each `data` key of the spec, in place of its `**given`."""
    own = list(signature(command).parameters.values())[:-1]
    flags = [
        Parameter(
            key,
            Parameter.KEYWORD_ONLY,
            default=None if unset == () else unset,
            annotation=FLAGS[key],
        )
        for key, unset in vars(DataOptions()).items()
    ]
    command.__signature__ = Signature(own + flags)  # type: ignore[attr-defined]
    command.__annotations__ |= FLAGS
    return command


def options_from_flags(given: dict[str, Any]) -> DataOptions:
    values: dict[str, list[str]] = {}
    for pair in given["split_values"] or ():
        split, equals, value = pair.partition("=")
        if not equals or split.lower() not in ("train", "val", "test"):
            raise InputError(f"--split-values {pair} must be train=VALUE, val=VALUE or test=VALUE.")
        values.setdefault(split.lower(), []).append(value)
    if (splits := given["splits"].lower()) not in ("random", "given"):
        raise InputError(f"--splits must be random or given, not {splits}.")
    if (pixels := given["pixel_range"]) and not pixels[0] < pixels[1]:
        raise InputError("--pixel-range must be the value of black, then a higher one for white.")
    return DataOptions.of(given | {"split_values": values or None, "splits": splits})


@app.command()
@with_data_flags
def check(
    source: Annotated[
        str, typer.Argument(metavar="PATH", help="An image folder, a table or a built-in name.")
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
    settings = "|".join(vars(DataOptions()))
    return re.sub(
        rf"`data\.({settings})`", lambda key: f"{key[0]} (--{key[1].replace('_', '-')})", text
    )
