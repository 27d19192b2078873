"""How a text model says that it is to be used, in the files of sentence-transformers."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import safetensors.torch
import torch
from torch import Tensor, nn

from casn.errors import InputError

log = logging.getLogger("casn")


def _weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1)


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda tokens, mask: _weighted_mean(tokens, mask * mask.cumsum(1)),
    "lasttoken": lambda tokens, mask: _weighted_mean(
        tokens, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))
    ),
}
"""From tokens (n, length, width) and a mask (n, length, 1), padded on the right, to (n, width)."""
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")
FLAGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
"""Older files have a flag for each pooling, and these have other names there."""


@dataclass(frozen=True)
class Usage:
    pooling: tuple[str, ...] = ("mean",)
    """The results of several stand side by side."""
    max_tokens: int | None = None
    lower_case: bool = False
    steps: tuple[dict[str, str], ...] = ()
    """The modules after the pooling, as modules.json lists them."""
    declared: bool = False


def stated_usage(model: str) -> Usage:
    """`model` is a folder or a name on the hub."""
    modules = _read(model, "modules.json")
    if not modules:
        return Usage()
    modes: list[str] = []
    for module in (one for one in modules if _kind(one) == "Pooling"):
        config = _read(model, f"{module['path']}/config.json")
        if config is None:
            raise InputError(
                f"hf:{model} lacks {module['path']}/config.json, which says how it pools its "
                "tokens. Copy or download the whole model."
            )
        flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
        stated = config.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in flags]
        modes += [FLAGS.get(one, one) for one in ([stated] if isinstance(stated, str) else stated)]
    for mode in (mode for mode in modes if mode not in POOLINGS):
        raise InputError(f"hf:{model} pools by {mode}, which is not known. Use another backbone.")
    settings = _read(model, "sentence_bert_config.json") or {}
    return Usage(
        tuple(modes or ["mean"]),
        settings.get("max_seq_length"),
        bool(settings.get("do_lower_case")),
        tuple(one for one in modules if _kind(one) not in ("Transformer", "Pooling")),
        declared=True,
    )


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=1)


def stated_steps(model: str, usage: Usage) -> nn.Sequential:
    """What the model does to its pooled tokens. One that asks for anything else is refused."""

    def refuse(what: str) -> NoReturn:
        raise InputError(
            f"hf:{model} declares {what}, which CaSN cannot apply. Use another backbone."
        )

    settings = _read(model, "config_sentence_transformers.json") if usage.declared else None
    if (settings or {}).get("default_prompt_name"):
        refuse("a default prompt")
    steps = nn.Sequential()
    for module in usage.steps:
        if _kind(module) == "Normalize":
            steps.append(Normalize())
        elif _kind(module) == "Dense":
            config = _read(model, f"{module['path']}/config.json") or {}
            weights = _file(model, f"{module['path']}/model.safetensors")
            activation = config.get("activation_function", "").rpartition(".")[2]
            if not weights or activation not in ACTIVATIONS:
                refuse("a Dense step without model.safetensors, or with an unusual activation")
            linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
            stored = safetensors.torch.load_file(weights)
            linear.load_state_dict({key.removeprefix("linear."): v for key, v in stored.items()})
            steps.extend([linear, getattr(nn, activation)()])
        else:
            refuse(f"the step {module['type']}")
    return steps


def _kind(module: dict[str, str]) -> str:
    return module["type"].rpartition(".")[2]


def _read(model: str, file: str) -> Any:
    return json.loads(path.read_bytes()) if (path := _file(model, file)) else None


def _file(model: str, file: str) -> Path | None:
    """None if the model has no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        path = Path(model, file) if Path(model).is_dir() else Path(hf_hub_download(model, file))
    except errors.EntryNotFoundError:
        if try_to_load_from_cache(model, file) is None:  # The cache also knows what is absent.
            log.warning(
                "The hub could not be asked for %s of %s, so the model is taken to have none. "
                "If it has one, download all of the model.",
                *(file, model),
            )
        return None
    return path if path.is_file() else None
