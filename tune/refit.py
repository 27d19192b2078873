"""One final model from a sweep: choose a configuration, train it on all domains, and log it."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.errors import ResultsError
from analysis.record.schema import Manifest
from analysis.record.sweep import Record
from analysis.record.wording import listed
from analysis.selection.final import FinalChoice, choose_final
from analysis.selection.retrain import deployment_settings
from analysis.sources.open import open_record
from analysis.tables.build import Table, build_table
from casn.errors import InputError
from casn.files import write_new
from casn.hashing import digest
from casn.inference.checkpoint import Checkpoint, read_checkpoint
from casn.inference.evaluation import what_to_expect
from casn.metrics import METRICS
from casn.training.final import fit_final
from tune.search.plan import open_data
from tune.search.queue import TrialRequest
from tune.search.samplers import default_config
from tune.search.space import AlgorithmSpec, resolve_rows
from tune.spec.loader import load_spec
from tune.spec.resolve import resolve
from tune.spec.schema import Spec
from tune.tracking.models import check_registry, log_final_model
from tune.tracking.uris import tracking_uri
from tune.train import Run, check_writable, new_run
from tune.trial import describe_error, training_of

CHANGEABLE = (
    "dataset", "model.backbone", "train_domains", "seeds", "resources", "train.precision",
    "tracking.log_models",
)  # fmt: skip
"""Where and on what it runs. The rest is the configuration that the sweep chose."""
MODEL_NAME = re.compile(r"\w[\w.-]{0,199}")
"""What stands unchanged in a models:/ URI."""
MEMBERS, MOST_MEMBERS = 5, 100
log = logging.getLogger("casn")


@dataclass(frozen=True, kw_only=True)
class FinalModel:
    """A description of the model that `refit` trained."""

    algorithm: str
    """The row that was trained."""
    hparams: dict[str, Any]
    """Its hyperparameters, by name."""
    members: list[dict[str, int]]
    """Each member's `seed`, and the training `step` at which it was saved."""
    seed: int
    """That of the first member."""
    step: int
    """That of the first member."""
    train_domains: list[str]
    """The domains that it was trained on."""
    metric: str
    """The spec's metric, which chose the steps and the rule for choosing a class."""
    val_score: float
    """The members' mean of that metric, each on validation rows of `train_domains` that it had
    not trained on. It says nothing of a new domain."""
    held_out: dict[str, float]
    """The row's score on each held-out domain of the sweep. Those scores chose it."""
    checkpoint: Path
    """The model's file, for `load_model`."""
    model_uri: str | None
    """The model's address for `mlflow.pyfunc.load_model`, or `None` if it was not logged."""
    tracking_uri: str
    """The MLflow server or database that the sweep logs to."""
    basis: str
    """How the row and the configuration were chosen, in words."""
    caution: str
    """The range of `held_out`, and why it is no forecast for this model, in words."""


def refit(
    source: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    *,
    algorithm: str | None = None,
    register: str | None = None,
    members: int | None = None,
    include_validation: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> FinalModel:
    """Train one final model on all domains, with the configuration that a sweep found.

    It does what `casn refit` does, and logs the model to the sweep's MLflow. docs/models.md says
    how the configuration is chosen.

    Args:
        source: A sweep folder.
        checkpoint: The new file in which to save the model. If this same refit has already saved
            it, nothing is trained, and only what MLflow still lacks is logged.
        algorithm: The row to train, where `"casn"` means its best variant. By default it is the row
            with the best average.
        register: A name under which to add the model to MLflow's model registry.
        members: How many models to train and average, up to 100. By default 5 on tables and fixed
            features, and 1 where a backbone trains.
        include_validation: Once a first run has chosen the step and the calibration, train a
            second time with the validation rows too.
        overrides: Changes to the spec, as for `load_spec`. They can set `dataset`,
            `model.backbone`, `train_domains`, `seeds`, `resources`, `train.precision` and
            `tracking.log_models`.

    Returns:
        A `FinalModel`, which says what was trained.

    Example:
        >>> final = casn.refit("runs/digits", "digits.safetensors", algorithm="erm")
        >>> final.train_domains
        ['0', '15', '30', '45', '60', '75']
        >>> model = casn.load_model(final.checkpoint)
    """
    path, record = Path(checkpoint).expanduser(), open_record(os.fspath(source))
    if record.from_domainbed:
        raise ResultsError(
            "DomainBed trained these runs, so they cannot be trained again here. "
            "`casn best --json` has their hyperparameters."
        )
    if not (earlier := _saved_by_refit(path)):
        check_writable(path)
    if register is not None and not MODEL_NAME.fullmatch(register):
        raise InputError(
            f"{register!r} cannot name a registered model. Begin with a letter or a digit, and "
            "use up to 200 of them, -, _ and the full stop."
        )
    if members is not None and members not in range(1, MOST_MEMBERS + 1):
        raise InputError(f"members must be from 1 to {MOST_MEMBERS}, not {members!r}.")
    choice, table = choose_final(record, algorithm), build_table(record)
    spec, row = _final_spec(record, choice, overrides or {})
    if include_validation and default_config(row).get("averaging") == "swad":
        raise InputError(
            f"{choice.row} averages by swad, which needs validation rows that do not train. Leave "
            "--include-validation out."
        )
    if register:
        check_registry(record)
    basis = choice.how + (f" Changed for this run: {listed(overrides)}." if overrides else "")
    log.info("%s", basis)
    data = open_data(spec)
    run = new_run(resolve(spec, data), data, row, spec._first_seeds[0])
    for doubt in (*_doubts(record, choice, run.context.manifest), *table.majority_warnings):
        log.warning("%s", doubt)

    trial, model_uri = run.planned, None
    members = int(members or (MEMBERS if record.manifest.regime == "features" else 1))
    scores = _held_out(table, choice.row)
    job = digest(record.manifest.id, trial.key, members, include_validation, scores)
    sealed = earlier.header.refit if earlier else None
    if earlier and sealed and sealed == _seal(earlier, job, sealed["val_score"]):
        log.info("%s already holds this model, so nothing is trained.", path)
        header, score = earlier.header, sealed["val_score"]
    else:
        check_writable(path)
        model, score = _train(run, members, include_validation)
        held_out = {"metric": spec.metric, "scores": scores} if scores else None
        header = replace(model.header, held_out=held_out)
        header = replace(header, refit=_seal(Checkpoint(header, model.tensors), job, score))
        path = write_new(path, Checkpoint(header, model.tensors).to_bytes())
    step = header.members[0]["step"]
    caution = " ".join(filter(None, [what_to_expect(header), choice.caution]))

    if register or spec.tracking.log_models:
        facts = {"algorithm": choice.row, "seed": trial.seed, "step": step, "metric": spec.metric}
        params = (
            trial.hparams | facts | {"members": members, "include_validation": include_validation}
        )
        note, metrics = f"{basis}\n\n{caution}", {"val_score": score}
        try:
            model_uri = log_final_model(
                record, path, params, metrics, note, register, resume=bool(earlier)
            )
        except InputError as error:
            if register:
                raise
            log.warning("%s", error)
    return FinalModel(
        algorithm=choice.row,
        hparams=trial.hparams,
        members=header.members,
        seed=trial.seed,
        step=step,
        train_domains=list(trial.train_domains),
        metric=spec.metric,
        val_score=score,
        held_out=scores,
        checkpoint=path.absolute(),
        model_uri=model_uri,
        tracking_uri=tracking_uri(record),
        basis=basis,
        caution=caution,
    )


def _train(run: Run, members: int, include_validation: bool) -> tuple[Checkpoint, float]:
    """The model, and its members' mean validation score."""
    with run.started():
        try:
            model, score = fit_final(
                *training_of(TrialRequest(run.planned), run.context),
                run.share.device,
                members=members,
                include_validation=include_validation,
                report=log.info,
            )
        except (Exception, SystemExit) as error:  # A user's algorithm can raise anything.
            raise InputError(
                f"The final run failed, and nothing was saved: {describe_error(error)}. "
                "Try another row with --algorithm, or another seed with --set seeds=[N]."
            ) from error
    if score is None:
        raise InputError(
            f"No step can be chosen: validation {METRICS[run.planned.metric]} is undefined."
        )
    return model.checkpoint(), score


def _held_out(table: Table, row: str) -> dict[str, float]:
    """The row's figures in the sweep's table, as scores."""
    (line,), unit = (one for one in table.lines if one.row == row), table.metric.figure(1)
    cells = zip(table.domains, line.domains, strict=True) if table.holds_out else ()
    return {domain: cell.mean / unit for domain, cell in cells if cell.mean is not None}


def _seal(model: Checkpoint, job: str, val_score: float) -> dict[str, Any]:
    """With a hash of the job and of all the model, by which the same job knows it again."""
    content = Checkpoint(replace(model.header, refit=None), model.tensors).to_bytes()
    seal = digest(job, val_score, hashlib.sha256(content).hexdigest())
    return {"val_score": val_score, "seal": seal}


def _saved_by_refit(path: Path) -> Checkpoint | None:
    with suppress(InputError):
        if path.is_file() and (model := read_checkpoint(path)).header.refit:
            return model
    return None


def _final_spec(
    record: Record, choice: FinalChoice, overrides: Mapping[str, Any]
) -> tuple[Spec, AlgorithmSpec]:
    settings = deployment_settings(record, choice.selected.trial)
    settings["tracking"] = {"log_models": record.manifest.settings.tracking.get("log_models")}
    for key in overrides:
        if not any(f"{key.lower()}.".startswith(f"{one}.") for one in CHANGEABLE):
            raise InputError(
                f"{key} was settled by the sweep. You can set {listed(CHANGEABLE, 9)}. For other "
                "changes, write a spec with `casn best --all-domains --spec FILE`, and train that."
            )
    spec = load_spec(settings | {"name": record.manifest.name, "keep": "all"}, overrides)
    data = Path(spec.dataset)
    if "dataset" not in overrides and data.is_absolute() and not data.exists():
        raise InputError(
            f"The sweep's data {spec.dataset} is not here. Give its place with --set dataset=PATH."
        )
    (row,) = resolve_rows(spec).values()
    return spec, row


def _doubts(record: Record, choice: FinalChoice, now: Manifest) -> Iterator[str]:
    then, (row,) = record.rows[choice.row], now.planned_rows
    if choice.provisional:
        yield "The sweep is not complete, so its remaining trials could change the choice."
    if now.data.fingerprint != record.manifest.data.fingerprint:
        yield "The data is not the same as in the sweep, which chose the configuration."
    if row.version != then.version:
        yield f"The code of {choice.row} has changed since the sweep."
    if (row.backbone or {}).get("weights") != (then.backbone or {}).get("weights"):
        yield "The backbone's weights are not the same as in the sweep."
