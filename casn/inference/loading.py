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
from casn.algorithms.registry import ALGORITHMS
from casn.data.images.decode import PREPROCESSING
from casn.data.images.feature_cache import FrozenBackbone
from casn.errors import InputError, first_line
from casn.inference.model import Model
from casn.models.backbones import Backbone, BackboneFactory, load_backbone
from casn.models.convnets import SMALL_NETWORKS
from casn.models.device import (
    UnusableGpuError,
    gpu_faults_explained,
    native_precision,
    prove_gpu,
    release_gpu_memory,
)
from casn.models.names import local_path, names_function, parse_name
from casn.models.pretrained.request import Request
from casn.models.text import load_text_backbone
from casn.training.checkpoint import algorithm_of, load_checkpoint, read_header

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
    header = read_header(path)
    load = partial(_load, path, header, _checked_code(path, header, algorithm), backbone, precision)
    if device != "auto":
        return load(device)
    if not (header.get("backbone") and torch.cuda.is_available()):
        return load("cpu")
    try:
        return load("cuda")._rehearsed()
    except Exception as error:  # If the GPU is not to blame, the CPU raises it again.
        cause = first_line(error)
    release_gpu_memory()
    model = load("cpu")
    log.warning("The model runs on the CPU. %s.", cause)
    return model


@gpu_faults_explained()
def _load(
    path: Path,
    header: Mapping[str, Any],
    code: type[Algorithm],
    backbone: Location | None,
    precision: str,
    where: str | torch.device,
) -> Model:
    device = _usable(where)
    # New networks draw their first weights, which must not move the caller's generator.
    with torch.random.fork_rng([]):
        pretrained = _pretrained(path, header, backbone)
        frozen = None if "input_shape" in header else pretrained
        tuned = pretrained if isinstance(pretrained, Backbone) and not frozen else None
        factory = BackboneFactory.pretrained(tuned) if tuned else None
        trained, _ = load_checkpoint(path, code, factory)
    precision = _precision(header, precision, device)
    if featurizer := trained.backbone:
        featurizer.bf16 = precision == "bf16"
        featurizer.speed_up(device)  # As in training, since the kernels move bits.
    return Model(trained, frozen, header, precision).to(device).eval()


def _usable(device: str | torch.device) -> torch.device:
    try:
        if torch.device(device).type == "cuda":
            prove_gpu(device)
        return torch.empty(0, device=device).device
    except UnusableGpuError as error:
        raise UnusableGpuError(f"The device {device} cannot be used: {error}.") from error
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {device} cannot be used ({first_line(error)}). Give auto, cpu or cuda:N."
        ) from error


def _checked_code(path: Path, header: Mapping[str, Any], given: object) -> type[Algorithm]:
    if given is not None and not (isinstance(given, type) and issubclass(given, Algorithm)):
        raise InputError(f"`algorithm` must be your subclass of casn.Algorithm, not {given!r}.")
    row = header["row"]
    code = algorithm_of(path, row, given)
    if code is not ALGORITHMS.get(row) and code.__name__.lower() != row:
        raise InputError(f"{path} holds {row}, not {code.__name__}. Give that class, or none.")
    version = str(header.get("version", code.version)).partition("-")[0]
    if version != str(code.version):
        log.warning("%s is of version %s of %s, now %s.", path, version, row, code.version)
    return code


def _pretrained(
    path: Path, header: Mapping[str, Any], location: Location | None
) -> FrozenBackbone | None:
    """A frozen backbone, or the architecture for a fine-tuned one."""
    identity = header.get("backbone")
    if identity and identity.get("preprocessing", PREPROCESSING) != PREPROCESSING:
        log.warning("%s was trained on images prepared as: %s.", path, identity["preprocessing"])
    if not identity or identity["name"] in SMALL_NETWORKS:
        if location is not None:
            raise InputError(f"{path} has no pretrained backbone. Leave `backbone` out.")
        return None
    frozen = "input_shape" not in header
    request = _request(path, identity, location, frozen)
    try:
        text = "tokenizer" in identity
        backbone = load_text_backbone(request.name) if text else load_backbone(request)
    except InputError as error:
        cause = str(error).removeprefix("model.backbone ")
        raise InputError(f"{path} needs its backbone: {cause} Or give it {ELSEWHERE}.") from error
    _compare(path, identity, request, backbone, frozen)
    return backbone


def _request(
    path: Path, identity: Mapping[str, Any], location: Location | None, frozen: bool
) -> Request:
    trained = identity["name"]
    request = Request.again(trained, identity, frozen)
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
    elif (
        location is not None
        and "weights_file" in identity
        and Path(location).expanduser().is_file()
    ):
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
    name, now = request.name, backbone.describe()
    if frozen and now["weights"] != trained["weights"]:
        fix = f"Give a copy of those weights {ELSEWHERE}"
        if request.function:
            fix = f"Have the function load those of {trained.get('weights_file', 'training')}"
        raise InputError(
            f"{name} has other weights than the {trained['name']} on whose features {path} was "
            f"trained, so its labels would be wrong. {fix}."
        )
    for key in ("pixels", "pooling", "tokenizer", "max_tokens"):
        if now.get(key) != trained.get(key):
            raise InputError(
                f"{name} differs in its {key} from the {trained['name']} on which {path} was "
                f"trained, so its labels would be wrong. Give a whole copy of that {ELSEWHERE}."
            )
    if isinstance(backbone, Backbone) and backbone.uncorrected:
        log.warning(
            "%s was trained when %s got the wrong %s, and is used as it was trained. "
            "A new sweep is free of that fault, and may score higher.",
            *(path, name, " and ".join(backbone.uncorrected)),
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


def _precision(header: Mapping[str, Any], asked: str, device: torch.device) -> str:
    if not header.get("backbone"):
        return "fp32"
    if asked != "auto":
        return asked
    if header["precision"] == "bf16" and native_precision(device) != "bf16":
        log.warning(
            "This model was trained in bf16, which this %s lacks, so it runs in fp32 and close "
            "calls may fall otherwise. The precision bf16 emulates it, slowly.",
            "GPU" if device.type == "cuda" else "CPU",
        )
        return "fp32"
    return "bf16" if header["precision"] == "bf16" else "fp32"
