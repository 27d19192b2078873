"""A sweep from start to end: check everything, then run what the folder lacks."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.env import PRIVACY, defaulted
from analysis.record.reader import FRAME, MANIFEST, read_record
from analysis.record.schema import Plan, Trial
from analysis.record.sweep import Record
from analysis.results import Results
from analysis.tables.build import left_out
from analysis.tables.seeds import with_more_seeds
from casn.data.dataset import Dataset
from casn.errors import InputError
from casn.files import write_atomically
from tune.driver import Driver, Executor, Observers, default_observers
from tune.search.checks import domain_warnings, spec_warnings
from tune.search.plan import make_plan, open_data
from tune.search.space import AlgorithmSpec, resolve_rows, rows_to_redo
from tune.spec.backbones import Networks, load_networks, with_notes
from tune.spec.loader import load_spec
from tune.spec.model import backbone_name
from tune.spec.resolve import resolve
from tune.spec.schema import Spec
from tune.storage.folder import check_folder, room_kept
from tune.storage.lock import locked
from tune.storage.manifest import new_manifest
from tune.storage.resume import begun_sweep, continue_record, rows_to_keep, with_stored_values
from tune.tracking.uris import choose_uri

SpecSource = str | os.PathLike[str] | Mapping[str, Any] | Spec
log = logging.getLogger("casn")


def run_sweep(
    spec: SpecSource,
    out: str | os.PathLike[str] | None = None,
    *,
    redo: str | Iterable[str] = (),
    address: str | None = None,
    tracking_uri: str | None = None,
    wait_for_nodes: float | None = None,
) -> Results:
    """Run, resume or extend a sweep, as `casn sweep` does.

    Args:
        spec: The path of a YAML file, a mapping with the same keys, or a `Spec`.
        out: The sweep folder, by default `runs/NAME`. Trials that it already has do not run again.
        redo: The rows whose trials to set aside and run afresh.
        address: A Ray cluster to join, as `HOST:PORT` or `auto`. Without it or `RAY_ADDRESS`, Ray
            starts on this machine, unless you have already called `ray.init`.
        tracking_uri: An MLflow server or database, in place of the spec's `tracking.uri`.
        wait_for_nodes: How many seconds a cluster may take to add a node that fits a trial.

    Returns:
        The sweep's `Results`. Failed trials raise nothing, so check `Results.complete`.

    Raises:
        InputError: The spec, the data or an argument is wrong.

    Example:
        >>> spec = {
        ...     "dataset": "rotated-digits",
        ...     "algorithms": ["erm", "casn-base"],
        ...     "test_domains": ["0", "75"],
        ...     "seeds": [0],
        ...     "search": {"trials": 2},
        ...     "train": {"steps": 101, "eval_every": 50},
        ... }
        >>> results = casn.run_sweep(spec, "runs/digits")
        >>> results.complete
        True
    """
    return Results(prepare(spec, out, redo, address, tracking_uri).run(wait_for_nodes))


@defaulted(PRIVACY)
def prepare(
    source: SpecSource,
    out: str | os.PathLike[str] | None,
    redo: str | Iterable[str],
    address: str | None,
    tracking_uri: str | None,
    dry_run: bool = False,
) -> "Sweep":
    """Check the input, the cheapest parts first. Nothing is started or written."""
    spec = load_spec(source)
    spec = load_spec(spec, {"tracking.uri": choose_uri(tracking_uri, spec.tracking.uri)})
    folder = Path(out or Path("runs", spec.name)).expanduser().absolute()
    check_folder(folder)
    if spec._frame is not None:
        spec = spec.model_copy(update={"dataset": str(folder / FRAME)})
    if begun := begun_sweep(folder):
        spec = with_stored_values(spec, begun.manifest)
    redo = [redo] if isinstance(redo, str) else list(redo)
    rows_to_redo(redo, resolve_rows(spec, rows_to_keep(begun, spec, redo)))  # Before the slow data.
    address = address or os.environ.get("RAY_ADDRESS")
    from tune.execution.connect import check_reachable  # Ray is imported under PRIVACY.

    try:
        check_reachable(spec, address)
    except InputError as error:
        if not dry_run:  # A cluster's spec is often counted on a laptop.
            raise
        log.warning("This could not run here. %s", error)
    data = open_data(spec)
    spec = resolve(spec, data)
    rows = resolve_rows(spec, rows_to_keep(begun, spec, redo))
    plan = make_plan(spec, rows, data)
    for warning in [*spec_warnings(spec, rows), *domain_warnings(spec, data)]:
        log.warning(warning)
    return Sweep(spec, rows, plan, data, folder, rows_to_redo(redo, rows), address)


@dataclass(frozen=True)
class Sweep:
    spec: Spec
    rows: dict[str, AlgorithmSpec]
    plan: Plan
    data: Dataset
    folder: Path
    redo: set[str]
    address: str | None

    @defaulted(PRIVACY)
    def run(self, wait_for_nodes: float | None = None, submitted: bool = False) -> Record:
        from tune.execution.on_ray import ClusterOptions, RayExecutor

        cluster = ClusterOptions(self.address, wait_for_nodes, submitted)
        return self.run_on(RayExecutor(self.spec, cluster))

    def run_on(self, executor: Executor, observers: Observers = default_observers) -> Record:
        if backbone_name(self.spec) and (self.folder / MANIFEST).exists():
            self.open_record(None)  # Refuse what we can before the slow load.
        networks = load_networks(self.spec, (one.row.backbone_name for one in self.rows.values()))
        data = with_notes(self.data, networks)
        with locked(self.folder) as lease, room_kept(self.folder):
            record, aside = replace(self, data=data).open_record(networks)
            if self.spec._frame is not None:
                write_atomically(self.folder / FRAME, self.spec._frame.to_parquet())
            self.warn_of_changes(record)
            driver = Driver(self.spec, self.rows, data, networks, lease, executor, observers)
            return driver.run(record, aside)

    def open_record(self, networks: Networks | None) -> tuple[Record, list[Trial]]:
        manifest = new_manifest(self.spec, self.rows, self.plan, self.data, networks)
        if not (self.folder / MANIFEST).exists():
            return Record(self.folder, replace(manifest, redone=sorted(self.redo)), []), []
        record, aside = continue_record(read_record(self.folder), manifest, self.redo)
        while larger := with_more_seeds(record):  # Its earlier rounds end as they did.
            record = larger
        return record, aside

    def warn_of_changes(self, record: Record) -> None:
        manifest = record.manifest
        if manifest.name != self.spec.name:
            log.warning("%s keeps its first name, %s.", self.folder, manifest.name)
        if note := left_out(record):
            log.warning("%s To count them, list them in the spec again.", note)
        for library in ("torch", "optuna"):
            used = dict.fromkeys(str(one["versions"].get(library)) for one in manifest.environments)
            if len(used) > 1:
                log.warning("This sweep has run with %s %s.", library, " and ".join(used))
