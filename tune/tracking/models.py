"""Checkpoints as MLflow's logged models: each cell's winner, and the final model of a sweep."""

import hashlib
import json
import logging
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.record.mlflow_tags import LENGTH, SWEEP
from analysis.record.rules import SelectedTrial
from analysis.record.sweep import Record
from analysis.selection.outcomes import outcome
from analysis.selection.winners import checkpoint_of
from analysis.sources.mlflow import all_pages
from casn.errors import InputError, first_line
from tune.spec.schema import stored_spec
from tune.tracking import runs
from tune.tracking.client import mlflow_session, open_client, unpooled
from tune.tracking.experiment import Experiment
from tune.tracking.uris import describe_failure, local_path, store_of

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run

MODEL = "model"
"""The folder among a winner's artifacts. MLflow finds runs:/RUN/model there, or else only as a
logged model of this very name."""
FINAL = "casn.final"
"""On a final model and its run, the sweep's id. They lack SWEEP, so the mirror passes them by."""
CHECKSUM = "casn.sha256"
"""On a final model's run, that of its checkpoint."""
VERSIONS = "mlflow.modelVersions"
"""A model's page shows the registered versions in this tag, which only a server sets by itself."""
log = logging.getLogger("casn")


@dataclass(frozen=True, kw_only=True)
class _Model:
    name: str
    checkpoint: Path
    tags: dict[str, str]
    parameters: dict[str, str]
    scores: list[runs.Point]
    step: int
    link: bool
    """A link to a user's own file would let a later write change a registered model."""


def log_winners(
    client: "MlflowClient", experiment: str, record: Record, run_ids: Mapping[str, str]
) -> Iterator[None]:
    """Give the winner of each cell that has ended its model, and take a beaten trial's away."""
    if not stored_spec(record.manifest).tracking.log_models:
        return
    outcomes = [outcome(record, cell) for cell in record.cells]
    winners = {
        run_ids[one.winner.trial.key]: (one.winner, one.counts["pending"])
        for one in outcomes
        if one.winner and one.winner.trial.key in run_ids
    }
    logged = _logged(client, experiment, SWEEP, record.manifest.id)
    for run, beaten in logged.items():
        if run not in winners and not _is_registered(client, run):
            _remove(client, beaten)
    unfit: dict[str, str] = {}
    for run, (winner, pending) in winners.items():
        if pending or _is_whole(logged.get(run)):
            continue
        try:
            log_winner(client, record, winner, run, logged.get(run))
        except InputError as error:  # It is about this checkpoint, and not about MLflow.
            unfit[winner.trial.name] = first_line(error)
        yield
    if unfit:
        name, cause = next(iter(unfit.items()))
        others = f" Nor have {len(unfit) - 1} other winners." if len(unfit) > 1 else ""
        log.warning("%s has no MLflow model: %s.%s", name, cause, others)


def log_winner(
    client: "MlflowClient",
    record: Record,
    winner: SelectedTrial,
    run: str,
    begun: "LoggedModel | None" = None,
) -> None:
    if not (checkpoint := checkpoint_of(record, winner)):
        return
    trial = winner.trial
    model = _Model(
        name=trial.name,
        checkpoint=checkpoint,
        tags={SWEEP: record.manifest.id},
        parameters=runs.parameters(trial),
        scores=list(runs.selected_points(trial, runs.run_state(record, trial, True))),
        step=winner.step,
        link=True,
    )
    source = client.get_run(run)
    upload = partial(client.log_artifacts, run, artifact_path=MODEL)
    saved = _save(model, f"{source.info.artifact_uri}/{MODEL}", upload)
    _log_model(client, source, model, begun, saved)


def has_winners(client: "MlflowClient", experiment: str, sweep: str) -> bool:
    return bool(_logged(client, experiment, SWEEP, sweep))


def check_registry(record: Record) -> None:
    """Fail now, rather than after training, if no model could be registered."""
    uri = store_of(record)
    try:
        with mlflow_session():
            client = open_client(record.folder, uri)
            with unpooled(client.tracking_uri):
                client.search_registered_models(max_results=1)
    except Exception as error:  # MLflow passes on its stores' and its network's own kinds.
        raise InputError(
            f"{describe_failure(record.folder, uri, error)} Mend that, or leave --register out."
        ) from None


def log_final_model(
    record: Record,
    checkpoint: Path,
    params: Mapping[str, Any],
    metrics: Mapping[str, float],
    note: str,
    register: str | None,
    *,
    resume: bool = False,
) -> str:
    """Add a run with this model to the sweep's experiment. Gives the URI that loads the model.

    To `resume` adds only what an earlier call for the same checkpoint has left undone.
    """
    uri, sweep = store_of(record), record.manifest
    try:
        with mlflow_session():
            from mlflow.entities import Param

            client = open_client(record.folder, uri)
            experiment = Experiment(client, record.folder, sweep).id
            source = _final_run(client, experiment, record, checkpoint, note, resume)
            run, when = source.info.run_id, source.info.start_time
            model = _Model(
                name=f"final-{sweep.name}",
                checkpoint=checkpoint,
                tags={FINAL: sweep.id},
                parameters=runs.as_parameters(params),
                scores=[runs.Point(k, v, when, 0) for k, v in metrics.items() if math.isfinite(v)],
                step=0,
                link=False,
            )
            parameters = [Param(*one) for one in model.parameters.items()]
            client.log_batch(run, params=parameters, synchronous=True)
            client.log_inputs(run, [runs.dataset_input(sweep)])
            logged = _logged(client, experiment, FINAL, sweep.id).get(run)
            if not (logged and _is_whole(logged)):
                logged = _log_model(client, source, model, logged)
            address = _register(client, logged, register, note) if register else logged.model_uri
            client.set_terminated(run, "FINISHED")
            return address
    except Exception as error:  # MLflow passes on its stores' and its network's own kinds.
        raise InputError(
            f"{describe_failure(record.folder, uri, error)} The model is saved as {checkpoint}. "
            "Mend that, and the same command logs it without training again."
        ) from None


def _final_run(
    client: "MlflowClient", experiment: str, record: Record, file: Path, note: str, resume: bool
) -> "Run":
    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    if resume and (found := client.search_runs([experiment], f"tags.`{CHECKSUM}` = '{checksum}'")):
        return found[0]  # The latest.
    name = runs.shortened(f"final model of {record.manifest.name}")
    tags = {runs.NAME: name, runs.NOTE: note[:LENGTH], FINAL: record.manifest.id}
    run = client.create_run(experiment, tags=tags | {CHECKSUM: checksum})
    client.set_terminated(
        run.info.run_id, "FAILED"
    )  # Until it is whole: no kill leaves it running.
    return run


def _log_model(
    client: "MlflowClient",
    source: "Run",
    model: _Model,
    begun: "LoggedModel | None",
    saved: Path | None = None,
) -> "LoggedModel":
    """Each step can be repeated, so this also completes a model that was begun or lost files."""
    from mlflow.entities import LoggedModelOutput, Metric

    run, name = source.info.run_id, re.sub(r"""[/:.%"']""", "_", runs.shortened(model.name))
    logged = begun or client.create_logged_model(
        source.info.experiment_id, name, run, model.tags, model.parameters
    )
    upload = partial(client.log_model_artifacts, logged.model_id)
    _save(model, logged.artifact_location, upload, saved)
    scores = [Metric(*one, model_id=logged.model_id) for one in model.scores]
    client.log_batch(run, scores, synchronous=True)
    outputs = source.outputs.model_outputs if source.outputs else []
    if all(one.model_id != logged.model_id for one in outputs):
        client.log_outputs(run, [LoggedModelOutput(logged.model_id, model.step)])
    return client.finalize_logged_model(logged.model_id, "READY")


def _save(
    model: _Model, location: str, upload: Callable[[str], None], saved: Path | None = None
) -> Path | None:
    """Gives its folder, if that is on this machine. Linking one that is `saved` is quicker."""
    from tune.export.mlflow_model import save_model

    if place := local_path(location):  # An upload would copy the checkpoint.
        shutil.rmtree(place, ignore_errors=True)
        if saved:
            shutil.copytree(saved, place, copy_function=_link_or_copy)
        else:
            save_model(model.checkpoint, place, link=model.link)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            save_model(model.checkpoint, Path(scratch, MODEL), link=True)
            upload(str(Path(scratch, MODEL)))
    return place


def _link_or_copy(source: str, target: str) -> None:
    try:
        Path(target).hardlink_to(source)
    except OSError:  # Another disk, or one without links.
        shutil.copy(source, target)


def _logged(
    client: "MlflowClient", experiment: str, tag: str, sweep: str
) -> dict[str, "LoggedModel"]:
    """By their runs' ids."""
    found = all_pages(client.search_logged_models, [experiment], f"tags.`{tag}` = '{sweep}'")
    return {model.source_run_id: model for model in found}


def _is_whole(model: "LoggedModel | None") -> bool:
    if model is None or model.status != "READY":
        return False
    place = local_path(model.artifact_location)
    # On a server's own disk, it is not ours to see.
    return not (place and place.parents[2].is_dir()) or (place / "MLmodel").exists()


def _is_registered(client: "MlflowClient", run: str) -> bool:
    from mlflow import MlflowException

    try:
        with unpooled(client.tracking_uri):
            return bool(client.search_model_versions(f"run_id = '{run}'"))
    except MlflowException:  # Not every registry can be searched so, and then it may be.
        return True


def _remove(client: "MlflowClient", model: "LoggedModel") -> None:
    """With its run's copy. Files that are not on this machine stay."""
    place = local_path(model.artifact_location)
    if place and place.parent.name == model.model_id:
        for folder in (place.parent, place.parents[2] / model.source_run_id / "artifacts" / MODEL):
            shutil.rmtree(folder, ignore_errors=True)
    client.delete_logged_model(model.model_id)


def _register(client: "MlflowClient", model: "LoggedModel", name: str, note: str) -> str:
    """Once under each name. `mlflow.register_model` would use the process's tracking URI."""
    from mlflow import MlflowException

    with unpooled(client.tracking_uri):
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if "ALREADY_EXISTS" not in error.error_code:
                raise
    # A database's registry would look a models:/ source up at the process's tracking URI too.
    source, run = model.artifact_location, model.source_run_id
    versions = all_pages(client.search_model_versions, f"name = '{name}'")
    version = next((one for one in versions if one.run_id == run), None)
    version = version or client.create_model_version(
        name, source, run, description=note[:LENGTH], model_id=model.model_id
    )
    shown = [one for one in json.loads(model.tags.get(VERSIONS, "[]")) if one["name"] != name]
    shown.append({"name": name, "version": version.version})
    client.set_logged_model_tags(model.model_id, {VERSIONS: json.dumps(shown)})
    return f"models:/{name}/{version.version}"
