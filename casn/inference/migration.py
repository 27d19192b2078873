"""Turns a stored checkpoint of any release into today's. Nothing else knows a format."""

from typing import Any

import torch
from torch import Tensor

from casn.errors import InputError
from casn.inference.limits import Limits

FORMAT = 3
Stored = dict[str, Any]
Tensors = dict[str, Tensor]


def migrated(header: Stored, tensors: Tensors) -> tuple[Stored, Tensors]:
    """The header comes back without its `format`."""
    if header["format"] > FORMAT:
        raise InputError(f"has checkpoint format {header['format']}. Upgrade CaSN.")
    if header["format"] < 3:
        header = _header_3(header, tensors)
        tensors = {_name_3(name): tensor for name, tensor in tensors.items()}
        if width := header["signature"]["features"]:  # They clipped and refused no value.
            tensors["preprocessor.scaler.softness"] = torch.zeros(width)
            tensors |= Limits(width).state_dict(prefix="preprocessor.limits.")
    return {key: value for key, value in header.items() if key != "format"}, tensors


def _header_3(header: Stored, tensors: Tensors) -> Stored:
    backbone, scoring = header["backbone"], header.get("scoring", {})
    if backbone and "weights" in backbone and "tokenizer" not in backbone:
        # Format 1 never measured the pixels or averaged the tokens, even where that was wrong.
        backbone = {"pixels": "declared", "pooling": "own"} | backbone
    kept = ("row", "hparams", "classes", "precision", "train_domains")
    return {key: header[key] for key in kept} | {
        "version": str(header.get("version", 1)).partition("-")[0],
        "members": [{"seed": header["seed"], "step": header["step"]}],
        "signature": _signature_3(header, tensors),
        "backbone": backbone,
        "label_type": "str",
        "positive": scoring.get("positive", []),
        "negative": [],
        "subgroup_column": scoring.get("subgroup_column"),
        "val_domains": header.get("val_domains", []),
        "test_domains": header.get("test_domains", []),
    }


def _signature_3(header: Stored, tensors: Tensors) -> Stored:
    table, encoding = header.get("table", {}), header.get("encoding", {})
    if "input_shape" in header:
        features, shape = None, header["input_shape"]
    else:
        features = len(tensors["standardise.mean"])
        size = (header["backbone"] or {}).get("image_size")
        shape = [3, size, size] if size else [features]
    return {key: table.get(key) for key in ("image_column", "image_path")} | {
        "texts": [table.get("text_column") or "text"] * ("tokenizer" in (header["backbone"] or {})),
        "shape": shape,
        "features": features,
        "columns": header.get("columns", []),
        "answers": [table.get("label_column") or "label", table.get("domain_column") or "domain"],
        "pixel_range": table.get("pixel_range", []),
        "encoders": encoding.get("columns", []),
        "missing": encoding.get("missing", []),
    }


def _name_3(name: str) -> str:
    if name.startswith("standardise."):
        return name.replace("standardise", "preprocessor.scaler")
    return f"members.0.{name}"
