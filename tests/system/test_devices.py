import importlib

import pytest
import torch

from raykt.system import devices

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100"]


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 0), False), ((7, 5), True), ((8, 9), True), ((10, 3), True), ((12, 0), False)]
)
def test_supports_capability(capability, expected):
    assert devices.supports_capability(ARCHITECTURES, capability) == expected


def test_ptx_supports_later_cards():
    assert devices.supports_capability([*ARCHITECTURES, "compute_100"], (12, 0))


@pytest.fixture
def old_and_new_card(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (8, 6)].__getitem__)
    devices.is_gpu_usable.cache_clear()
    yield
    devices.is_gpu_usable.cache_clear()


def test_unsupported_card_is_skipped_and_logged_once(old_and_new_card, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert devices.get_default_device() == torch.device("cuda", 1)
    assert devices.get_visible_devices() == {"CUDA_VISIBLE_DEVICES": "7"}
    assert caplog.text.count("no kernels for compute capability 6.1") == 1
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert devices.get_default_device() == torch.device("cpu")


def test_absent_gpu_has_a_cause():
    assert "CUDA" in devices.get_gpu_failure(99)


def test_disable_tf32_restores_the_flags():
    def get_precisions():
        return [torch._C._get_fp32_precision_getter("cuda", operation) for operation in ("rnn", "conv", "matmul")]

    importlib.import_module("torch.backends.cudnn.rnn")  # as an LSTM on a GPU does, which rebinds the attribute

    expected = get_precisions()
    with devices.disable_tf32(torch.device("cuda", 0)):
        assert get_precisions() == ["ieee"] * 3
    assert get_precisions() == expected != ["ieee"] * 3
