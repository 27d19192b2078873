"""What all trials of a sweep must share to be compared, and a trial's name."""

from collections.abc import Iterator, Mapping
from typing import Any

from analysis.record.rows import Row
from analysis.record.schema import Cell, Manifest, Trial
from casn.data.images.feature_cache import without_name
from casn.hashing import digest

FREE = {
    # They decide which trials there are and where they run, and change no trial's result.
    "name", "algorithms", "exogeneity", "test_domains", "seeds", "search.trials", "resources",
    "recovery", "tracking", "keep",
    # Their effects are compared instead: the data's content, and each row's backbone and space.
    "dataset", "data", "model", "space",
}  # fmt: skip
"""The keys and sections of the spec that may change when a sweep is resumed. No others may."""
NOT_IN_THE_CONTENT = {"data.positive", "data.categorical_columns"}
"""They change what the same numbers mean."""
STEERING = {"selection", "search.parallel"}
"""They matter only where earlier trials steer later ones."""


def conditions(manifest: Manifest) -> dict[str, Any]:
    """By the spec's key, or by a phrase that can stand for one in a message."""
    found = {
        key: sorted(value) if isinstance(value, list) else value
        for key, value in dotted(manifest.spec)
        if key in NOT_IN_THE_CONTENT or not {key, key.partition(".")[0]} & FREE
        if key not in STEERING or manifest.settings.adaptive
    }
    return found | {
        "train.precision": manifest.precision,
        "the fingerprint of the dataset's content": manifest.data.fingerprint,
        "the kind of training (model.frozen)": manifest.regime,
    }


def row_conditions(row: Row) -> dict[str, Any]:
    """Those of one row, apart from its space."""
    backbone = {f"model.backbone's {k}": v for k, v in without_name(row.backbone or {}).items()}
    return {"its algorithm": row.algorithm, "its code's version": row.version, **backbone}


def dotted(spec: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each key of a spec as `--set` names it, with its value."""
    for key, value in spec.items():
        if isinstance(value, dict) and key not in ("space", "seeds"):
            yield from ((f"{key}.{name}", one) for name, one in value.items())
        else:
            yield key, value


def new_trial(manifest: Manifest, cell: Cell, index: int, hparams: dict[str, Any]) -> Trial:
    """One that has yet to run.

    Its key is only a name. It covers all that decides the result, so that the trial can never go
    on from the snapshot of another.
    """
    fold, row = manifest.splitter.fold(cell.test_domains), manifest.rows[cell.row]
    return Trial(
        key=digest(conditions(manifest), row_conditions(row), cell, index, hparams),
        row=cell.row,
        train_domains=fold.train,
        val_domains=fold.validate,
        test_domains=fold.test,
        seed=cell.seed,
        index=index,
        hparams=hparams,
        selection=manifest.settings.selection,
        metric=manifest.settings.metric,
        tie_tolerance=manifest.tie_tolerance,
        earliest_step=0 if manifest.regime == "fine-tuning" else 1,  # DomainBed lets step 0 win.
    )
