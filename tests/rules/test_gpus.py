import pytest

from preflight.machine.record import Gpu
from tests.rules.builders import A100, FITS, RTX_4090, facts, found, machine, report_on, severities, skipped


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("no-library", "no-driver"),
        ("driver-not-loaded", "no-driver"),
        ("version-mismatch", "driver-mismatch"),
        ("no-permission", "gpu-permission"),
    ],
)
def test_a_driver_fault_is_one_error(fault, expected):
    broken = machine({"torch": "2.11.0+cpu"}, nvml_fault=fault, gpus=None, driver=None)
    assert severities(broken, quant="4bit") == {expected: "error"}
    assert expected in skipped(broken)["torch-without-cuda"]


@pytest.mark.parametrize(("where", "fix"), [({"container": True}, "--gpus all"), ({"wsl": True}, "in Windows")])
def test_the_driver_fix_suits_the_system(where, fix):
    assert fix in found(machine(nvml_fault="no-library", gpus=None, **where))["no-driver"].fix


def test_no_gpu_is_no_error_even_with_a_cpu_torch():
    assert severities(machine({"torch": "2.11.0+cpu"}, gpus=(), driver=None), quant="4bit") == {"no-gpu": "warning"}


@pytest.mark.parametrize("gpu", [Gpu("Radeon RX 7900", vendor="amd"), Gpu("Apple M3", vendor="apple")])
def test_other_vendors_are_named_and_skipped(gpu):
    report = report_on(facts(machine({"torch": "2.11.0+rocm6.2"}, gpu=gpu, driver=None)))
    (finding,) = report.findings
    assert gpu.name in finding.message
    assert report.verdict == "unknown"
    assert "unsupported-gpu" in [skip.id for skip in report.skipped]


@pytest.mark.parametrize(
    ("setting", "severity"), [("", "warning"), ("-1", "warning"), ("3", "error"), ("0,0", "error")]
)
def test_hidden_cards(setting, severity):
    assert severities(machine(env={"CUDA_VISIBLE_DEVICES": setting})) == {"gpus-hidden": severity}


def test_more_gpus_than_are_visible():
    two = machine(gpus=(A100, A100))
    assert severities(two, gpus=2) == {}
    assert severities(two, gpus=4) == {"too-few-gpus": "error"}
    hidden = two._replace(env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "CUDA_VISIBLE_DEVICES" in found(hidden, gpus=2)["too-few-gpus"].fix


def test_several_cards_are_noted_only_where_nothing_was_said():
    two = machine(gpus=(A100, A100))
    assert "DataParallel" in found(two)["several-gpus"].message
    assert severities(two, gpus=1) == {}


def test_unlike_cards_are_noted_unless_their_order_is_fixed():
    mixed = machine(gpus=(A100, RTX_4090))
    assert severities(mixed, gpus=1) == {"mixed-gpus": "info"}
    assert severities(mixed._replace(env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}), gpus=1) == {}


def test_mig():
    instance = A100._replace(name="MIG 1g.5gb", total_mib=4864)
    assert severities(machine(gpu=A100._replace(mig_instances=(instance,)))) == {"mig-instance": "info"}
    assert severities(machine(gpu=A100._replace(mig_instances=()))) == {"mig-without-instance": "error"}


def test_unified_memory_is_noted():
    assert severities(machine(gpu=A100._replace(unified_memory=True))) == {"unified-memory": "info"}


def test_spilling_is_noted_only_where_memory_is_short():
    assert "memory-spills-to-ram" in found(machine(wsl=True), estimate=FITS._replace(fit="tight"))
    assert severities(machine(wsl=True)) == {}
