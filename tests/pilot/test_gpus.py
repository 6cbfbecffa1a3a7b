"""Against a stand-in for nvidia-smi."""

import pytest

from towline_pilot.gpus import find_gpus

STAND_IN = """#!/bin/sh
if [ $# = 0 ]; then echo '| NVIDIA-SMI 550.54  Driver Version: 550.54  CUDA Version: 12.4 |'; exit; fi
echo '0, 7.0, 16384, Tesla V100'; echo '1, 9.0, 81559, NVIDIA H100, PCIe'
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(STAND_IN)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    "count, visible, ids",
    [
        (None, None, "01"),
        (None, "1", "1"),
        (None, "", ""),
        (None, "-1", ""),
        (0, None, ""),
        (1, "1,0", "1"),
        (3, None, "012"),
    ],
)
def test_only_allocated_gpus_are_offered(count, visible, ids):
    environ = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert [gpu.id for gpu in find_gpus(count, environ)] == list(ids)


def test_a_gpu_is_described_as_htcondor_does():
    assert find_gpus(None, {})[1].attributes == {
        "GPUs_Capability": 9.0,
        "GPUs_GlobalMemoryMb": 81559,
        "GPUs_DeviceName": "NVIDIA H100, PCIe",
        "GPUs_DriverVersion": 12.4,
        "GPUs_MaxSupportedVersion": 12040,
    }
