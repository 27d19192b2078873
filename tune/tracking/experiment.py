"""The experiment that holds a sweep's runs, and the tags that describe the sweep there."""

import socket
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.record.mlflow_tags import PACKED_SWEEP, pack, unpack
from analysis.record.mlflow_uris import is_database, sqlite_path
from analysis.record.schema import Manifest, manifest_from_stored
from analysis.sources.mlflow import all_pages
from tune.spec.schema import stored_spec
from tune.tracking.runs import GIVEN_NOTE, NOTE
from tune.tracking.uris import ARTIFACTS, local_path
from tune.tracking.views import ABOUT, about, view_tags

if TYPE_CHECKING:
    from mlflow import MlflowClient, entities


class Experiment:
    """It is made or restored if need be."""

    def __init__(self, client: "MlflowClient", folder: Path, manifest: Manifest) -> None:
        self.client, self.folder, self.manifest = client, folder, manifest
        self.name = _asked_name(manifest)
        found = self._holding_the_sweep() or client.get_experiment_by_name(self.name)
        if found and found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        self.id: str = found.experiment_id if found else self._create()
        self.tags: dict[str, str] = found.tags if found else {}

    def describe(self, trials: int) -> None:
        sweep = {
            "manifest": asdict(self.manifest),
            "host": socket.gethostname(),
            "folder": str(self.folder),
            "trials": trials,  # Fewer runs mean that some were deleted.
        }
        # Only a new experiment gets the views. What a user makes of them is theirs.
        if not any(name.startswith(PACKED_SWEEP) for name in self.tags):
            self._tag(view_tags(self.manifest) | self.tags)
        self._tag(pack(PACKED_SWEEP + self.manifest.id, sweep))

    def lead_to(self, summary: str) -> None:
        """Link to this run from the description, unless a user has changed that."""
        self.tags = self.client.get_experiment(self.id).tags
        note = about(self.manifest, self.id, summary)
        if self.tags.get(NOTE) in (self.tags.get(GIVEN_NOTE, ABOUT), note):
            self._tag({NOTE: note, GIVEN_NOTE: note})

    def _tag(self, wanted: dict[str, str]) -> None:
        for name, value in wanted.items():
            if self.tags.get(name) != value:
                self.client.set_experiment_tag(self.id, name, value)
                self.tags[name] = value

    def _holding_the_sweep(self) -> "entities.Experiment | None":
        """Whatever it is called now, unless the spec has since asked for another."""
        from mlflow.entities import ViewType

        tag = PACKED_SWEEP + self.manifest.id
        query = f"tags.`{tag}` LIKE '%'"
        found = [
            one
            for one in all_pages(self.client.search_experiments, ViewType.ALL, filter_string=query)
            if not (sweep := unpack(tag, one.tags))
            or _asked_name(manifest_from_stored(sweep["manifest"])) == self.name
        ]
        return min(found, key=lambda one: one.lifecycle_stage == "deleted", default=None)

    def _create(self) -> str:
        return self.client.create_experiment(self.name, self._artifact_location())

    def _artifact_location(self) -> str | None:
        """A server has its own place. For a database, MLflow would take ./mlruns."""
        uri = self.client.tracking_uri
        if not is_database(uri):
            return None
        # A team's server has given the default experiment a place under its artifact root.
        default = self.client.get_experiment("0").artifact_location
        if not (local_path(default) or default.startswith("mlflow-artifacts:")):
            return f"{default.removesuffix('/0')}/casn"
        beside = Path(path).parent if (path := sqlite_path(uri)) else self.folder
        return (beside / ARTIFACTS).as_uri()


def _asked_name(manifest: Manifest) -> str:
    return stored_spec(manifest).tracking.experiment or manifest.name
