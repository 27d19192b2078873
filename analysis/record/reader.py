"""Finding and reading the files of a sweep folder."""

import json
import logging
from pathlib import Path

from analysis.errors import ResultsError
from analysis.record.schema import Manifest, Trial, manifest_from_stored, trial_from_stored
from analysis.record.sweep import Record

log = logging.getLogger("casn")

FRAME = "dataframe.parquet"
"""The data, if it was given as a DataFrame."""
MANIFEST = "sweep.json"
TRIALS = "trials"
CHECKPOINTS = "checkpoints"
PREDICTIONS = "predictions"
JOBS = "jobs"


def trial_path(folder: Path, key: str) -> Path:
    return folder / TRIALS / f"{key}.json"


def checkpoint_path(folder: Path, key: str) -> Path:
    return folder / CHECKPOINTS / f"{key}.safetensors"


def predictions_path(folder: Path, key: str) -> Path:
    return folder / PREDICTIONS / f"{key}.npz"


def read_record(source: str | Path, bounds: bool = False) -> Record:
    """The sweep in a folder, which may still be running.

    Trials come without their `metrics`, or with `bounds` with the bound terms alone.
    """
    folder = Path(source).expanduser().absolute()
    manifest = read_manifest(folder)
    trials = []
    for path in sorted((folder / TRIALS).glob("[!.]*.json")):
        try:
            trial = read_trial(path)
            trial.metrics = {k: v for k, v in trial.metrics.items() if bounds and "bound/" in k}
            trials.append(trial)
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError, AttributeError):
            log.warning("%s is damaged, so its trial counts as not yet run.", path)
    return Record(folder, manifest, trials)


def read_trial(path: Path) -> Trial:
    return trial_from_stored(json.loads(path.read_bytes()))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        if folder.is_file() and folder.suffix.lower() in (".yaml", ".yml"):
            raise ResultsError(
                f"{folder} is a spec. Give the folder that `casn sweep` wrote for it, such as "
                f"runs/{folder.stem}."
            )
        fault = "is not a folder" if folder.exists() else "does not exist"
        fault = f"has no {MANIFEST}" if folder.is_dir() else fault
        raise ResultsError(f"{folder} {fault}. Give the output folder of `casn sweep`.")
    try:
        return manifest_from_stored(json.loads(path.read_bytes()))
    except ResultsError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ResultsError(
            f"{path} is damaged or is not CaSN's. Restore it, or use another folder."
        ) from error
