"""All that a run needs to go on where it was, as plain values, and those as bytes."""

import io
import pickle
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from casn.algorithms.base import Algorithm
from casn.algorithms.placement import EVERY_MODULES


def algorithm_state(algorithm: Algorithm) -> dict[str, Any]:
    """Weights and buffers, and attributes: a user's algorithm may count or average in those."""
    stateful, plain = {}, {}
    registered = set(map(id, [*algorithm.modules(), *algorithm.parameters()]))
    for name, value in vars(algorithm).items():
        if name in EVERY_MODULES or _is_reference(value, registered):
            continue
        if hasattr(value, "load_state_dict"):
            stateful[name] = type(value).__name__, dict(value.state_dict())
        else:
            plain[name] = value
    # Ours clear their gradients at each step. A user's may add them up over several.
    ours = algorithm._is_ours()
    return {
        "module": dict(algorithm.state_dict()),
        "parameters": [(p.requires_grad, None if ours else p.grad) for p in algorithm.parameters()],
        "modes": [module.training for module in algorithm.modules()],
        "stateful": stateful,
        "plain": plain,
    }


def restore_algorithm(algorithm: Algorithm, state: dict[str, Any]) -> None:
    algorithm.load_state_dict(state["module"])
    for parameter, (learns, grad) in zip(algorithm.parameters(), state["parameters"], strict=True):
        parameter.requires_grad_(learns)
        parameter.grad = grad
    for module, training in zip(algorithm.modules(), state["modes"], strict=True):
        module.training = training
    vars(algorithm).update(state["plain"])
    if "optimiser" in state["stateful"] and algorithm.optimiser is None:
        algorithm.optimiser = algorithm._adam(algorithm.parameters())
    for name, (kind, saved) in state["stateful"].items():
        holder = getattr(algorithm, name)
        if type(holder).__name__ != kind:
            raise TypeError(f"{name} was a {kind}")
        holder.load_state_dict(saved)


def random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    state = {"torch": torch.get_rng_state(), "python": random.getstate()}
    state["numpy"] = name, np.asarray(keys).tolist(), *rest
    return state | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def restore_random(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)


def pack(state: Any) -> bytes:
    """A TypeError if `unpack` could not give the state back."""
    if _has_gradients(state):  # A copy would be cut off from its graph and its optimiser.
        raise TypeError("a tensor that has gradients must be a Parameter, or be detached")
    torch.save(state, file := io.BytesIO())
    content = file.getvalue()
    try:
        torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        kinds = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)))
        raise TypeError(f"{', '.join(kinds) or 'an attribute'} cannot be saved") from error
    return content


def unpack(path: Path) -> Any:
    return torch.load(path, weights_only=True)


def _has_gradients(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set):
        return any(map(_has_gradients, value.items() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) and value.requires_grad


def _is_reference(value: Any, registered: set[int]) -> bool:
    """To what `setup` builds again, such as a list of some of the parameters."""
    if isinstance(value, list | tuple) and value:
        return all(id(item) in registered for item in value)
    return callable(value) or isinstance(value, torch.device | torch.dtype)
