"""Which device trains, and in which precision."""

import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from casn.errors import InputError, first_line

_FULL = "out of memory", "ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED", "busy or unavailable"
_BROKEN = "uncorrectable", "launch failure", "launch timed out", "illegal memory access"
_CUDA = "CUDA error", "CUDA driver error", "CUDA out of memory", "CUBLAS_STATUS", "CUDNN_STATUS"
_CUDNN = "cuDNN error", "valid cuDNN algorithm", "unable to find an engine"
"""The last two are what a convolution says when there is no room for its workspace."""
_ANOTHER = "See what `nvidia-smi` shows, and free the GPU or choose another device"
log = logging.getLogger("casn")


class UnusableGpuError(InputError):
    """This torch cannot use a GPU. The message has the cause and the cure."""


def prove_gpu(device: str | torch.device = "cuda") -> None:
    """By a real operation, since torch also counts the GPUs that it cannot use."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the error at length.
            ones = torch.ones(2, 2, device=device)
            (ones @ ones).sum().item()
    except Exception as error:  # A torch without CUDA raises AssertionError.
        raise UnusableGpuError(f"{first_line(error)}. {_cure(error)}") from error


def open_gpu() -> torch.device:
    """A worker's. One that is merely full or broken passes, as the node's others may work."""
    try:
        prove_gpu()
    except UnusableGpuError as error:
        if not _is_full_or_broken(error):
            raise
    return torch.device("cuda")


def _is_full_or_broken(error: Exception) -> bool:
    return any(text in str(error) for text in _FULL + _BROKEN)


def _cure(error: Exception) -> str:
    build = f"torch {torch.__version__}"
    if _is_full_or_broken(error) or "invalid device ordinal" in str(error):
        return _ANOTHER
    if torch.version.cuda is None:
        return f"Replace {build} with a build for CUDA"
    if "no kernel image" in str(error):
        return f"Replace {build} with a build that supports this model of GPU"
    return (
        f"Install an NVIDIA driver for CUDA {torch.version.cuda}, or replace {build} with a build "
        "for the CUDA version that `nvidia-smi` shows"
    )


def is_gpu_fault(error: BaseException) -> bool:
    """Whether another GPU might do better."""
    # An older torch has no such class, and says "CUDA error" in a RuntimeError.
    known = isinstance(error, (torch.OutOfMemoryError, getattr(torch, "AcceleratorError", ())))
    return known or any(text in str(error) for text in _CUDA + _CUDNN)


@contextmanager
def gpu_faults_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not is_gpu_fault(error):
            raise
        raise UnusableGpuError(f"The GPU failed: {first_line(error)}. {_ANOTHER}.") from error


def release_gpu_memory() -> None:
    """Give what torch has cached back to the others on the GPU."""
    gc.collect()  # An optimiser's cycles would keep the weights.
    with suppress(RuntimeError):  # After a CUDA error, every call fails.
        torch.cuda.empty_cache()


@contextmanager
def exact_kernels(device: torch.device) -> Iterator[None]:
    """For the block, a GPU's convolutions are repeatable as in DomainBed, and fp32 is not TF32."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:

        def assign(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if device.type != "cpu":
            assign(cudnn, "deterministic", True)
            assign(cudnn, "benchmark", False)
            # torch refuses to read its older switches once a user has set `fp32_precision`.
            with suppress(RuntimeError):
                assign(cudnn, "allow_tf32", False)
            with suppress(RuntimeError):
                if (before := torch.get_float32_matmul_precision()) != "highest":
                    undo.callback(torch.set_float32_matmul_precision, before)
                    torch.set_float32_matmul_precision("highest")
            with suppress(AttributeError):  # An older torch has only those.
                for kernels in (cudnn.conv, torch.backends.cuda.matmul):
                    if kernels.fp32_precision == "tf32":
                        assign(kernels, "fp32_precision", "ieee")
        yield


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def native_precision(device: torch.device) -> str:
    """bf16 where the hardware has instructions for it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(_cpu_features() & {"avx512_bf16", "amx_tile"})
    return "bf16" if native else "fp32"


def warn_of_emulated_bf16(name: str) -> None:
    log.warning(
        "The backbone runs in bf16, which the %s lacks and emulates slowly. Use newer hardware, "
        "or start afresh with train.precision set to fp32.",
        name,
    )


def _cpu_features() -> set[str]:
    if hasattr(torch.cpu, "get_capabilities"):
        return {name for name, present in torch.cpu.get_capabilities().items() if present}
    info = Path("/proc/cpuinfo")  # An older torch does not say, but Linux uses the same names.
    return set(info.read_text().split()) if info.exists() else set()


def gains_from_channels_last(device: torch.device, precision: str) -> bool:
    """A CPU's convolutions always do. A GPU's do on its tensor cores."""
    return device.type == "cpu" or precision == "bf16"


def gains_from_winograd(device: torch.device, precision: str) -> bool:
    """Where it has been measured. With wider vectors, its copies may cost what it saves."""
    narrow = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return device.type == "cpu" and precision == "fp32" and narrow
