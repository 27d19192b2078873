"""From a file or a mapping to a checked spec, with errors that name the key."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from analysis.record.mlflow_uris import anchor_uri
from analysis.record.rules import RULES
from casn.data.builtin.registry import BUILT_IN
from casn.errors import InputError, ProblemsError, suggest
from casn.folds import SPLITTERS
from casn.models.names import names_function
from tune.spec.defaults import spec_defaults
from tune.spec.schema import Section, SeedsUntil, Spec, spec_error
from tune.spec.yaml_file import read_spec_file

MAX_STEPS = 10_000_000


def load_spec(
    source: str | os.PathLike[str] | Mapping[str, Any] | Spec,
    overrides: Mapping[str, Any] | None = None,
) -> Spec:
    """Read a spec and check its keys. It does not open the data.

    Paths in a file are relative to that file, and all others to the working folder.

    Args:
        source: The path of a YAML file, a mapping with the same keys, or a `Spec`.
        overrides: Keys to change, with dots between their parts, as `--set` takes them.

    Returns:
        The checked `Spec`.

    Raises:
        InputError: A key is unknown, or its value is wrong.

    Example:
        >>> spec = casn.load_spec({"dataset": "rotated-digits"}, {"search.trials": 5})
        >>> spec.search.trials, spec.seeds
        (5, [0, 1, 2, 3, 4])
    """
    origin, base = "spec", Path.cwd()
    if isinstance(source, Spec):
        origin, base = source._origin, source._base or base
        settings = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        settings = _plain(source)
    else:
        path = Path(source).expanduser()
        origin, base, settings = str(path), path.absolute().parent, read_spec_file(path)
        settings["name"] = settings.get("name") or path.stem
    if not (isinstance(source, Spec) and source._base):
        anchor_paths(settings, base)
    for key, value in (overrides or {}).items():
        top = _override(settings, key.lower(), _plain(value))
        changed = {top: settings[top]}
        anchor_paths(changed, Path.cwd())
        settings |= changed
    frame = source._frame if isinstance(source, Spec) else None
    if hasattr(settings.get("dataset"), "to_parquet"):
        from tune.spec.frames import take_frame

        frame = take_frame(settings)
    elif isinstance(source, Spec) and settings["dataset"] != source.dataset:
        frame = None
    spec = _validated(settings, origin)
    unset = {key: value for key, value in spec_defaults(spec).items() if not is_set(spec, key)}
    if RULES[spec.selection].needs_whole_runs:
        unset["train.patience"] = None
    for key, value in unset.items():
        _override(settings, key, value)
    given, spec = spec, _validated(settings, origin)
    for key in unset:  # They stay defaults, which a resumed sweep or another `model` replaces.
        section, _, name = key.rpartition(".")
        if not is_set(given, key):
            (getattr(spec, section) if section else spec).model_fields_set.discard(name)
    spec._origin, spec._base, spec._frame = origin, base, frame
    _check_combination(spec)
    return spec


def is_set(spec: Spec, key: str) -> bool:
    """Whether a key such as `train.steps` was given, and is no mere default."""
    section, _, name = key.rpartition(".")
    return name in (getattr(spec, section) if section else spec).model_fields_set


def _validated(settings: dict[str, Any], origin: str) -> Spec:
    try:
        return Spec.model_validate(settings)
    except ValidationError as error:
        errors = [one for one in error.errors() if one["type"] != "default_factory_not_called"]
        problems = dict.fromkeys(f"{origin}: {_explain(one)}" for one in errors[:10])
        raise ProblemsError("\n".join(problems)) from None


def _plain(value: Any) -> Any:
    """A copy of Python's settings in the types that a file gives."""
    if isinstance(value, Mapping):
        plain = {str(key).lower(): _plain(item) for key, item in value.items()}
        if len(plain) < len(value):
            keys = ", ".join(map(str, value))
            raise InputError(f"Two of the keys {keys} differ only in case. Remove one.")
        return plain
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else copy.copy(value)


def _override(settings: dict[str, Any], key: str, value: Any) -> str:
    """Returns the top-level key that changed."""
    *sections, last = key.split(".")
    for section in sections:
        if section == "algorithms":
            raise InputError(
                f"{key} cannot be set, as algorithms is a list. Set it whole, or a named row's "
                "search as space.NAME.KEY."
            )
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    # Any other key takes null as its default. An entry of `space` has that by being absent.
    if value is None and sections[:1] == ["space"]:
        if last not in settings:
            fix = suggest(last, settings) if settings else "Leave that setting out."
            raise InputError(f"The spec has no entry {key} to remove. {fix}")
        del settings[last]
    else:
        settings[last] = value
    return key.partition(".")[0]


def _explain(error: ErrorDetails) -> str:
    path = [part for part in error["loc"] if isinstance(part, str)]
    key, kind, given = ".".join(path), error["type"], error["input"]
    if kind == "extra_forbidden":
        return f"{key} is not a key of the spec. {_suggest_key(path)}"
    if kind == "missing" and key == "seeds.within":
        return "seeds.within is missing. Give it, as in {within: 1}, or list the seeds."
    if kind == "missing":
        return f"{key} is missing. Give an image folder, a table or {', '.join(BUILT_IN)}."
    if kind == "value_error":
        return f"{key} {error['ctx']['error']}."
    if kind == "string_pattern_mismatch":
        return f"{key} {given!r} cannot name a folder. Use a short name without slashes."
    if kind == "model_type":
        keys = ", ".join(_section(path).model_fields)
        return f"{key} must be a mapping with keys from {keys}, not {given!r}."
    if kind == "list_type" and key == "seeds":
        return f"seeds must list the seeds, as in [0, 1, 2], or be {{within: 1}}, not {given!r}."
    expected = error["msg"].replace("Input should", "must").split(", unable")[0]
    return f"{key} {expected}, not {given!r}."


def _section(path: list[str]) -> type[Section]:
    section: Any = Spec
    for name in path:
        section = SeedsUntil if name == "seeds" else section.model_fields[name].annotation
    return section


def _suggest_key(path: list[str]) -> str:
    from casn.algorithms.hyperparameters import Regime
    from casn.algorithms.registry import ALGORITHMS

    here = list(_section(path[:-1]).model_fields)
    nearby = suggest(path[-1], here)
    homes = {name: name for name in Spec.model_fields}
    for row in ALGORITHMS.values():
        homes |= {h.name: f"space.{h.name}" for h in row._all_hyperparameters(Regime.FEATURES)}
    for section, field in Spec.model_fields.items():
        if isinstance(field.default, Section):
            homes |= {name: f"{section}.{name}" for name in type(field.default).model_fields}
    return f"Did you mean {homes[path[-1]]}?" if path[-1] in homes else nearby


def _check_combination(spec: Spec) -> None:
    rule, search = spec.selection, spec.search
    for name in ("steps", "eval_every"):
        if getattr(spec.train, name) > MAX_STEPS:
            raise spec_error(spec, f"train.{name} is over the limit of {MAX_STEPS:,}. Lower it.")
    if RULES[rule].needs_val_domains and not spec.val_domains:
        raise spec_error(spec, f"{rule} needs domains to validate on. List them in val_domains.")
    others = {name for group in spec.test_domains or () for name in group}
    for name in sorted(set(spec.val_domains or ()) & {*others, *(spec.train_domains or ())}):
        key = "test_domains" if name in others else "train_domains"
        raise spec_error(spec, f"{name} is in both val_domains and {key}. Remove it from one.")
    if search.early_stopping and RULES[rule].needs_whole_runs:
        raise spec_error(
            spec, f"{rule} needs whole runs, so it cannot stop early. Remove search.early_stopping."
        )
    if RULES[rule].needs_other_runs and not SPLITTERS[spec.train_on].nests:
        problem = f"{rule} does not work with `train_on: {spec.train_on}`."
        raise spec_error(spec, f"{problem} Choose another selection, or set train_on to others.")
    if RULES[rule].needs_other_runs and search.method == "tpe":
        raise spec_error(
            spec,
            f"{rule} shares runs between held-out domains, so TPE cannot propose for each. "
            "Set search.method to random or grid.",
        )


def anchor_paths(settings: dict[str, Any], base: Path) -> None:
    """Values of the wrong type are left for the spec's own checks."""

    def anchored(path: str) -> str:
        return os.path.abspath(base / os.path.expanduser(path))  # noqa: PTH100, PTH111

    def with_file_anchored(entry: Any) -> Any:
        module, _, name = entry.rpartition(":") if isinstance(entry, str) else ("", "", "")
        return f"{anchored(module)}:{name}" if module.endswith(".py") or "/" in module else entry

    def row_anchored(entry: Any) -> Any:
        if isinstance(entry, dict) and "algorithm" in entry:
            return entry | {"algorithm": with_file_anchored(entry["algorithm"])}
        return with_file_anchored(entry)

    def backbone_anchored(entry: Any) -> Any:
        if not isinstance(entry, str):
            return list(map(backbone_anchored, entry)) if isinstance(entry, list) else entry
        if names_function(entry):
            module, _, function = entry.rpartition(":")
            top = module.partition(".")[0]
            # With its path, the spec of a sweep's winner finds the module from anywhere.
            if top.isidentifier() and not module.endswith(".py") and "/" not in module:
                if os.path.isfile(base / f"{module}.py"):  # noqa: PTH113
                    entry = f"{module}.py:{function}"
                elif os.path.isdir(base / top) and any((base / top).glob("**/*.py")):  # noqa: PTH112
                    entry = f"./{entry}"
            return str(with_file_anchored(entry))
        library, colon, name = entry.partition(":")
        return library.lower() + colon + (anchored(name) if name.startswith((".", "~")) else name)

    dataset, data, model, algorithms, tracking = map(
        settings.get, ("dataset", "data", "model", "algorithms", "tracking")
    )
    if isinstance(dataset, str) and dataset:
        settings["dataset"] = _built_in(dataset, base) or anchored(dataset)
    if isinstance(data, dict) and isinstance(data.get("mnist"), str):
        data["mnist"] = anchored(data["mnist"])
    if isinstance(model, dict) and isinstance(model.get("weights"), str):
        model["weights"] = anchored(model["weights"])
    if isinstance(model, dict) and "backbone" in model:
        model["backbone"] = backbone_anchored(model["backbone"])
    if isinstance(algorithms, str | dict | list):
        entries = algorithms if isinstance(algorithms, list) else [algorithms]
        settings["algorithms"] = list(map(row_anchored, entries))
    if isinstance(tracking, dict) and isinstance(tracking.get("uri"), str):
        tracking["uri"] = anchor_uri(tracking["uri"], base)


def _built_in(dataset: str, base: Path) -> str | None:
    """The built-in data set of this name, also in DomainBed's spelling, such as ColoredMNIST."""
    # The user's own folder wins, so that a new built-in name changes no existing spec.
    if dataset != "rotated-digits" and os.path.lexists(base / dataset):
        return None
    plain = dataset.lower().replace("-", "").replace("_", "")
    return next((name for name in BUILT_IN if name.replace("-", "") == plain), None)
