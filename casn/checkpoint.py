"""A trained model as one safetensors file, which loads without unpickling anything."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from casn.algorithms import ROWS, Algorithm
from casn.errors import InputError, first_line

FORMAT = 1


def serialise(algorithm: Algorithm, description: Mapping[str, Any]) -> bytes:
    """The weights and the statistics, with `description`, which has `row` and `classes`."""
    header = {"format": FORMAT, "hparams": algorithm.hparams, **description}
    state = {name: tensor.cpu() for name, tensor in algorithm.state_dict().items()}
    return safetensors.torch.save(state, metadata={"casn": json.dumps(header, sort_keys=True)})


def load_checkpoint(path: Path) -> tuple[Algorithm, dict[str, Any]]:
    """The head that a checkpoint holds, ready to predict from features, and its description."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["casn"])
        state = safetensors.torch.load_file(path)
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a CaSN checkpoint ({first_line(error)}).") from error
    if header["format"] > FORMAT:
        raise InputError(f"{path} has checkpoint format {header['format']}. Upgrade CaSN.")
    if header["row"] not in ROWS:
        raise InputError(f"{path} holds the unknown algorithm {header['row']}. Upgrade CaSN.")
    width = len(state["standardise.mean"])
    algorithm = ROWS[header["row"]](width, len(header["classes"]), header["hparams"])
    algorithm.load_state_dict(state)
    return algorithm.eval(), header
