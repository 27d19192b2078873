"""The commands that send a sweep to a cluster. Each imports its libraries when it runs."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from casn.errors import InputError
from casn.signals import interruptible
from tune.cli.options import Settings, SpecFile, TrackingUri

app = typer.Typer()
jobs = typer.Typer(no_args_is_help=True, help="Watch or cancel a job of `casn submit --to ray`.")
app.add_typer(jobs, name="job")


class Target(StrEnum):
    RAY = "ray"
    SLURM = "slurm"
    KUBERAY = "kuberay"


SIZE = ("gpus", "cpus", "memory", "workers")
OPTIONS = {
    Target.RAY: ("address", "wait_for_nodes"),
    Target.SLURM: (*SIZE, "nodes", "partition", "account", "time", "setup", "directive"),
    Target.KUBERAY: (*SIZE, "image", "volume", "namespace", "secret"),
}
RAY, SLURM, KUBERAY, BOTH = "Ray Jobs", "Slurm", "KubeRay", "Slurm and KubeRay"
ADDRESS_HELP = (
    "The address of Ray's dashboard. By default RAY_API_SERVER_ADDRESS, then RAY_ADDRESS, then "
    "port 8265 of this machine."
)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="The id that `casn submit` printed.")]
Address = Annotated[str | None, typer.Option(metavar="URL", help=ADDRESS_HELP)]


def _option(panel: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, **limits)


@app.command()
def submit(
    context: typer.Context,
    spec: SpecFile,
    to: Annotated[
        Target,
        typer.Option(metavar="|".join(Target), case_sensitive=False, help="The kind of cluster."),
    ],
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", metavar="", help="Print the job, script or manifest, and submit nothing."
        ),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            readable=False,
            help="The sweep folder on the cluster; by default runs/NAME, here or on the volume.",
        ),
    ] = None,
    settings: Settings = None,
    redo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROW",
            help="Set this row's trials aside and run it afresh. A job that restarts does not do"
            " so again. Repeatable.",
        ),
    ] = None,
    tracking_uri: TrackingUri = None,
    address: Annotated[str | None, _option(RAY, "URL", ADDRESS_HELP)] = None,
    wait_for_nodes: Annotated[
        float | None,
        _option(RAY, "SECONDS", "How long to wait for a node that fits a trial to join.", min=0),
    ] = None,
    gpus: Annotated[
        int | None, _option(BOTH, "N", "The GPUs for each node or worker.", min=0)
    ] = None,
    cpus: Annotated[
        int | None, _option(BOTH, "N", "The CPUs for each node or worker.", min=1)
    ] = None,
    memory: Annotated[
        str | None, _option(BOTH, "SIZE", "The memory for each node or worker, as in 32G.")
    ] = None,
    workers: Annotated[
        int | None,
        _option(
            BOTH,
            "N",
            "The number of separate worker jobs or pods, which join as they start.",
            min=1,
        ),
    ] = None,
    nodes: Annotated[
        int | None, _option(SLURM, "N", "The number of nodes in a single job.", min=1)
    ] = None,
    partition: Annotated[
        str | None, _option(SLURM, "NAME", "The partition (queue) to submit to.")
    ] = None,
    account: Annotated[str | None, _option(SLURM, "NAME", "The account to charge.")] = None,
    time: Annotated[
        str | None,
        _option(
            SLURM,
            "LIMIT",
            "The time limit, as in 12:00:00. A job that reaches it is requeued, and resumes.",
        ),
    ] = None,
    setup: Annotated[
        list[str] | None,
        _option(
            SLURM,
            "LINE",
            "A line of shell code to run first, such as 'module load cuda'. Repeatable.",
        ),
    ] = None,
    directive: Annotated[
        list[str] | None,
        _option(
            SLURM,
            "TEXT",
            "One more sbatch option, as in --directive=--qos=long. Begin it with head: or "
            "workers: to limit it to those jobs. Repeatable.",
        ),
    ] = None,
    image: Annotated[
        str | None,
        _option(
            KUBERAY, "NAME", "The pods' image, built from the Dockerfile; by default casn:VERSION."
        ),
    ] = None,
    volume: Annotated[
        str | None,
        _option(
            KUBERAY,
            "CLAIM:PATH",
            "The shared volume and where the pods mount it; by default casn:/data.",
        ),
    ] = None,
    namespace: Annotated[
        str | None, _option(KUBERAY, "NAME", "The namespace to run in; by default kubectl's.")
    ] = None,
    secret: Annotated[
        str | None,
        _option(KUBERAY, "NAME", "A Secret whose keys become environment variables in every pod."),
    ] = None,
) -> None:
    """Send a sweep to a cluster. Submitting it again resumes or extends it."""
    _refuse_other_options(to, context.params)
    with interruptible("Check whether the job reached the cluster before you submit it again."):
        from tune.spec.loader import load_spec
        from tune.spec.yaml_file import parse_assignments
        from tune.tracking.uris import choose_uri

        checked = load_spec(spec, parse_assignments(settings or ()))
        uri = choose_uri(tracking_uri, checked.tracking.uri)
        checked = load_spec(checked, {"tracking.uri": uri})
        # Not `resolve`: this machine's symbolic links say nothing about the cluster's.
        folder = Path(os.path.abspath(os.path.expanduser(out or Path("runs", checked.name))))  # noqa: PTH100, PTH111
        size: dict[str, Any] = {name: context.params[name] for name in SIZE}
        if to is Target.RAY:
            from cluster import ray_jobs

            ray_jobs.submit(checked, folder, address, dry_run, wait_for_nodes, redo or ())
        elif to is Target.SLURM:
            from cluster.slurm.options import SlurmOptions
            from cluster.slurm.submit import submit as submit_to_slurm

            allocation = SlurmOptions(
                partition=partition,
                account=account,
                time=time,
                nodes=nodes,
                setup=tuple(setup or ()),
                directives=tuple(directive or ()),
                **size,
            )
            submit_to_slurm(checked, folder, allocation, dry_run, redo or ())
        else:
            from cluster import kuberay

            pods = kuberay.KubeRayOptions(
                image=image, volume=volume, namespace=namespace, secret=secret, **size
            )
            kuberay.submit(checked, folder if out else None, pods, dry_run, redo or ())


def _refuse_other_options(target: Target, given: dict[str, Any]) -> None:
    for name, value in given.items():
        owners = [one for one, names in OPTIONS.items() if name in names]
        if owners and target not in owners and value not in (None, (), []):
            fix = "Remove it"
            if name in ("gpus", "cpus"):
                fix += f", or give each trial its share with --set resources.{name}=N"
            raise InputError(
                f"--{name.replace('_', '-')} is an option of --to {' and '.join(owners)}, "
                f"not of {target}. {fix}."
            )


@jobs.command()
def status(job: JobId, address: Address = None) -> None:
    """Print a job's state and its sweep folder."""
    with interruptible():
        from cluster import ray_jobs

        ray_jobs.print_status(job, address)


@jobs.command()
def logs(
    job: JobId,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow",
            "-f",
            metavar="",
            help="Keep printing until the job ends, and exit with its status.",
        ),
    ] = False,
    address: Address = None,
) -> None:
    """Print a job's progress, and its table once it is done."""
    with interruptible("The job goes on."):
        from cluster import ray_jobs

        exit_status = ray_jobs.print_log(job, address, follow)
    raise typer.Exit(exit_status)


@jobs.command()
def cancel(job: JobId, address: Address = None) -> None:
    """Stop a job, once its running trials have saved their state."""
    with interruptible("`casn job status` says whether the job has stopped."):
        from cluster import ray_jobs

        ray_jobs.cancel(job, address)


@jobs.command("redo", hidden=True)
def redo_once(
    sweep: list[str],
    job: Annotated[str, typer.Option("--id")],
    out: Annotated[Path, typer.Option()],
    rows: Annotated[list[str], typer.Option("--row")],
) -> None:
    """Within a job: become `casn SWEEP`, with --redo where that loses none of the job's trials."""
    from cluster.redo import rows_for_this_start

    redo = [f"--redo={row}" for row in rows_for_this_start(out, job, rows)]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "casn", *sweep, *redo])
