import pytest
import torch

from casn.models.device import gains_from_winograd, native_precision


@pytest.mark.parametrize(
    ("avx512", "amx", "expected"),
    [(False, False, "fp32"), (True, False, "bf16"), (False, True, "bf16")],
)
def test_a_cpu_uses_bf16_only_with_instructions_for_it(monkeypatch, avx512, amx, expected):
    capabilities = {"avx2": True, "avx512_bf16": avx512, "amx_tile": amx}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    assert native_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize(("flags", "expected"), [("avx2", "fp32"), ("avx2 amx_tile", "bf16")])
def test_under_an_older_torch_linux_is_asked(monkeypatch, tmp_path, flags, expected):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}\n")
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr("casn.models.device.Path", lambda _: tmp_path / "cpuinfo")
    assert native_precision(torch.device("cpu")) == expected


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp32")])
def test_a_gpu_does_not_use_emulated_bf16(monkeypatch, native, expected):
    def supported(including_emulation=True):
        return native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    assert native_precision(torch.device("cuda")) == expected


@pytest.mark.parametrize(
    ("vectors", "device", "precision", "expected"),
    [
        ("AVX2", "cpu", "fp32", True),
        ("AVX2", "cpu", "bf16", False),
        ("AVX2", "cuda", "fp32", False),
        ("AVX512", "cpu", "fp32", False),
    ],
)
def test_winograd_is_for_fp32_on_avx2(monkeypatch, vectors, device, precision, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    assert gains_from_winograd(torch.device(device), precision) is expected
