"""A sweep's record from its MLflow mirror alone, through MLflow's client and without writing."""

import logging
import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.env import PRIVACY, defaulted
from analysis.errors import ResultsError
from analysis.record import mlflow_uris as uris
from analysis.record.links import Links
from analysis.record.mlflow_tags import (
    IS_SUMMARY,
    PACKED_SWEEP,
    PACKED_TRIAL,
    STARTED,
    SWEEP,
    TRIAL,
    unpack,
)
from analysis.record.mlflow_upgrade import upgraded_copy
from analysis.record.reader import read_manifest
from analysis.record.schema import Trial, manifest_from_stored, trial_from_stored
from analysis.record.sweep import Record

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

PAGE, LISTED, SHORT_ID = 1000, 20, 8
CLIENT_DEFAULTS = PRIVACY | {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # Else a dead server takes minutes to report.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",  # A kept connection outlives a replaced file.
}
log = logging.getLogger("casn")


@dataclass
class _Sweep:
    runs: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    unreadable: int = 0


def read_tracked(uri: str, wanted: str | None, bounds: bool, guess: bool = False) -> Record:
    """`wanted` is an experiment, or EXPERIMENT@SWEEP with a sweep's id or name.

    To `guess` takes the only experiment. A trial whose run is missing, deleted or still running
    counts as pending, so its figures are provisional.
    """
    where = uris.without_secrets(uri)
    try:
        with _client(uri) as client:
            from mlflow.entities import ViewType

            with defaulted({"MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}):  # Does anything answer?
                experiments = list(all_pages(client.search_experiments, ViewType.ALL, PAGE))
            experiment, sweep_id = _choose(experiments, wanted, where, guess)
            runs = all_pages(
                client.search_runs,
                max_results=PAGE,
                experiment_ids=[experiment.experiment_id],
                filter_string=f"tags.`{SWEEP}` = '{sweep_id}'" if sweep_id else "",
                # Pages are offsets: a running sweep's new runs may repeat others, but hide none.
                order_by=["attributes.start_time ASC"],
            )
            sweeps = _gather(runs, bounds)
    except ResultsError:
        raise
    except Exception as error:  # The drivers, the network and MLflow each have their own kinds.
        # The chain is cut, as a traceback would show the login.
        if missing := uris.missing_library(error):
            raise ResultsError(f"MLflow at {where} could not be read, as {missing}.") from None
        raise ResultsError(
            f"MLflow at {where} could not be read ({_cause(error, uri)}). "
            "Check the URI, and that the server or database is up."
        ) from None
    ids = {sweep_id} if sweep_id else {*sweeps, *_described(experiment)}
    if not ids:
        raise ResultsError(f"The experiment {experiment.name} at {where} holds no sweep of CaSN's.")
    if len(ids) > 1:
        raise ResultsError(
            f"The experiment {experiment.name} at {where} holds {len(ids)} sweeps. "
            f"Give one as --experiment: {_choices(experiment, ids)}."
        )
    (sweep_id,) = ids
    sweep, description = sweeps[sweep_id], unpack(PACKED_SWEEP + sweep_id, experiment.tags)
    if description is None or sweep.unreadable:
        raise ResultsError(
            f"The runs of {experiment.name} at {where} have lost their tags. "
            "`casn sync DIR` on the sweep's folder brings them up to date."
        )
    manifest = manifest_from_stored(description["manifest"])
    # Of two trials in one place, the record takes the last.
    trials = sorted(sweep.trials, key=lambda trial: trial.started)
    record = Record(_folder(description, uri), manifest, trials)
    server = uris.public_server(uri)
    record.links = Links(server=server, experiment=experiment.experiment_id, runs=sweep.runs)
    if (lost := description.get("trials", 0) - len({trial.key for trial in trials})) > 0:
        log.warning(
            "MLflow lacks the runs of %d trials of %s that have ended, so they count as pending. "
            "`casn sync DIR` on the sweep's folder adds them.",
            *(lost, manifest.name),
        )
    return record


@contextmanager
def _client(uri: str) -> Iterator["MlflowClient"]:
    with defaulted(CLIENT_DEFAULTS), ExitStack() as stack:
        from mlflow import MlflowClient

        logger = logging.getLogger("mlflow")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        opened = stack.enter_context(_read_only(uri)) if uris.is_database(uri) else uri
        try:
            client = MlflowClient(opened)
        except Exception:  # MLflow refuses the store of an earlier version, in several ways.
            path = uris.sqlite_path(uri)
            if not (copy := path and stack.enter_context(upgraded_copy(Path(path)))):
                raise
            client = MlflowClient(uris.sqlite_uri(copy))
        yield client


@contextmanager
def _read_only(uri: str) -> Iterator[str]:
    """The URI for the client, which would create a missing database, and migrate any other."""
    from sqlalchemy import Engine, event

    def refuse_writes(connection: Any, cursor: Any, statement: str, *rest: Any) -> None:
        writes = re.match(r"\s*(CREATE|ALTER|DROP|INSERT|UPDATE|DELETE)\b", statement, re.I)
        if writes and threading.current_thread() is reader:
            raise OSError("it lacks tables of this MLflow's; `mlflow db upgrade` updates a store")

    if (path := uris.sqlite_path(uri)) is not None:
        if not Path(path).is_file():
            raise ResultsError(
                f"{uri} names no file. An absolute path has four slashes: sqlite:////path/mlflow.db"
            )
        # MLflow keeps an engine for each URI, so the query sets ours apart from a writer's.
        uri = f"{uris.sqlite_uri(Path(path).absolute())}?timeout=30"
    uris.check_database(uri)
    reader = threading.current_thread()
    event.listen(Engine, "before_cursor_execute", refuse_writes)
    try:
        yield uri
    finally:
        event.remove(Engine, "before_cursor_execute", refuse_writes)


def all_pages(search: Callable[..., Any], *given: Any, **named: Any) -> Iterator[Any]:
    """What one of MLflow's searches finds. A new entry can shift another onto a second page."""
    yield from (page := search(*given, **named))
    while page.token:
        yield from (page := search(*given, **named, page_token=page.token))


def _choose(
    experiments: list["Experiment"], wanted: str | None, where: str, guess: bool
) -> tuple["Experiment", str | None]:
    by_name = {one.name: one for one in experiments}
    active = [
        one for one in experiments if one.lifecycle_stage == "active" and one.experiment_id != "0"
    ]
    offered = [one.name for one in active if _described(one)] or [one.name for one in active]
    listing = f"It has {_listed(map(shlex.quote, offered))}." if offered else "It has none."
    if wanted is None and not (guess and len(offered) == 1):
        raise ResultsError(f"Name the sweep's experiment at {where} with --experiment. {listing}")
    name, prefix = offered[0] if wanted is None else wanted, None
    if name not in by_name and "@" in name:
        name, _, prefix = name.rpartition("@")
    if name not in by_name:
        raise ResultsError(f"{where} has no experiment {wanted!r}. {listing}")
    experiment = by_name[name]
    if experiment.lifecycle_stage == "deleted":
        raise ResultsError(
            f"The experiment {name} at {where} was deleted. "
            "`casn sync DIR` on the sweep's folder restores it."
        )
    if prefix is None:
        return experiment, None
    described = _described(experiment)
    named = [one for one in described if _name(experiment, one) == prefix]
    matches = named or [one for one in described if one.startswith(prefix)]
    if len(matches) != 1:
        choices = _choices(experiment, _described(experiment)) or "none"
        raise ResultsError(f"{wanted} names no single sweep at {where}. There are: {choices}.")
    return experiment, matches[0]


def _gather(runs: Iterable["Run"], bounds: bool) -> dict[str, _Sweep]:
    sweeps: dict[str, _Sweep] = defaultdict(_Sweep)
    for run in runs:
        tags = run.data.tags
        if SWEEP not in tags or not (IS_SUMMARY in tags or (TRIAL in tags and STARTED in tags)):
            continue
        sweep, key = sweeps[tags[SWEEP]], tags.get(TRIAL, "summary")
        if key in sweep.runs:  # A page repeats it, or two copies of a folder wrote at once.
            continue
        sweep.runs[key] = run.info.run_id
        if stored := unpack(PACKED_TRIAL, tags):
            sweep.trials.append(trial_from_stored(stored if bounds else stored | {"metrics": {}}))
        elif TRIAL in tags:
            sweep.unreadable += 1
    return sweeps


def _folder(description: dict[str, Any], uri: str) -> Path:
    """The sweep's folder if it is here. Else HOST:PATH, where it ran, which holds nothing."""
    database = uris.sqlite_path(uri)
    beside = [Path(database).absolute().parent] if database else []
    for folder in (*beside, Path(description["folder"])):
        try:
            if read_manifest(folder).id == description["manifest"]["id"]:
                return folder
        except (ResultsError, OSError):
            continue
    return Path(f"{description['host']}:{description['folder']}")


def _described(experiment: "Experiment") -> set[str]:
    names = (name for name in experiment.tags if name.startswith(PACKED_SWEEP))
    return {name.removeprefix(PACKED_SWEEP).partition(".")[0] for name in names}


def _name(experiment: "Experiment", sweep_id: str) -> str | None:
    found = unpack(PACKED_SWEEP + sweep_id, experiment.tags)
    return found["manifest"]["name"] if found else None


def _choices(experiment: "Experiment", ids: Iterable[str]) -> str:
    lines = []
    for one in ids:
        since, note = 0.0, "its tags are lost, so it needs `casn sync`"
        if found := unpack(PACKED_SWEEP + one, experiment.tags):
            since = min((e["since"] for e in found["manifest"]["environments"]), default=0.0)
            begun = time.strftime("%Y-%m-%d %H:%M", time.localtime(since))
            name, folder = found["manifest"]["name"], f"{found['host']}:{found['folder']}"
            note = f"{name}, begun {begun}, in {folder}"
        lines.append((since, f"{shlex.quote(f'{experiment.name}@{one[:SHORT_ID]}')} ({note})"))
    return _listed(line for _, line in sorted(lines, reverse=True))


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - LISTED} more" * (len(names) > LISTED)
    return ", ".join(names[:LISTED]) + more


def _cause(error: BaseException, uri: str) -> str:
    """The innermost error says it best: `Connection refused`, or `no such table`."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = uris.without_login(str(error), uri).strip()
    # The client gives the status of an answer that is not MLflow's only in its message.
    status = found[1] if (found := re.search(r"error code (\d+) != 200", str(error))) else "200"
    if "Invalid Host header" in text:
        return "it must be started with --allowed-hosts and the name by which you reach it"
    status = {"UNAUTHENTICATED": "401", "PERMISSION_DENIED": "403"}.get(text.split(":")[0], status)
    if status in ("401", "403"):
        return f"HTTP {status}: it needs a login, as in MLFLOW_TRACKING_USERNAME and _PASSWORD"
    if "Response body" in text:
        return f"HTTP {status}, and no answer of an MLflow server"
    return text.partition("\n")[0].rstrip(".")[:300] or type(error).__name__
