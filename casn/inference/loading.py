"""From a checkpoint to a ready model."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from casn.algorithms.base import Algorithm
from casn.algorithms.learner import Learner, Task
from casn.algorithms.registry import ALGORITHMS, name_of
from casn.data.images.decode import PREPROCESSING
from casn.errors import InputError, first_line
from casn.inference.checkpoint import Checkpoint, Header, read_checkpoint
from casn.inference.model import NOT_STORED, Model
from casn.inference.preprocessor import Preprocessor
from casn.models.backbones import USUAL, Backbone, BackboneFactory, load_backbone
from casn.models.convnets import SMALL_NETWORKS
from casn.models.device import (
    UnusableGpuError,
    gpu_faults_explained,
    is_gpu_fault,
    native_precision,
    prove_gpu,
    release_gpu_memory,
)
from casn.models.featurizer import Featurizer
from casn.models.names import local_path, names_function, parse_name
from casn.models.network import FrozenBackbone, Network
from casn.models.pretrained.request import Request
from casn.models.text import load_text_backbone

ELSEWHERE = "as `backbone=`, or to `casn predict` as --backbone"
Location = str | os.PathLike[str] | Callable[[], nn.Module]
log = logging.getLogger("casn")


def load_model(
    checkpoint: str | os.PathLike[str] | None,
    *,
    algorithm: type[Algorithm] | None = None,
    backbone: str | os.PathLike[str] | Callable[[], nn.Module] | None = None,
    device: str | torch.device = "cpu",
    precision: str = "auto",
    allow_outliers: bool = False,
) -> Model:
    """Load the model in a checkpoint, with its backbone, preprocessing and class names.

    It runs no code from the file. docs/models.md says what loading needs.

    Args:
        checkpoint: A `.safetensors` file, such as `BestConfig.checkpoint`.
        algorithm: The algorithm's class, if it is your own.
        backbone: The backbone's function, if it is your own. Otherwise another name, folder or
            weights file for it, if it has moved.
        device: The torch device to run on. `"auto"` takes a GPU if the model has a backbone and a
            batch fits there, and else the CPU.
        precision: The backbone's precision: `"fp32"`, `"bf16"`, or `"auto"` for that of training
            unless `device` would have to emulate it.
        allow_outliers: Label a table's rows even if a value lies far outside those of training.

    Returns:
        A `Model` in evaluation mode.

    Example:
        >>> best = casn.best_config("runs/digits", test_domain="75")
        >>> model = casn.load_model(best.checkpoint)
        >>> model.input_shape, len(model.classes)
        ((64,), 10)
    """
    if checkpoint is None:
        raise InputError(
            "There is no checkpoint to load. A sweep keeps at most each cell's winner under its "
            "own rule, unless it has `keep: all`. Write a spec for this configuration with "
            "`casn best DIR --spec FILE`, then run `casn train FILE --checkpoint MODEL`."
        )
    if not isinstance(checkpoint, str | os.PathLike):
        raise InputError(
            f"The checkpoint must be a path, such as `best.checkpoint`, not a "
            f"{type(checkpoint).__name__}."
        )
    if precision not in ("auto", "fp32", "bf16"):
        raise InputError(f"The precision must be auto, fp32 or bf16, not {precision!r}.")
    path = Path(checkpoint).expanduser()
    stored = read_checkpoint(path)
    code = _learner(path, stored.header, algorithm)
    load = partial(_load, path, stored, code, backbone, precision, allow_outliers)
    if device != "auto":
        return load(device)
    if not (stored.header.backbone and torch.cuda.is_available()):
        return load("cpu")
    try:
        return load("cuda")._rehearsed()
    except Exception as error:  # If the GPU is not to blame, the CPU raises it again.
        cause = first_line(error)
    release_gpu_memory()
    model = load("cpu")
    log.warning("The model runs on the CPU. %s.", cause)
    return model


def assemble(
    checkpoint: Checkpoint,
    learner: type[Learner],
    preprocessor: Preprocessor,
    factory: BackboneFactory | None,
    device: torch.device,
) -> Model:
    """The checkpoint's model, from the parts that it only names."""
    header, members, backbone = checkpoint.header, [], None
    signature = header.signature
    shape = (signature.features,) if signature.features else signature.shape
    for _ in header.members:
        if factory:
            backbone = Featurizer(factory.build(shape[0]), shape, preprocessor.precision, device)
        task = Task(
            input_shape=shape,
            classes=len(header.classes),
            domains=len(header.train_domains),
            scaler=preprocessor.scaler,
            backbone=backbone,
        )
        members.append(learner(task, header.hparams))
    model = Model(header, preprocessor, members)
    own = {name: tensor for name, tensor in model.state_dict().items() if NOT_STORED.match(name)}
    model.load_state_dict(own | checkpoint.tensors)
    for member in members:
        member.to(device)  # An algorithm's own `to` also moves its plain attributes.
    return model.to(device).eval()


@gpu_faults_explained()
def _load(
    path: Path,
    checkpoint: Checkpoint,
    code: type[Learner],
    location: Location | None,
    precision: str,
    allow_outliers: bool,
    where: str | torch.device,
) -> Model:
    header, device = checkpoint.header, _usable(where)
    # New networks draw their first weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        network = _network(path, header, location)
        precision = _precision(header, precision, device)
        preprocessor = Preprocessor(header.signature, network.frozen, precision)
        try:
            model = assemble(checkpoint, code, preprocessor, network.trainable, device)
        except (KeyError, TypeError, RuntimeError) as error:
            if is_gpu_fault(error):
                raise
            # load_state_dict's first line is only a heading.
            cause = first_line(" ".join(str(error).split()))
            raise InputError(
                f"{path} does not fit {code.__name__} as it is now ({cause}). "
                "Use the code and the backbone that it was trained with."
            ) from error
    model.allow_outliers = allow_outliers
    return model


def _usable(device: str | torch.device) -> torch.device:
    try:
        if torch.device(device).type == "cuda":
            prove_gpu(device)
        if torch.device(device).type == "meta":
            raise RuntimeError("its tensors hold no values")
        return torch.empty(0, device=device).device
    except UnusableGpuError as error:
        raise UnusableGpuError(f"The device {device} cannot be used: {error}.") from error
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {device} cannot be used ({first_line(error)}). Give auto, cpu or cuda:N."
        ) from error


def _learner(path: Path, header: Header, given: object) -> type[Learner]:
    """A user's algorithm must be given: a checkpoint never chooses what is imported."""
    if given is not None and not (isinstance(given, type) and issubclass(given, Learner)):
        raise InputError(f"`algorithm` must be your subclass of casn.Algorithm, not {given!r}.")
    row, version = header.row, header.version
    if not (code := given or ALGORITHMS.get(row)):
        raise InputError(
            f"{path} holds the unknown algorithm {row}. If it is yours, give its class as "
            "`algorithm=`, or to `casn predict` as --algorithm FILE.py:Class. Else upgrade CaSN."
        )
    if name_of(code) != row:
        raise InputError(f"{path} holds {row}, not {code.__name__}. Give that class, or none.")
    if "version" in vars(code) and version != str(code.version):  # Ours predict as they did.
        log.warning("%s is of version %s of %s, now %s.", path, version, row, code.version)
    return code


def _network(path: Path, header: Header, location: Location | None) -> Network:
    """A frozen backbone, or the architecture for one whose weights are in the checkpoint."""
    identity, frozen = header.backbone, bool(header.signature.features)
    if identity and identity.get("preprocessing", PREPROCESSING) != PREPROCESSING:
        log.warning("%s was trained on images prepared as: %s.", path, identity["preprocessing"])
    if not identity or identity["name"] in SMALL_NETWORKS:
        if location is not None:
            raise InputError(f"{path} has no pretrained backbone. Leave `backbone` out.")
        return Network(trainable=BackboneFactory.named(identity["name"]) if identity else None)
    request = _request(path, identity, location, frozen)
    try:
        backbone = (
            load_text_backbone(request.name, "steps" in identity)
            if header.takes_texts
            else load_backbone(request)
        )
    except InputError as error:
        cause = str(error).removeprefix("model.backbone ")
        raise InputError(f"{path} needs its backbone: {cause} Or give it {ELSEWHERE}.") from error
    _compare(path, identity, request, backbone, frozen)
    if isinstance(backbone, Backbone) and not frozen:
        return Network(trainable=BackboneFactory.pretrained(backbone))
    return Network(frozen=backbone)


def _request(
    path: Path, identity: Mapping[str, Any], location: Location | None, frozen: bool
) -> Request:
    trained, file = identity["name"], identity.get("weights_file")
    request = Request(
        name=trained,
        image_size=identity.get("image_size"),
        weights=Path(file) if file and frozen else None,
        architecture_only=bool(file) and not frozen,
        pixels=identity.get("pixels"),
        pooling=identity.get("pooling"),
    )
    if names_function(trained):
        # A checkpoint never chooses what is imported.
        if not callable(location) or isinstance(location, nn.Module):
            raise InputError(
                f"{path} was trained on your own backbone {trained}. Give the function itself "
                f"{ELSEWHERE} FILE.py:function."
            )
        request = replace(request, function=location)
    elif location is not None and not isinstance(location, str | os.PathLike):
        raise InputError(f"{path} was trained on {trained}. Give a name or a path, or no backbone.")
    elif location is not None and file and Path(location).expanduser().is_file():
        request = replace(request, weights=Path(location).expanduser())
    elif location is not None:
        name = _located(trained, location)
        request = replace(request, name=name, weights=None, architecture_only=False)
    if not request.function and (folder := local_path(request.name)) and not folder.is_dir():
        raise InputError(
            f"{path} needs the backbone {request.name}, which is no folder. Give it {ELSEWHERE}."
        )
    if request.weights and not request.weights.is_file():
        if request.function:  # It may load them itself by now, and their hash will tell.
            return replace(request, weights=None)
        raise InputError(
            f"{path} needs the weights {request.weights}, which is no file. Give it {ELSEWHERE}."
        )
    return request


def _compare(
    path: Path, trained: Mapping[str, Any], request: Request, backbone: FrozenBackbone, frozen: bool
) -> None:
    """Refuse a backbone that would give wrong labels, and warn of one that might."""
    name, now = request.name, USUAL | backbone.describe()
    if frozen and now["weights"] != trained["weights"]:
        fix = f"Give a copy of those weights {ELSEWHERE}"
        if request.function:
            fix = f"Have the function load those of {trained.get('weights_file', 'training')}"
        raise InputError(
            f"{name} has other weights than the {trained['name']} on whose features {path} was "
            f"trained, so its labels would be wrong. {fix}."
        )
    for key in ("pixels", "pooling", "tokenizer", "max_tokens", "steps"):
        if key in trained and now[key] != trained[key]:
            raise InputError(
                f"{name} differs in its {key} from the {trained['name']} on which {path} was "
                f"trained, so its labels would be wrong. Give a whole copy of that {ELSEWHERE}."
            )
    # A hub's model is known by its name and a folder by its config.json, so a mix cannot be told.
    key = "function" if request.function else "architecture"
    comparable = request.function or bool(local_path(name)) == bool(local_path(trained["name"]))
    if comparable and now[key] != trained.get(key):
        log.warning(
            "%s is not %s or named as %s was in training. Labels may be wrong if the two "
            "networks differ, as in an activation.",
            *(("This function", "written") if request.function else (name, "configured")),
            trained["name"],
        )


def _located(trained: str, location: str | os.PathLike[str]) -> str:
    """A bare folder belongs to the library that the backbone came from."""
    library, colon, model = os.fspath(location).partition(":")
    if not colon or Path(location).expanduser().is_dir():
        return f"{parse_name(trained)[0]}:{Path(location).expanduser().absolute()}"
    if model.startswith((".", "~")):
        model = str(Path(model).expanduser().absolute())
    return f"{library.lower()}:{model}"


def _precision(header: Header, asked: str, device: torch.device) -> str:
    if not header.backbone:
        return "fp32"
    if asked != "auto":
        return asked
    if header.precision == "bf16" and native_precision(device) != "bf16":
        log.warning(
            "This model was trained in bf16, which this %s lacks, so it runs in fp32 and close "
            "calls may fall otherwise. The precision bf16 emulates it, slowly.",
            "GPU" if device.type == "cuda" else "CPU",
        )
        return "fp32"
    return "bf16" if header.precision == "bf16" else "fp32"
