"""Writing the sweep folder: one process at a time, and each file whole or not at all."""

import errno
import itertools
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

from analysis.record.reader import (
    CHECKPOINTS,
    FRAME,
    JOBS,
    MANIFEST,
    PREDICTIONS,
    TRIALS,
    checkpoint_path,
    predictions_path,
    trial_path,
)
from analysis.record.schema import Trial
from analysis.record.sweep import Record
from analysis.selection.winners import BestTrials
from casn.errors import InputError
from casn.files import PARTIAL_SUFFIX, cache_root, write_atomically
from tune.events import Listener, TrialResult
from tune.storage.lock import LOCK, PULSE, Lease
from tune.storage.report import REPORT, SET_ASIDE, TABLES, write_tables
from tune.storage.snapshots import SIGNAL, SNAPSHOTS, remove_snapshots, snapshot_path

RESERVE, RESERVE_BYTES = ".reserve", 2**21
FULL = (errno.ENOSPC, errno.EDQUOT)
BEFORE_MANIFEST = (LOCK, PULSE, RESERVE, JOBS, FRAME, ".DS_Store")
log = logging.getLogger("casn")


def check_folder(folder: Path) -> None:
    """Refuse a place that is neither new, nor empty, nor a sweep's."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Choose another folder with --out.")
    if nearest != folder or (folder / MANIFEST).exists():
        return
    others = sorted(
        path.name
        for path in folder.iterdir()
        if path.name not in BEFORE_MANIFEST
        and not (path.name == SNAPSHOTS and (path / SIGNAL).exists())
        and path.suffix != PARTIAL_SUFFIX
    )
    if others:
        raise InputError(
            f"{folder} is not a sweep folder, and holds {others[0]}. "
            "Choose a new or empty folder with --out."
        )


@contextmanager
def room_kept(folder: Path) -> Iterator[None]:
    """Hold back some disk space, so that a trial that finds the disk full is still recorded."""
    try:
        # Zeros might be compressed.
        write_atomically(folder / RESERVE, os.urandom(RESERVE_BYTES), durable=False)
        yield
    except OSError as error:
        if error.errno not in FULL:
            raise
        raise OSError(
            f"The disk is full ({error.filename or _fullest(folder)}). Finished trials are saved. "
            "Free some space, and run the same command to resume."
        ) from error
    finally:
        (folder / RESERVE).unlink(missing_ok=True)


def _fullest(folder: Path) -> str:
    """For an error that names no file: the places that a sweep writes to, and that lack room."""
    places = [one for one in (folder, cache_root(), Path(tempfile.gettempdir())) if one.exists()]
    full = [one for one in places if shutil.disk_usage(one).free < RESERVE_BYTES]
    return " or ".join(map(str, full or places))


class FolderWriter(Listener):
    """Entering it brings the folder in line with the record, whatever the last writer left."""

    def __init__(self, record: Record, aside: Sequence[Trial], lease: Lease) -> None:
        self.record, self.folder, self.aside, self.lease = record, record.folder, aside, lease
        self.keep, self.best = record.manifest.settings.keep, BestTrials(record)

    def __enter__(self) -> Self:
        self.lease.check()
        folder, manifest = self.folder, self.record.manifest
        # Trials move before the manifest changes, so that none is ever read under the wrong one.
        if self.aside:
            self._set_aside()
        for name in (*TABLES, REPORT):
            (folder / name).unlink(missing_ok=True)
        write_atomically(folder / MANIFEST, json.dumps(asdict(manifest), indent=1).encode())
        for place in (folder, folder / TRIALS, folder / CHECKPOINTS, folder / PREDICTIONS):
            for leftover in place.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
        saved = {
            path.stem for name in (CHECKPOINTS, PREDICTIONS) for path in (folder / name).glob("*")
        }
        self._drop_losers(trial for trial in self.record.planned() if trial.key in saved)
        return self

    def on_trial_end(self, result: TrialResult) -> None:
        self.lease.check()
        trial, files = result.trial, self._files_to_keep(result)
        try:
            # Its files go first and the beaten trial's last, so a crash leaves a winner its own.
            for path, content in files.items():
                write_atomically(path, content)
            self._add(trial)
        except OSError as error:
            if error.errno not in FULL:
                raise
            (self.folder / RESERVE).unlink(missing_ok=True)
            self._add(trial)  # That may free the room that the checkpoint lacked.
            try:
                for path in (path for path in files if not path.exists()):
                    write_atomically(path, files[path])
            except OSError:
                log.warning(
                    "The checkpoint of %s did not fit. `casn best` says how to train it again.",
                    trial.name,
                )
            raise

    def on_sweep_end(self) -> None:
        self.lease.check()
        remove_snapshots(self.folder)
        write_tables(self.record)

    def _files_to_keep(self, result: TrialResult) -> dict[Path, bytes]:
        trial = result.trial
        offered = {checkpoint_path: result.checkpoint, predictions_path: result.predictions}
        files = {at(self.folder, trial.key): content for at, content in offered.items() if content}
        if not files or self.keep == "all":
            return files
        winner = self.record.rule.select([*self.best.kept[trial.cell].values(), trial])
        return files if winner and winner.trial is trial else {}

    def _set_aside(self) -> None:
        folder, now = self.folder, f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9}"
        destination = folder / SET_ASIDE / now
        write_atomically(destination / MANIFEST, (folder / MANIFEST).read_bytes())
        places = trial_path, checkpoint_path, predictions_path
        for trial, locate in itertools.product(self.aside, places):
            if locate(folder, trial.key).exists():
                locate(destination, trial.key).parent.mkdir(exist_ok=True)
                locate(folder, trial.key).rename(locate(destination, trial.key))
        log.info("Set %d trials aside in %s.", len(self.aside), folder / SET_ASIDE)

    def _add(self, trial: Trial) -> None:
        content = json.dumps(vars(trial), allow_nan=False, separators=(",", ":"))
        write_atomically(trial_path(self.folder, trial.key), content.encode())
        self.record.add(replace(trial, metrics={}))
        snapshot_path(self.folder, trial.key).unlink(missing_ok=True)
        self._drop_losers(self.best.add(self.record, trial))

    def _drop_losers(self, trials: Iterable[Trial]) -> None:
        kept = self.best.kept
        for trial in trials:
            if self.keep != "all" and trial.cell in kept and trial.key not in kept[trial.cell]:
                predictions_path(self.folder, trial.key).unlink(missing_ok=True)
                if self.keep == "winners":
                    checkpoint_path(self.folder, trial.key).unlink(missing_ok=True)
