"""Networks from transformers: loading any, and the pixels and pooling of those for images."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from casn.errors import InputError
from casn.models.names import parse_name
from casn.models.pretrained.pixels import Measurement, Normalisation
from casn.models.pretrained.request import (
    DECLARED,
    MEAN_OF_TOKENS,
    OWN,
    Loaded,
    Request,
    probe_image,
)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """These switches are the whole process's, so they are put back."""
    from huggingface_hub import utils as hub
    from transformers import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    restore_hub = (
        hub.disable_progress_bars if hub.are_progress_bars_disabled() else hub.enable_progress_bars
    )
    logging.set_verbosity_error()
    logging.disable_progress_bar()  # The hub's too.
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
        restore_hub()


def load_transformer(model: str, unused: tuple[str, ...] = ()) -> Any:
    """With all its weights, except those of a pooler and those that begin with `unused`."""
    import transformers

    network, report = transformers.AutoModel.from_pretrained(
        model, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    # Missing weights are filled at random. A classification ViT comes without its pooler.
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(unused))
    for key in (key for key in missing if not key.startswith("pooler.")):
        raise InputError(f"hf:{model} lacks weights such as {key}. Use another backbone.")
    if missing:
        network.pooler = None
    return network.eval()


@quiet_transformers()
def from_transformers(request: Request) -> Loaded:
    import transformers

    model = parse_name(request.name)[1]
    network = load_transformer(model)
    if hasattr(network.config, "mask_ratio"):  # A masked autoencoder masks in evaluation too.
        network.config.mask_ratio = 0.0
    network = getattr(network, "vision_model", network)  # CLIP and its kind have two towers.
    arguments = inspect.signature(network.forward).parameters
    if "input_ids" in arguments and "pixel_values" not in arguments:
        raise InputError(
            f"model.backbone {request.name} takes text, and the data holds images. "
            "Use an image model, such as hf:facebook/dinov2-small."
        )
    processor = transformers.AutoImageProcessor.from_pretrained(model, trust_remote_code=False)
    measured, pixels, how = Measurement(processor), Normalisation([0.0], [1.0]), DECLARED
    if getattr(processor, "do_normalize", False):
        pixels = Normalisation(processor.image_mean, processor.image_std)
    if request.pixels != DECLARED and not measured.agrees_with(pixels):
        if (found := measured.normalisation()) is None:
            raise InputError(
                f"model.backbone {request.name} has a processor that does more than to resize "
                "an image and to shift and scale its channels. Use another backbone, or wrap "
                "this one in your own module:function."
            )
        pixels, how = found, str(found)
    own_size = getattr(network.config, "image_size", None)
    own_size = own_size if isinstance(own_size, int) else measured.size
    pooling = request.pooling or _pooling(network, measured.size, own_size)

    def at(size: int) -> nn.Module:
        pooled = _Pooled(network, pooling == MEAN_OF_TOKENS)
        if request.image_size and size != own_size and _output(network, size) is None:
            pooled.options = {"interpolate_pos_encoding": True}
        return pooled

    return Loaded(at, pixels.mean, pixels.std, own_size, pixels.bgr, how, pooling)


def _pooling(network: Any, *sizes: int) -> str:
    """Without a class token, the first token is just the top left patch."""
    if any(re.search("cls_|class_", name) for name, _ in network.named_parameters()):
        return OWN
    output = next(filter(None, (_output(network, size) for size in sizes)), None)
    if output is None or getattr(output, "pooler_output", None) is not None:
        return OWN
    return MEAN_OF_TOKENS if output.last_hidden_state.ndim == 3 else OWN


@torch.no_grad()
def _output(network: Any, size: int) -> Any:
    """None if it does not take images of this size."""
    try:
        return network(pixel_values=probe_image(size) / 255)
    except (ValueError, RuntimeError, AssertionError):
        return None


class _Pooled(nn.Module):
    """A model's pooled output, else its class token, else the mean of its tokens or feature map."""

    def __init__(self, model: Any, averages_tokens: bool) -> None:
        super().__init__()
        self.model, self.averages_tokens = model, averages_tokens
        self.options: dict[str, bool] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels, **self.options)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        hidden = output.last_hidden_state  # (n, tokens, width) or (n, width, height, breadth)
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden.mean(1) if self.averages_tokens else hidden[:, 0]
