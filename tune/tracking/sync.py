"""MLflow as a mirror of the record: the trials' runs, the summary and the winners' models."""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from analysis.record.links import LINKS
from analysis.record.mlflow_tags import IS_SUMMARY, LENGTH
from analysis.record.mlflow_uris import DATABASE, public_server, without_secrets
from analysis.record.reader import read_record
from analysis.record.rules import SelectedTrial
from analysis.record.schema import Manifest
from analysis.record.sweep import Record
from analysis.selection.winners import BestTrials
from casn.files import write_atomically
from tune.spec.schema import stored_spec
from tune.storage.lock import locked
from tune.storage.report import REPORT, TABLES, write_report, write_tables
from tune.tracking.client import mlflow_session, open_client
from tune.tracking.experiment import Experiment
from tune.tracking.models import has_winners, log_winner, log_winners
from tune.tracking.runs import GIVEN_NOTE, NAME, NOTE, run_states, shortened
from tune.tracking.uris import ARTIFACTS, describe_cause, describe_failure
from tune.tracking.writer import FINISHED, SUMMARY, KnownRun, RunWriter

GAP = "&emsp;"


def sync_folder(folder: Path, uri: str | None) -> str:
    """Write the runs, the tables and the report again, and say what MLflow holds."""
    with locked(folder):
        record = read_record(folder)
        write_tables(record)
        try:
            with _explained(folder, uri):
                mirror = sync(record, uri)
        finally:
            write_report(folder)  # It links to the runs, and the summary holds it.
        with _explained(folder, uri), mlflow_session():
            mirror.put_summary()
            mirror.write_links()
            for _ in mirror.put_models(record):
                pass
    if refusal := mirror.refusal():
        raise OSError(refusal)
    where = without_secrets(uri) if uri else folder / DATABASE
    return f"{where} has all {len(record.everything())} trials of {record.manifest.name}."


@contextmanager
def _explained(folder: Path, uri: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # MLflow passes on its stores' and its network's own kinds.
        raise OSError(describe_failure(folder, uri, error)) from None


@mlflow_session()
def sync(record: Record, uri: str | None) -> "MlflowSync":
    """Fill or repair the trials' runs. The caller holds the folder's lock, so no trial runs."""
    mirror = MlflowSync(record.folder, record.manifest, uri)
    for state in run_states(record, BestTrials(record)):
        mirror.runs.put(state)
    mirror.runs.stop_others()
    mirror.write_links()
    return mirror


class MlflowSync:
    """A connection to the sweep's experiment. After any error, make a new one."""

    def __init__(self, folder: Path, manifest: Manifest, uri: str | None) -> None:
        self.folder, self.manifest, self.uri = folder, manifest, uri
        self.client = open_client(folder, uri)
        self.experiment = Experiment(self.client, folder, manifest)
        self.runs = RunWriter(self.client, self.experiment.id, folder, manifest)
        # Runs that were set aside go first, so that none is read under the new manifest.
        self.experiment.describe(len(self.runs.ended))

    @mlflow_session()
    def put_summary(self) -> None:
        files = [self.folder / name for name in (*TABLES, REPORT) if (self.folder / name).exists()]
        sweep, now = self.manifest.name, time.time()
        name = SUMMARY if self.experiment.name == sweep else shortened(f"{SUMMARY} of {sweep}")
        run = self.runs.known.get(SUMMARY)
        run = run or self.runs.create(SUMMARY, {NAME: name, IS_SUMMARY: "true"}, now)
        self.runs.end(run, FINISHED, now)  # Before any upload, which may fail.
        note = summary_note(files[0].read_text(encoding="utf-8"))
        self.runs.reword(run, NOTE, self._given_notes(run), note)
        self.runs.tag(run, {GIVEN_NOTE: note})
        self.experiment.lead_to(run.id)
        self.experiment.describe(len(self.runs.ended))
        for file in files:
            if self.uri:
                self.client.log_artifact(run.id, str(file))
            else:  # The client remembers where a run's artifacts were before a move or a copy.
                place = self.folder / ARTIFACTS / run.id / "artifacts"
                write_atomically(place / file.name, file.read_bytes())

    def _given_notes(self, run: KnownRun) -> list[str | None]:
        """Where a stored summary does not say what we last wrote, its own table does."""
        if NOTE in run.tags and GIVEN_NOTE not in run.tags:
            with tempfile.TemporaryDirectory() as scratch, suppress(Exception):
                file = self.client.download_artifacts(run.id, TABLES[0], scratch)
                return [table := Path(file).read_text(encoding="utf-8"), summary_note(table)]
        return [run.tags.get(GIVEN_NOTE)]

    @cached_property
    def logs_early(self) -> bool:
        sweep = self.manifest
        return (
            self.uri is None  # An upload would hold up the running trials' curves.
            and stored_spec(sweep).tracking.log_models
            and not has_winners(self.client, self.experiment.id, sweep.id)  # None to take away.
        )

    def put_model_early(self, record: Record, winner: SelectedTrial) -> None:
        """While other cells train. `put_models` does whatever this leaves, and reports errors."""
        if self.logs_early:
            try:
                log_winner(self.client, record, winner, self.runs.known[winner.trial.key].id)
            except Exception:
                self.logs_early = False

    def put_models(self, record: Record) -> Iterator[None]:
        """It yields after each, so that the caller can tell a long upload from a hung one."""
        return log_winners(self.client, self.experiment.id, record, self.runs.ended)

    def write_links(self) -> None:
        ids = self.runs.ended
        if summary := self.runs.known.get(SUMMARY):
            ids[SUMMARY] = summary.id
        links = {"server": public_server(self.uri), "experiment": self.experiment.id, "runs": ids}
        write_atomically(self.folder / LINKS, json.dumps(links).encode(), durable=False)

    def refusal(self) -> str | None:
        if not (refused := self.runs.refused):
            return None
        key, error = next(iter(refused.items()))
        return (
            f"MLflow refused {len(refused)} of the trials' runs, and has the others. "
            f"For the trial {key}, it said: {describe_cause(self.uri, error)}."
        )


def summary_note(table: str) -> str:
    """The summary's description, which its page shows first, with no room between columns."""
    text = "\n".join(map(_spaced, table.splitlines()))
    if len(text) > LENGTH:
        text = text[:LENGTH].rpartition("\n")[0] + f"\n\n{TABLES[0]} has the rest, and all notes."
    return text


def _spaced(line: str) -> str:
    if not line.startswith("| ") or set(line) <= set("|- "):
        return line
    return re.sub(r" +\|", f"{GAP} |", line)
