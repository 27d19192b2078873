"""Opening what a user names as results, under the selection rule that they ask for."""

import re
from collections.abc import Sequence
from pathlib import Path

from analysis.errors import ResultsError
from analysis.record import mlflow_uris as uris
from analysis.record.reader import MANIFEST, read_record
from analysis.record.sweep import Record
from analysis.selection.views import under_rule
from analysis.sources.domainbed import is_domainbed_sweep, read_domainbed
from analysis.sources.mlflow import read_tracked


def open_sources(
    sources: Sequence[str], experiments: Sequence[str], bounds: bool = False
) -> list[tuple[str, Record]]:
    """Each record with its source, which may hold several. Experiments go to the MLflow stores."""
    stores = list(map(_store, sources))
    wanted = iter(_share_out(experiments, len(list(filter(None, stores)))))
    opened = []
    for source, store in zip(sources, stores, strict=True):
        folder, guess = Path(source).expanduser().absolute(), not _is_uri(source)
        if store:
            records = [read_tracked(store, name, bounds, guess) for name in next(wanted)]
        elif not (folder / MANIFEST).exists() and is_domainbed_sweep(folder):
            records = read_domainbed(folder)
        else:
            records = [read_record(folder, bounds)]
        opened += [(source, record) for record in records]
    for name in () if any(stores) else experiments:
        if not any(_is_called(record, name) for _, record in opened):
            found = [f"{path} is the folder of {record.manifest.name}" for path, record in opened]
            raise ResultsError(
                f"--experiment {name} is for an MLflow URI, and "
                f"{', '.join(found) or 'there is no source'}. Leave it out, or give the URI."
            )
    return opened


def _store(source: str) -> str | None:
    """Its MLflow URI, unless it is a folder of results."""
    if _is_uri(source):
        return _checked(source)
    folder = Path(source).expanduser().absolute()
    database = folder if folder.suffix == ".db" else folder / uris.DATABASE
    return (
        uris.sqlite_uri(database)
        if not (folder / MANIFEST).exists() and database.is_file()
        else None
    )


def _share_out(experiments: Sequence[str], stores: int) -> list[Sequence[str | None]]:
    """The experiments to read from each store."""
    if stores < 2 or len(experiments) < 2:
        return [list(dict.fromkeys(experiments)) or [None]] * stores
    if len(experiments) != stores:
        raise ResultsError(
            f"{len(experiments)} experiments do not pair up with {stores} MLflow stores. Give one "
            "--experiment for each, in their order, and repeat a URI that holds several."
        )
    return [[name] for name in experiments]


def _is_called(record: Record, experiment: str) -> bool:
    manifest, (name, _, sweep) = record.manifest, experiment.rpartition("@")
    names = manifest.name, manifest.settings.tracking.get("experiment")
    is_it = sweep == manifest.name or manifest.id.startswith(sweep)
    return experiment in names or (name in names and is_it)


def _is_uri(text: str) -> bool:
    looks = text == "databricks" or re.match(r"[a-z][\w+.-]*:/|arn:", text, re.IGNORECASE)
    return bool(looks) and not Path(text.partition("/")[0]).exists()


def _checked(source: str) -> str:
    uri = source.partition("/#/")[0]  # An address from the browser.
    if not uris.is_usable(uri):
        # A Path drops a slash.
        shown = uris.without_secrets(re.sub(":/(?!/)", "://", uri, count=1))
        raise ResultsError(
            f"{shown} is no MLflow server or database. Give a sweep folder, or as a string a URI "
            "such as http://localhost:5000."
        )
    return uri


def open_record(
    source: str | Path, selection: str | None = None, experiment: str | None = None
) -> Record:
    experiments = [] if experiment is None else [experiment]
    record, *others = records = [one for _, one in open_sources([str(source)], experiments)]
    if others:
        names = ", ".join(one.manifest.data.name for one in records)
        raise ResultsError(
            f"{source} holds runs on {names}. `casn report` shows them all; "
            "for anything else, give each data set's runs a folder of their own."
        )
    return under_rule(record, selection)
