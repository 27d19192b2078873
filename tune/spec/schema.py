"""The spec: its keys, their defaults and their checks.

The string below a key is its entry in docs/reference.md. A closing "Default: …" stands there in
place of the value, for a default that depends on other things.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    create_model,
    model_validator,
)

from analysis.record.rows import backbone_label
from analysis.record.rules import RULES, TrainingDomain, ValidationDomains
from analysis.record.schema import Manifest
from analysis.tables.seeds import FIRST_SEEDS
from analysis.tables.significance import MOST_SEEDS
from casn.data.options import KEYS, DataOptions
from casn.errors import InputError
from casn.folds import SPLITTERS
from casn.metrics import METRICS

NOTHING_HELD_OUT: list[list[str]] = [[]]
ROW_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
"""It is a key of `space` too, where a dot would part it under --set."""


def _number(value: Any) -> Any:
    """Text such as 1e3 as its number. Anything else is left for the field's own check."""
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    return value


def _count(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value):
        raise ValueError(f"is {value}, which could mean thousands. Write it without the point")
    return _number(value)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _metric(value: Any) -> Any:
    """Also with a hyphen, as `--metric` takes it, or a space."""
    return re.sub("[- ]", "_", value.lower()) if isinstance(value, str) else value


def _one_of(names: Collection[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names:
            raise ValueError(f"must be one of {', '.join(names)}, not {value!r}")
        return value

    return AfterValidator(check)


def _default_rule(earlier_keys: dict[str, Any]) -> str:
    return ValidationDomains.name if earlier_keys.get("val_domains") else TrainingDomain.name


def _algorithm(value: Any) -> Any:
    """Python's names keep their case."""
    return value if isinstance(value, str) and ":" in value else _lower(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _distinct(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("is empty. List at least one")
    seen = set()
    for value in values:
        if (identity := frozenset(_listed(value))) in seen:
            raise ValueError(f"lists {', '.join(map(str, _listed(value)))} twice. Remove one")
        seen.add(identity)
    return values


def _unless_all(value: Any) -> Any:
    return None if _lower(value) == "all" else value


def _patience(value: Any) -> Any:
    """A union's errors would speak of each of its kinds."""
    if (given := _count(_lower(value))) in ("none", None):
        return None
    if given == "auto" or (isinstance(given, int | float) and given >= 1 and given % 1 == 0):
        return given
    raise ValueError(f"must be a whole number from 1, auto or none, not {value!r}")


def _held_out(value: Any) -> Any:
    if _lower(value) == "none":
        return NOTHING_HELD_OUT
    value = _listed(_unless_all(value))
    return [_listed(entry) for entry in value] if isinstance(value, list | tuple) else value


def _groups(groups: list[list[str]]) -> list[list[str]]:
    return groups if groups == NOTHING_HELD_OUT else _distinct(list(map(_distinct, groups)))


def _backbones(value: Any) -> Any:
    if not isinstance(value, list):
        if isinstance(value, dict | bool):
            raise ValueError(f"must be a name or a list of names, not {value!r}")
        if isinstance(value, str) and re.search(r",\s*\w+:", value):
            raise ValueError(f"names several backbones. List them in brackets: [{value}]")
        return None if _lower(value) == "none" else value
    if odd := [v for v in value if not isinstance(v, str) or backbone_label(v) in ("", "none")]:
        raise ValueError(f"lists {odd[0]!r}, which names no backbone. Remove it")
    seen: dict[str, str] = {}
    for name in _distinct(value):
        if (other := seen.setdefault(label := backbone_label(name), name)) != name:
            raise ValueError(
                f"lists {other} and {name}, whose rows would both end in @{label}. Make the last "
                "parts differ, as with the tag in timm:resnet50.a1_in1k or by renaming a folder "
                "or a function, or run a sweep for each"
            )
    return value


def _text_columns(value: Any) -> Any:
    names = _listed(value)
    if not (isinstance(names, list) and all(isinstance(name, str | int) for name in names)):
        raise ValueError(f"must be a name or a list of names, not {value!r}")
    names = _distinct(list(map(str, names)))
    return names if names[1:] else names[0]


def _black_and_white(values: list[float]) -> list[float]:
    if len(values) != 2 or values[0] >= values[1]:
        raise ValueError("must list the values of black and of white, as in [0, 4095]")
    return values


AnyCase, Numeric = BeforeValidator(_lower), BeforeValidator(_number)
Listed, Distinct = BeforeValidator(_listed), AfterValidator(_distinct)
Count = Annotated[int, Field(ge=1), BeforeValidator(_count)]
Amount = Annotated[float, Field(allow_inf_nan=False), Numeric]
Texts = Annotated[list[str], Listed]
Names = Annotated[list[str], Distinct, Listed]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, given: Any) -> Any:
        """A key that can be null stays set, so that a resumed sweep does not fill it in."""
        if not isinstance(given, dict):
            return given
        defaulted = {key for key in cls.model_fields if not cls._takes_null(key)}
        return {k: v for k, v in given.items() if v is not None or k not in defaulted}

    @classmethod
    def _takes_null(cls, key: str) -> bool:
        return type(None) in get_args(cls.model_fields[key].annotation)


class DataKeys(Section):
    """How to read the data. The keys that name columns are for tables, and match in any letter
    case. See docs/data.md."""

    @property
    def options(self) -> DataOptions:
        return DataOptions.of(self.model_dump(exclude_unset=True))


def _data_key(name: str) -> Any:
    """A field of `DataOptions`, in the forms in which a spec may give it."""
    key = KEYS[name]
    kind, default = {
        "text_column": (Annotated[str | list[str], BeforeValidator(_text_columns)] | None, None),
        "split_values": (dict[Literal["train", "val", "test"], Texts] | None, None),
        "missing": (Texts, []),
        "splits": (Annotated[key.type, AnyCase], None),
        "copies": (Annotated[key.type, AnyCase], key.default),
        "min_domain_size": (Count | None, None),
        "pixel_range": (Annotated[list[Amount], AfterValidator(_black_and_white)] | None, None),
    }.get(name, (Texts, []) if key.default == () else (key.type, key.default))
    return kind, Field(default, description=key.metadata["meaning"])


if TYPE_CHECKING:

    class DataSection(DataKeys, DataOptions): ...  # type: ignore[misc]

else:
    DataSection = create_model(
        "DataSection",
        __base__=DataKeys,
        __doc__=DataKeys.__doc__,
        __module__=__name__,
        **{name: _data_key(name) for name in KEYS},
    )


class ModelSection(Section):
    """The backbone, which is the network that turns an image or a text into features. A table of
    features needs none. See docs/algorithms.md."""

    backbone: Annotated[str | list[str] | None, BeforeValidator(_backbones)] = None
    """Its name, as in `hf:facebook/dinov2-small` or `timm:resnet50`, or your own `module:function`.
    A list compares several. Default: none, but `convnet` for the MNIST data sets, and for texts
    `hf:sentence-transformers/all-MiniLM-L6-v2`"""
    frozen: bool | None = None
    """For a pretrained backbone. `true` computes its features once, caches them, and trains a small
    head on them. `false` fine-tunes it in every trial. Default: an image folder must set it"""
    image_size: Count | None = None
    """The height and width, in pixels, to which images are resized. Default: 224, or the backbone's
    own if it takes no other, and 28 for the small convnets"""
    weights: str | None = None
    """A file of weights for a `timm:` or `torchvision:` backbone, or for your own."""


class NamedRow(Section):
    name: str
    algorithm: str
    space: dict[str, Any] = {}


def _named_row(given: dict[str, Any]) -> NamedRow:
    """Checked here, as pydantic's errors would not say which entry is meant."""
    name, algorithm, space = (given.get(key) for key in NamedRow.model_fields)
    form = "Write it as {name: wide-delta, algorithm: casn-base, space: {delta: [3, 10]}}"
    for key in sorted(given.keys() - NamedRow.model_fields.keys()):
        raise ValueError(f"has an entry with the key {key!r}. {form}")
    for key, value in (("name", name), ("algorithm", algorithm)):
        if not isinstance(value, str):
            raise ValueError(f"has an entry that needs one {key}. {form}")
    if not ROW_NAME.fullmatch(_lower(name)):
        raise ValueError(
            f"names a row {name!r}. Begin with a letter, and use up to 40 of a-z, 0-9, - and _"
        )
    if not isinstance(space, dict | None):
        raise ValueError(f"gives {name} a space that is no mapping. {form}")
    return NamedRow(name=_lower(name), algorithm=_algorithm(algorithm), space=space or {})


def _algorithms(value: Any) -> Any:
    entries = [value] if isinstance(value, dict) else _listed(value)
    if not isinstance(entries, list):
        return value
    if odd := [one for one in entries if not isinstance(one, str | dict)]:
        raise ValueError(f"lists {odd[0]!r}, which is neither an algorithm nor a named row")
    rows = [_named_row(one) if isinstance(one, dict) else _algorithm(one) for one in entries]
    _distinct([f"a row called {one.name}" if isinstance(one, NamedRow) else one for one in rows])
    return rows


class SearchSection(Section):
    """How each cell's trials are chosen. See docs/sweeps.md."""

    method: Annotated[Literal["random", "tpe", "grid"], AnyCase] = "random"
    """`random` draws each trial's hyperparameters at random. `tpe` is Optuna's sampler, which
    learns from the cell's earlier trials. `grid` tries every combination in `space`."""
    trials: Count = 20
    """The number of trials in each cell. A grid takes its size from `space` instead. Default: 3 on
    tables and fixed features, and else 20"""
    early_stopping: bool = False
    """Stop the trials that validate badly before they end. It needs the selection rule
    `training-domain` or `validation-domains`."""
    parallel: Count = 1
    """How many trials of one cell run at once under TPE or early stopping. Different cells always
    run in parallel."""


class TrainSection(Section):
    """How each trial trains."""

    steps: Count = 5001
    """The most training steps in a trial. Default: 1001 on tables and fixed features, or a multiple
    for over 45,000 examples, and else 5001"""
    eval_every: Count = 300
    """The number of steps between two evaluations. Only an evaluated step can be selected.
    Default: a twentieth of the default `steps` on tables and fixed features, and else 300"""
    patience: Annotated[int | Literal["auto"] | None, BeforeValidator(_patience)] = None
    """A trial ends after so many evaluations without a gain, or with `none` at its last step.
    `auto` ends it at twice the step of its last gain. It is off under `oracle` and
    `leave-one-domain-out`. Default: `auto` on tables and fixed features, and else `none`"""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """The precision of the backbone: `fp32`, `bf16`, or `auto` for bf16 where the workers' hardware
    has it. Heads and penalties always run in fp32."""
    augment_validation: bool = False
    """In fine-tuning, also augment the training domains' validation images, as DomainBed does."""
    augmentation: Annotated[Literal["batched", "per-image"], AnyCase] = "batched"
    """How fine-tuning augments images: `batched` on the training device, or `per-image` on the
    CPU."""
    domains_per_step: Annotated[Count | None, BeforeValidator(_unless_all)] = None
    """How many training domains each step draws a batch from. Lower it if you have hundreds.
    Default: `all`, or 8 if the data has over 16 domains"""


class ResourcesSection(Section):
    """What one trial takes of a machine, which decides how many run at once. The code has not been
    run on a GPU. See docs/clusters.md."""

    cpus: Annotated[Amount, Field(ge=0.01)] = 1
    """The CPUs for each trial, which is also its number of threads. Default: 1, but fine-tuning on
    a GPU takes that GPU's share of the node, up to 8, to decode images"""
    gpus: Annotated[Amount, Field(ge=0)] | None = None
    """The share of a GPU for each trial, from 0 to 1. A frozen backbone computes its features on
    the GPUs unless you set this to 0. Default: if there are GPUs, 1 for fine-tuning, 0.25 for a
    small network and 0 for a head on features"""


class RecoverySection(Section):
    """What happens when a trial loses its worker or hangs. See docs/sweeps.md."""

    save_every: Annotated[Amount, Field(gt=0)] = 300
    """The seconds between a running trial's snapshots. A trial that loses its worker goes on from
    the last one."""
    retries: Annotated[int, Field(ge=0), Numeric] = 3
    """How many times a trial may lose its worker without saving a new snapshot."""
    time_limit: Annotated[Amount, Field(gt=0)] | None = None
    """The seconds after which one attempt at a trial fails."""


class TrackingSection(Section):
    """Where the runs are logged. See docs/mlflow.md."""

    uri: str | None = None
    """An MLflow server or database. Default: `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the
    sweep folder"""
    experiment: Annotated[str, Field(min_length=1, max_length=250)] | None = None
    """The name of the MLflow experiment. Several sweeps can share one. Default: the sweep's
    `name`"""
    log_models: bool = True
    """Log each cell's winner as an MLflow model."""


class SeedsUntil(Section):
    within: Annotated[Amount, Field(gt=0)]
    at_most: Annotated[Count, Field(ge=FIRST_SEEDS)] = MOST_SEEDS


SEED_LIST = TypeAdapter(Annotated[list[Annotated[int, Field(ge=0), Numeric]], Distinct])


def _seeds(value: Any) -> Any:
    """By the value's kind, as a union's errors would speak of both."""
    mapping = isinstance(value, dict | SeedsUntil)
    return SeedsUntil.model_validate(value) if mapping else SEED_LIST.validate_python(value)


class Spec(Section):
    """A checked description of a sweep. Get one from `load_spec`.

    Its attributes are the keys of the spec, as in `spec.search.trials`. They cannot be changed.
    """

    name: Annotated[str, Field(pattern=r"^[^/\\.\s][^/\\\x00-\x1f]{0,199}$")] = "sweep"
    """The sweep's name. It names the folder `runs/NAME` and the sweep in MLflow. Default: the
    file's name, or `sweep` for a mapping"""
    dataset: Annotated[str, Field(min_length=1)]
    """A table, a folder of images or of tables, or the name of a built-in data set. In Python also
    a DataFrame, which is saved in the sweep folder. See docs/data.md."""
    data: DataSection = DataSection()
    model: ModelSection = ModelSection()
    algorithms: Annotated[list[str | NamedRow], BeforeValidator(_algorithms)] = ["erm", "casn"]
    """The rows to compare. An entry is a built-in name, your own `module:Class`, or a named row: an
    algorithm listed again with its own settings, as in `{name: wide-delta, algorithm: casn-base,
    space: {delta: [3, 10]}}`. `casn` stands for one row for each variant in `exogeneity`. Default:
    `[erm, casn]`, and on tables and fixed features also `majority`, `logistic` and `boosting`,
    and on texts `tfidf`"""
    exogeneity: Annotated[
        list[Annotated[Literal["base", "irm", "mmd"], AnyCase]], Distinct, Listed
    ] = ["base", "irm", "mmd"]
    """Which variants of CaSN run. `base` adds nothing to its objective, `irm` adds the IRM penalty,
    and `mmd` adds a penalty on the distance between the domains' features."""
    # Once checked, `all` is None and `none` is NOTHING_HELD_OUT.
    test_domains: Annotated[
        Annotated[list[list[str]], AfterValidator(_groups)] | None, BeforeValidator(_held_out)
    ] = None
    """The domains to hold out, each in turn: `all`, or a list. An entry that is itself a list is
    held out together, as the column `a+b` with their mean score. `none` holds out no domain, to
    score on the data's own test rows or to train a model for deployment. Default: `all`"""
    train_domains: Annotated[Names | None, BeforeValidator(_unless_all)] = None
    """The domains that may train. One is enough. A domain never trains while it is held out.
    Default: `all`"""
    train_on: Annotated[str, _one_of(SPLITTERS), AnyCase] = "others"
    """Which of the training domains train while one is held out. With `others`, all do. With
    `earlier`, only those before it do. Default: `earlier` if the domains are years or dates, and
    else `others`"""
    val_domains: Names | None = None
    """Domains that only validate, and never train."""
    seeds: Annotated[list[int] | SeedsUntil, BeforeValidator(_seeds)] = [0, 1, 2]
    """The sweep is repeated for each seed, which has its own split, initial weights, batches and
    search. `{within: 1, at_most: 20}` starts with 5 seeds, and adds more until the average
    difference of each CaSN variant is known to ±1 in the table's unit. Default: `[0, 1, 2, 3, 4]`
    on tables and fixed features, and else `[0, 1, 2]`"""
    selection: Annotated[str, _one_of(RULES), AnyCase] = Field(default_factory=_default_rule)
    """The rule that picks each trial's step and each cell's winner. `training-domain` validates on
    a part of each training domain, `validation-domains` on `val_domains`, and
    `leave-one-domain-out` on each training domain in extra runs without it. `oracle` looks at the
    held-out domain, so its scores are optimistic. See docs/method.md. Default: `training-domain`,
    or `validation-domains` with `val_domains`"""
    metric: Annotated[str, _one_of(METRICS), BeforeValidator(_metric)] = "accuracy"
    """The score that steers the search, picks the winners and fills the tables: `accuracy`,
    `balanced_accuracy`, `f1`, `auroc`, `worst_group` or `log_loss`."""
    search: SearchSection = SearchSection()
    space: dict[str, Any] = {}
    """The hyperparameters to fix or search. Each gets one value, a list to choose from, or a range
    such as `{low: 1e-3, high: 0.1, log: true}`. Entries under a row's name apply to that row alone.
    See docs/sweeps.md."""
    train: TrainSection = TrainSection()
    resources: ResourcesSection = ResourcesSection()
    recovery: RecoverySection = RecoverySection()
    tracking: TrackingSection = TrackingSection()
    keep: Annotated[Literal["winners", "all", "none"], AnyCase] = "winners"
    """Which checkpoints stay in the sweep folder: the `winners` of the cells, `all` or `none`."""

    _origin: str = PrivateAttr("spec")
    _base: Path | None = PrivateAttr(None)
    """The folder against which its paths were resolved, where its algorithms are looked for."""
    _frame: Any = PrivateAttr(None)
    """The DataFrame that was given as `dataset`, if one was."""

    @property
    def _first_seeds(self) -> list[int]:
        return self.seeds if isinstance(self.seeds, list) else list(range(FIRST_SEEDS))


def spec_error(spec: Spec, message: str) -> InputError:
    return InputError(f"{spec._origin}: {message}")


def stored_spec(manifest: Manifest) -> Spec:
    """The spec of a sweep's latest run."""
    return Spec.model_validate(manifest.spec)
