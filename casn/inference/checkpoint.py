"""A trained model as one safetensors file, which loads without unpickling anything."""

import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from casn.errors import InputError, first_line
from casn.inference.migration import FORMAT, migrated
from casn.inference.signature import Signature


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a checkpoint says of its model. docs/architecture.md explains the fields."""

    row: str
    version: str
    hparams: dict[str, Any]
    members: list[dict[str, int]]
    signature: Signature
    backbone: dict[str, Any] | None
    precision: str
    classes: list[str]
    label_type: str
    positive: list[str]
    negative: list[str]
    subgroup_column: str | None
    train_domains: list[str]
    val_domains: list[str]
    test_domains: list[str]
    calibration: dict[str, list[Any]] | None = None
    held_out: dict[str, Any] | None = None
    refit: dict[str, Any] | None = None

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        for key, kind in {"row": str, "hparams": dict, "members": list, "classes": list}.items():
            if not isinstance(stored[key], kind):
                raise ValueError(f"its {key} is damaged")
        typed: dict[str, Any] = {"signature": Signature.of(stored["signature"])}
        return cls(**stored | typed)

    @property
    def takes_texts(self) -> bool:
        return bool(self.signature.texts)


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        stored = asdict(self.header) | {"signature": self.header.signature.stored()}
        text = json.dumps(stored | {"format": FORMAT}, sort_keys=True)
        return safetensors.torch.save(self.tensors, metadata={"casn": text})


def read_checkpoint(path: Path) -> Checkpoint:
    if path.is_dir():
        raise InputError(
            f"{path} is not a CaSN checkpoint but a folder. Give a .safetensors file. If it is a "
            f"sweep's folder, `casn best {shlex.quote(str(path))} --json` names its checkpoints."
        )
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            stored = json.loads((file.metadata() or {})["casn"])
        header, tensors = migrated(stored, safetensors.torch.load_file(path))
        return Checkpoint(Header.of(header), tensors)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except (OSError, KeyError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a CaSN checkpoint ({first_line(error)}). Give a .safetensors file "
            "that `casn best --json` names, or that `casn train --checkpoint` wrote."
        ) from error
