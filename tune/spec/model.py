"""What a spec's `model` means: the regime, and the network under the algorithms."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from casn.algorithms.hyperparameters import Regime
from casn.data.dataset import Dataset, ImageArray, ImageFolder, TextTable
from casn.data.images.augment import AUGMENTATION, BATCHED_AUGMENTATION
from casn.data.images.decode import PREPROCESSING
from casn.data.images.feature_cache import describe_backbone
from casn.errors import InputError, with_full_stop
from casn.models.backbones import Backbone, BackboneFactory, load_backbone
from casn.models.convnets import SMALL_IMAGE_SIZE, SMALL_NETWORKS
from casn.models.names import local_path, names_function, parse_name
from casn.models.network import Network
from casn.models.pretrained.request import Request
from casn.models.text import EXAMPLE, TextBackbone, load_text_backbone
from tune.spec.plugins import UserFunction, place_in_user_code, user_function
from tune.spec.schema import Spec, spec_error

MAX_IMAGE_SIZE = 2048
SMALL_DATASETS = ("colored-mnist", "rotated-mnist")
log = logging.getLogger("casn")


def backbone_name(spec: Spec) -> str | None:
    """Of a list, the first. All are trained in the same way."""
    if isinstance(spec.model.backbone, list):
        return spec.model.backbone[0]
    return spec.model.backbone or ("convnet" if spec.dataset in SMALL_DATASETS else None)


def regime_of(spec: Spec) -> Regime:
    name = backbone_name(spec)
    if name in SMALL_NETWORKS:
        return Regime.SMALL_IMAGES
    return Regime.FINE_TUNING if name and spec.model.frozen is False else Regime.FEATURES


def check_model(spec: Spec) -> None:
    """The checks that need no data."""
    name, regime = backbone_name(spec), regime_of(spec)
    if spec.data.text_column:
        _check_text_model(spec)
    elif regime is Regime.SMALL_IMAGES:
        if spec.model.frozen:
            raise spec_error(spec, f"{name} has no pretrained weights. Remove model.frozen.")
    elif name and not names_function(name) and (path := local_path(name)) and path.is_file():
        raise spec_error(
            spec,
            f"model.backbone {name} is a file, which does not say whose weights it holds. Name the "
            f"architecture beside it, as in `model: {{backbone: timm:resnet50, weights: {path}}}`, "
            "or give a folder with config.json and model.safetensors.",
        )
    _check_options(spec)
    if spec.train.augment_validation and regime is not Regime.FINE_TUNING:
        raise spec_error(
            spec,
            "only fine-tuning augments images. Remove train.augment_validation, "
            "or set a pretrained model.backbone and `model.frozen: false`.",
        )


def _check_text_model(spec: Spec) -> None:
    name = backbone_name(spec)
    if name and not name.startswith("hf:"):
        raise spec_error(
            spec,
            "data.text_column needs a text encoder from transformers, as in "
            f"`model: {{backbone: {EXAMPLE}, frozen: true}}`.",
        )
    if name:
        parse_name(name)
    if spec.model.frozen is False:
        raise spec_error(spec, "a text encoder cannot be fine-tuned. Set `model.frozen: true`.")


def _check_options(spec: Spec) -> None:
    name, size = backbone_name(spec), spec.model.image_size
    if size and (not name or spec.data.text_column):
        raise spec_error(spec, "model.image_size is for a backbone that takes images. Remove it.")
    if size and size > MAX_IMAGE_SIZE:
        raise spec_error(spec, f"model.image_size is over the limit of {MAX_IMAGE_SIZE}. Lower it.")
    if not spec.model.weights or (name and names_function(name)):
        return
    if not name or name in SMALL_NETWORKS or name.startswith("hf:") or local_path(name):
        raise spec_error(
            spec,
            "model.weights needs a model.backbone that names an architecture: timm:NAME, "
            "torchvision:NAME or your own module:function. For transformers, put the file as "
            "model.safetensors beside the model's config.json, and give hf:./FOLDER alone.",
        )


def check_model_fits(spec: Spec, data: Dataset) -> None:
    name = backbone_name(spec)
    if isinstance(data, TextTable):
        return
    if isinstance(data, ImageArray) and spec.model.image_size not in (None, data.x.shape[-1]):
        raise spec_error(
            spec, f"the images of {data.name} are not resized. Remove model.image_size."
        )
    if not isinstance(data, ImageArray | ImageFolder):
        if name:
            raise spec_error(
                spec,
                f"{data.name} already holds features. Remove model.backbone, or name a column of "
                "texts in data.text_column.",
            )
    elif name in SMALL_NETWORKS:
        return
    elif isinstance(data, ImageArray):
        raise spec_error(
            spec,
            f"the images of {data.name} are too small for {name}. "
            f"Set model.backbone to {' or '.join(SMALL_NETWORKS)}.",
        )
    elif name is None or spec.model.frozen is None:
        raise spec_error(
            spec,
            "an image folder needs model.backbone and model.frozen, as in "
            "`model: {backbone: hf:facebook/dinov2-small, frozen: true}`.",
        )


def load_network(spec: Spec) -> Network:
    name, regime = backbone_name(spec), regime_of(spec)
    if name is None:
        return Network()
    if regime is Regime.SMALL_IMAGES:
        size = spec.model.image_size or SMALL_IMAGE_SIZE
        identity = {"architecture": name, "image_size": size}
        return Network(
            {"name": name, **identity, "preprocessing": PREPROCESSING},
            trainable=replace(BackboneFactory.named(name), image_size=size),
        )
    log.info("Loading %s.", name)
    if spec.data.text_column:
        encoder = load_text_backbone(name)
        return Network(describe_backbone(name, encoder), frozen=encoder)
    backbone = _image_backbone(spec, name)
    identity = describe_backbone(name, backbone)
    if regime is Regime.FEATURES:
        return Network(identity, frozen=backbone)
    batched = spec.train.augmentation == "batched"
    return Network(
        identity | {"augmentation": BATCHED_AUGMENTATION if batched else AUGMENTATION},
        trainable=BackboneFactory.pretrained(backbone),
    )


def note_cut_texts(data: Dataset, network: Network, label: str | None = None) -> Dataset:
    """Warn of texts that are too long for the backbone, and add that to the data's notes."""
    if not (isinstance(data, TextTable) and isinstance(network.frozen, TextBackbone)):
        return data
    if not (cut := network.frozen.cut_short(data.texts)):
        return data
    note = network.frozen.describe_cut(len(cut), len(data.texts))
    note += f" ({label})" if label else ""
    log.warning("%s. If their ends matter, use a backbone that reads more.", note)
    return replace(data, notes=(*data.notes, note))


def backbone_files(spec: Spec) -> dict[str, bytes]:
    """The modules of the user's backbone, by their paths in its folder."""
    name = backbone_name(spec)
    if not (name and names_function(name)):
        return {}
    with _users_backbone(spec, name) as user:
        return user.files()


def _image_backbone(spec: Spec, name: str) -> Backbone:
    weights = Path(spec.model.weights) if spec.model.weights else None
    if weights and not weights.is_file():
        raise spec_error(spec, f"model.weights {weights} is not a file. Check the path.")
    request = Request(name=name, image_size=spec.model.image_size, weights=weights)
    return _built_by_user(spec, request) if names_function(name) else load_backbone(request)


def _built_by_user(spec: Spec, request: Request) -> Backbone:
    with _users_backbone(spec, request.name) as user:
        try:
            backbone = load_backbone(replace(request, function=user.function))
            user.check_sendable(backbone)
        except InputError as error:
            place = place_in_user_code(error.__cause__ or error)
            raise InputError(f"{error} The error arose{place}." if place else str(error)) from error
        except ValueError as error:
            raise spec_error(spec, f"model.backbone is {request.name}, but {error}.") from error
        backbone.architecture = user.version()
    return backbone


@contextmanager
def _users_backbone(spec: Spec, name: str) -> Iterator[UserFunction]:
    with ExitStack() as stack:
        try:
            user = stack.enter_context(user_function(name, [spec._base or Path.cwd(), Path.cwd()]))
        except ValueError as error:
            problem = with_full_stop(error)
            if ".py:" not in name and "/" not in name:
                problem += " A library's model begins with hf:, timm: or torchvision:."
            raise spec_error(spec, f"model.backbone is {name}, but {problem}") from None
        yield user
