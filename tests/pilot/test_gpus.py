"""Against a stand-in for nvidia-smi."""

import pytest

from towline_pilot.gpus import common_attributes, find_gpus
from towline_wire.resources import Resources

V100, H100 = ("7.0", "16384", "Tesla V100"), ("9.0", "81559", "NVIDIA H100, PCIe")
MIG_LISTING = """GPU 0: NVIDIA H100 (UUID: GPU-aa0)
  MIG 1g.10gb     Device  0: (UUID: MIG-s0)
  MIG 3g.40gb     Device  1: (UUID: MIG-s1)
  MIG 3g.40gb     Device  2: (UUID: MIG-s2)"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(*cards, listing=""):
        sizes = "\n".join(f"{n}, GPU-aa{n}, {memory}, {name}" for n, (_, memory, name) in enumerate(cards))
        capabilities = "\n".join(f"{n}, {card[0]}" for n, card in enumerate(cards))
        (tmp_path / "nvidia-smi").write_text(f"""#!/bin/sh
            case $1 in
                '') echo '| NVIDIA-SMI 550.54  Driver Version: 550.54  CUDA Version: 12.4 |' ;;
                -L) echo '{listing}' ;;
                --query-gpu=index,uuid,memory.total,name) echo '{sizes}' ;;
                --query-gpu=index,compute_cap) echo '{capabilities}' ;;
            esac""")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return write


def ids(count=None, visible=None, **environ):
    return [
        gpu.id for gpu in find_gpus(count, environ | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    ]


def devices(pilot):
    return sorted((grant[0], *task.gpus) for grant, task in pilot.holdings.running.items())


@pytest.mark.parametrize(
    "count, visible, expected",
    [
        (None, None, ["0", "1"]),
        (None, "1", ["1"]),
        (None, "1,1", ["1"]),
        (None, "GPU-aa1", ["GPU-aa1"]),
        (None, "", []),
        (None, "NoDevFiles", []),
        (None, "1,-1,0", ["1"]),
        (0, None, []),
        (1, "1,0", ["1"]),
        (2, "1", ["1"]),
        (3, None, ["0", "1", "2"]),
    ],
)
def test_n6_only_allocated_gpus_are_offered(install, count, visible, expected):
    install(H100, H100)
    assert ids(count, visible) == expected


def test_n6_a_slurm_job_that_was_given_no_gpu_offers_none(install):
    install(H100)
    assert ids(SLURM_JOB_ID="7") == []


def test_without_nvidia_smi_only_named_or_counted_gpus_are_offered(install):
    assert (ids(), ids(visible="3"), ids(2)) == ([], ["3"], ["0", "1"])


def test_a_gpu_is_described_as_htcondor_does_and_did(install):
    install(H100)
    properties = {"Capability": 9.0, "GlobalMemoryMb": 81559, "DeviceName": "NVIDIA H100, PCIe"}
    properties |= {"DriverVersion": 12.4, "MaxSupportedVersion": 12040}
    expected = {prefix + name: value for name, value in properties.items() for prefix in ("GPUs_", "CUDA")}
    assert common_attributes(find_gpus(None, {})) == expected


def test_what_a_driver_cannot_tell_is_left_out(install):
    install(("[N/A]", "[N/A]", "NVIDIA GB10"))
    assert find_gpus(None, {})[0].properties.keys() == {"DeviceName", "DriverVersion", "MaxSupportedVersion"}


def test_of_unlike_gpus_the_largest_are_offered_by_uuid_and_the_others_named(install, capfd):
    install(V100, H100, H100)
    assert ids() == ["GPU-aa1", "GPU-aa2"]
    assert "CUDA_VISIBLE_DEVICES=GPU-aa0" in capfd.readouterr().err
    assert common_attributes(find_gpus(None, {"CUDA_VISIBLE_DEVICES": "GPU-aa0"}))["CUDACapability"] == 7.0


def test_unlike_gpus_that_are_offered_together_advertise_only_what_is_true_of_all(install):
    install(V100, H100)
    advertised = common_attributes(find_gpus(2, {}))
    assert {name for name in advertised if "GPUs_" in name} == {"GPUs_DriverVersion", "GPUs_MaxSupportedVersion"}


def test_n6_mig_slices_are_offered_with_their_own_memory(install):
    install(H100, listing=MIG_LISTING)
    assert ids() == ["MIG-s1", "MIG-s2"]
    (gpu,) = find_gpus(None, {"CUDA_VISIBLE_DEVICES": "MIG-s0"})
    assert (gpu.id, gpu.properties["GlobalMemoryMb"]) == ("MIG-s0", 10240)


@pytest.mark.parametrize("parts", [3, 6, 10, 49])
def test_fractions_add_up_to_whole_numbers(parts):
    part, room = Resources(1, gpus=1 / parts), Resources(100, gpus=1)
    assert part.copies_in(room) == parts
    for _ in range(parts):
        assert part.fit_in(room)
        room = room.less(part)
    assert (repr(room.gpus), part.fit_in(room)) == ("0", False)


def test_fractions_are_packed_so_that_other_devices_stay_whole(pool):
    pilot = pool.pilot(cpus=8, gpus=2)
    halves = pool.submit(2, gpus=0.5)
    pilot.sync()
    whole = pool.submit(2, gpus=1)
    assert devices(pilot.sync()) == [(halves, "0"), (halves, "0"), (whole, "1")]
    told = [task.gpu_variables["TOWLINE_GPU_SHARE"] for task in pilot.holdings.running.values()]
    assert told == ["0.5", "0.5", "1"]


def test_a_task_that_fits_the_sum_but_no_device_waits_without_holding_up_others(pool):
    pilot = pool.pilot(cpus=8, gpus=2)
    first = pool.submit(2, gpus=0.6)
    pilot.sync()
    unlucky = pool.submit(gpus=0.7)
    pilot.sync()
    plain = pool.submit()
    assert devices(pilot.sync()) == [(first, "0"), (first, "1"), (plain,)]
    assert devices(pilot.end_all().sync()) == [(unlucky, "0")]
