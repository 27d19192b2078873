"""`casn refit`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from analysis.record.wording import listed
from casn.metrics import METRICS
from casn.signals import interruptible

if TYPE_CHECKING:
    from tune.refit import FinalModel

app = typer.Typer()


@app.command()
def refit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.")],
    checkpoint: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the model.")],
    algorithm: Annotated[
        str | None,
        typer.Option(
            metavar="ROW",
            help="The row to train; casn means its best variant. By default the row with the "
            "best average.",
        ),
    ] = None,
    register: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Add the model to MLflow's model registry under this name."
        ),
    ] = None,
    members: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many models to train and average, up to 100. By default 5 on tables and "
            "fixed features, and 1 where a backbone trains.",
        ),
    ] = None,
    include_validation: Annotated[
        bool,
        typer.Option(
            "--include-validation",
            metavar="",
            help="Once the step is chosen, train a second time with the validation rows too.",
        ),
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change dataset, model.backbone, train_domains, seeds, resources, "
            "train.precision or tracking.log_models, as in resources.cpus=8. Repeatable.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", metavar="", help="Print the result as JSON.")
    ] = False,
) -> None:
    """Train one final model on all domains, with the configuration that a sweep found."""
    with interruptible("Run the same command to go on."):
        from tune import refit as final
        from tune.spec.yaml_file import parse_assignments

        model = final.refit(
            folder,
            checkpoint,
            algorithm=algorithm,
            register=register,
            members=members,
            include_validation=include_validation,
            overrides=parse_assignments(settings or ()),
        )
    if as_json:
        print(json.dumps(asdict(model), indent=2, default=str))
    else:
        saved = checkpoint.with_name(model.checkpoint.name)
        print(_summary(model, saved, include_validation))


def _summary(model: "FinalModel", checkpoint: Path, include_validation: bool) -> str:
    settings = (
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in model.hparams.items()
    )
    metric = METRICS[model.metric]
    score = f"{metric} {metric.shown(model.val_score)} on rows of those same domains"
    steps = ", ".join(str(member["step"]) for member in model.members)
    facts = {
        "trained on": listed(model.train_domains, 8) + ", validation rows too" * include_validation,
        "settings": ", ".join(settings) or "none",
        "members": f"{len(model.members)}, from seed {model.seed}, saved at step {steps}",
        "validation": score + ", before they trained" * include_validation,
        "checkpoint": checkpoint,
    }
    if model.model_uri:
        facts["MLflow"] = f"{model.model_uri} at {model.tracking_uri}"
    return "\n".join([
        f"The final model is {model.algorithm}.",
        *(f"  {name:10}  {text}" for name, text in facts.items()),
        f"\n{model.caution}",
        f"\nNext: `casn predict {shlex.quote(str(checkpoint))} INPUT`, or `casn export`.",
    ])  # fmt: skip
