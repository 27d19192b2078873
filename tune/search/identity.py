"""What decides a trial's result: the source of its key, and of the refusal to mix trials."""

from collections.abc import Iterator
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from analysis.record.rows import backbones_of, row_of, split_row
from analysis.record.schema import Cell, Manifest, Trial
from analysis.tables.protocol import HOW_TRAINED
from casn.data.images.feature_cache import without_name
from casn.hashing import digest
from tune.spec.schema import Spec, stored_spec


class Role(Enum):
    TRAINING = auto()
    """It is part of each key unless at its default, and cannot change within a sweep."""
    STEERING = auto()
    """It cannot change within a sweep, and is no part of a key."""
    DATA = auto()
    """It acts through the data's fingerprint, which must cover its effect."""
    BACKBONE = auto()
    """It acts through a row's `backbone` and the `regime`, which must cover its effect."""
    ROW = auto()
    """It acts through a row's version and space, and so through the trial's configuration."""
    NONE = auto()
    """It changes no trial's result, though it may change which trials there are."""


ROLES: dict[str, Role] = {
    "name": Role.NONE,
    "dataset": Role.DATA,
    "data.label_column": Role.DATA,
    "data.domain_column": Role.DATA,
    "data.image_column": Role.DATA,
    "data.image_path": Role.DATA,
    "data.text_column": Role.DATA,
    "data.group_column": Role.DATA,
    "data.subgroup_column": Role.DATA,
    "data.split_column": Role.DATA,
    "data.split_values": Role.DATA,
    "data.categorical_columns": Role.STEERING,
    "data.missing": Role.DATA,
    "data.positive": Role.STEERING,
    "data.splits": Role.DATA,
    "data.min_domain_size": Role.DATA,
    "data.pixel_range": Role.DATA,
    "data.ignore_columns": Role.DATA,
    "data.decimal": Role.DATA,
    "data.skip_damaged": Role.DATA,
    "data.mnist": Role.DATA,
    "model.backbone": Role.BACKBONE,
    "model.frozen": Role.BACKBONE,
    "model.image_size": Role.BACKBONE,
    "model.weights": Role.BACKBONE,
    "algorithms": Role.ROW,
    "exogeneity": Role.ROW,
    "space": Role.ROW,
    "test_domains": Role.NONE,
    "train_domains": Role.STEERING,
    "val_domains": Role.TRAINING,
    "seeds": Role.NONE,
    "selection": Role.STEERING,
    "metric": Role.TRAINING,
    "search.method": Role.STEERING,
    "search.trials": Role.NONE,
    "search.early_stopping": Role.STEERING,
    "search.parallel": Role.STEERING,
    "train.steps": Role.TRAINING,
    "train.eval_every": Role.TRAINING,
    "train.precision": Role.TRAINING,
    "train.augment_validation": Role.TRAINING,
    "train.augmentation": Role.BACKBONE,
    "train.domains_per_step": Role.TRAINING,
    "resources.cpus": Role.NONE,
    "resources.gpus": Role.NONE,
    "recovery.save_every": Role.NONE,
    "recovery.retries": Role.NONE,
    "recovery.time_limit": Role.NONE,
    "tracking.uri": Role.NONE,
    "tracking.experiment": Role.NONE,
    "tracking.log_models": Role.NONE,
    "keep": Role.NONE,
}
"""Every key of the spec. A test fails while one is missing."""
_DEFAULTS = Spec(dataset="any")


class Identity:
    """All that a sweep's trials must share to be compared."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.spec = manifest, stored_spec(manifest)

    def new_trial(self, cell: Cell, index: int, hparams: dict[str, Any]) -> Trial:
        """A trial that has yet to run."""
        manifest, settings = self.manifest, self._settings(Role.TRAINING)
        train_domains = manifest.trained_on(cell.test_domains)
        (algorithm, backbone), (name, label) = row_of(manifest, cell.row), split_row(cell.row)
        keyed = cell._replace(row=name) if label == manifest.first_backbone else cell
        # The first release fixed the places of these. Later settings follow by name.
        parts = [manifest.data["fingerprint"], backbone and without_name(backbone)]
        parts += [settings.pop(f"train.{key}") for key in ("precision", "steps", "eval_every")]
        parts += [manifest.rows[cell.row]["version"], keyed, train_domains]
        parts += [None if manifest.plan.grids else index, hparams]
        if settings.pop("train.augment_validation"):
            parts.append("augment_validation")
        if algorithm != name:
            parts.append(("algorithm", algorithm))
        if manifest.halving:
            parts.append((manifest.halving, self.spec.search.parallel))
        parts += [
            item for item in sorted(settings.items()) if item[1] != _value(_DEFAULTS, item[0])
        ]
        return Trial(
            key=digest(*parts),
            train_domains=train_domains,
            index=index,
            hparams=hparams,
            val_domains=tuple(sorted(self.spec.val_domains or ())),
            selection=self.spec.selection,
            metric=self.spec.metric,
            tie_tolerance=manifest.tie_tolerance,
            **cell._asdict(),
        )

    def changes_since(self, old: "Identity") -> Iterator[str]:
        """Each reason why the old trials could not be compared with new ones."""
        before, now = old.manifest, self.manifest
        if before.data["fingerprint"] != now.data["fingerprint"]:
            yield f"the dataset's content differs from that of {old.spec.dataset}"
        if before.regime != now.regime:
            was, is_now = HOW_TRAINED[before.regime], HOW_TRAINED[now.regime]
            yield f"the backbone was {was} and is now {is_now}"
        elif None in backbones_of(now) and None not in backbones_of(before):
            yield "model.backbone was a list, which it must stay even with one name"
        else:
            yield from backbone_change(before.backbone, now.backbone)
        earlier, later = (one._settings(Role.TRAINING, Role.STEERING) for one in (old, self))
        for key in (key for key in earlier if key in later and earlier[key] != later[key]):
            steers = ", which steers the search," if key == "selection" else ""
            was, is_now = _shown(key, earlier[key]), _shown(key, later[key])
            yield f"{key}{steers} was {was} and is now {is_now}"
        if before.halving and now.halving and before.halving != now.halving:
            yield f"early stopping's schedule was {before.halving} and is now {now.halving}"

    def _settings(self, *roles: Role) -> dict[str, Any]:
        """Their values, without those that are unsettled or have no effect in this sweep."""
        spec, precision = self.spec, self.manifest.precision
        values = {name: _value(spec, name) for name, role in ROLES.items() if role in roles}
        values["train.precision"] = precision
        adaptive = spec.search.method == "tpe"
        idle = {
            "train.precision": precision == "auto",
            "selection": not (adaptive or spec.search.early_stopping),
            "search.parallel": not (adaptive or spec.search.early_stopping),
        }
        return {name: value for name, value in values.items() if not idle.get(name)}


def backbone_change(old: dict[str, Any] | None, new: dict[str, Any] | None) -> Iterator[str]:
    if not (old and new):  # A dry run does not load it.
        return
    for key in sorted(without_name(old | new), key="weights".__ne__):
        if old.get(key) != new.get(key):
            yield f"model.backbone differs from {old['name']} in its {key}"
            return


def _value(spec: Spec, name: str) -> Any:
    value = attrgetter(name)(spec)
    return sorted(value) if isinstance(value, list) else value


def _shown(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "all" if value is None and name != "val_domains" else str(value).lower()
