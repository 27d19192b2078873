"""Turns a stored manifest or trial of any release into today's. Nothing else knows a format."""

from typing import Any

from analysis.errors import ResultsError

FORMAT = 3
Stored = dict[str, Any]

OPTIONS = {"balance": "domains", "averaging": "none", "probe_steps": 0}
"""Formats 1 and 2 leave these hyperparameters out where they have these values."""
LATER_KEYS: Stored = {
    "metric": "accuracy",
    "val_domains": None,
    "train_on": "others",
    "data": {
        "positive": [],
        "categorical_columns": [],
        "feature_columns": [],
        "splits": "random",
        "copies": "apart",
        "infer": False,
    },
    "train": {"domains_per_step": None, "patience": None},
}
"""What a sweep did before its spec had these keys."""


def migrated_manifest(stored: Stored) -> Stored:
    if _format(stored) < 3:
        stored = _manifest_3(stored)
    return stored | {"format": FORMAT}


def migrated_trial(stored: Stored) -> Stored:
    if _format(stored) < 3:
        accuracy = {"accuracy": stored["accuracy"]} if stored.get("accuracy") else {}
        stored = stored | {
            "hparams": stored["hparams"] | _left_out(stored["hparams"]),
            "scores": accuracy | stored.get("scores", {}),
            "selection": stored.get("selection", "training-domain"),
            "metric": stored.get("metric", "accuracy"),
            "tie_tolerance": 0.0,
        }
    return stored | {"format": FORMAT}


def _format(stored: Stored) -> int:
    if (number := int(stored.get("format", 1))) > FORMAT:
        raise ResultsError("A later release of CaSN wrote this sweep. Upgrade CaSN to read it.")
    return number


def _manifest_3(stored: Stored) -> Stored:
    plan, spec, rows = stored["plan"], dict(stored["spec"]), {}
    for key, value in LATER_KEYS.items():
        spec[key] = value | spec.get(key, {}) if isinstance(value, dict) else spec.get(key, value)
    spec["data"]["group_column"] = spec["data"].get("group_column") or "none"
    for label in dict.fromkeys([*stored["rows"], *plan["budgets"]]):
        row, (name, at, _) = stored["rows"].get(label, {}), label.partition("@")
        space = row.get("space", {})
        options = _left_out(space) if row else {}
        rows[label] = row | {
            "name": name,
            "algorithm": row.get("algorithm", name),
            "backbone": row.get("backbone") or stored["backbone"],
            "given": [key for key in space if key in _keys_in(spec, name)],
            "shows_backbone": bool(at),
            "space": space | {option: [value] for option, value in options.items()},
        }
    augmentation = [(rows[row]["backbone"] or {}).get("augmentation") for row in plan["budgets"]]
    batched = all(one.endswith("batched") for one in filter(None, augmentation))
    spec["train"]["augmentation"] = "batched" if batched else "per-image"
    first = stored.get("first_backbone")
    return stored | {
        "spec": spec,
        "rows": rows,
        "renamed": {row["name"]: f"{row['name']}@{first}" for row in rows.values() if first},
        "plan": plan | {"grids": {row: _completed(grid) for row, grid in plan["grids"].items()}},
        "regime": stored.get("regime", "features"),
        "tie_tolerance": 0.0,
    }


def _keys_in(spec: Stored, name: str) -> set[str]:
    """Of the spec's `space` at any depth, and of the named row's own."""
    named = (one for one in spec.get("algorithms", ()) if isinstance(one, dict))
    parts = [spec.get("space", {}), *(one["space"] for one in named if one["name"] == name)]
    parts += [one for one in parts[0].values() if isinstance(one, dict)]
    return {key for part in parts for key in part}


def _completed(grid: list[Stored]) -> list[Stored]:
    return [hparams | _left_out(hparams) for hparams in grid]


def _left_out(settings: Stored) -> Stored:
    """The options that a network lacks, or a reference row, which has only one."""
    names = list(OPTIONS) if "batch_size" in settings else []
    if all(name.startswith(("logistic_", "boosting_")) for name in settings):
        names = ["balance"]
    return {name: OPTIONS[name] for name in names if name not in settings}
