import pytest

from preflight.check.plan import with_planned_packages
from preflight.machine.record import Machine
from preflight.matrix.good_sets import is_known_good, nearest_good_set, plan_set
from preflight.matrix.load import load_matrix
from preflight.matrix.setup import Setup
from tests.rules.builders import (
    CHATGLM1,
    CHATGLM2,
    CHATGLM3,
    GLM4,
    LLAMA,
    P100,
    RTX_3060,
    RTX_5090,
    found,
    job,
    machine,
)

NEW_TYPE = LLAMA._replace(model_type="brand_new")


def nearest(on, model=LLAMA, **given):
    return nearest_good_set(load_matrix(), Setup(on, model, job(**given)))


@pytest.mark.parametrize("model", [None, LLAMA, NEW_TYPE, CHATGLM1, CHATGLM2, CHATGLM3, GLM4])
@pytest.mark.parametrize("quant", ["none", "4bit", "8bit"])
@pytest.mark.parametrize("python", ["3.8.10", "3.11.7", "3.13.1"])
def test_a_plan_gives_no_error(model, quant, python):
    bare = Machine(python=python, gpus=(RTX_3060,), gpu_assumed=True, packages_complete=True)
    packages = plan_set(load_matrix(), bare, model, job(quant=quant))
    findings = found(with_planned_packages(bare, packages), model, quant=quant, method="lora")
    assert [name for name, finding in findings.items() if finding.severity == "error"] == []


def test_the_nearest_set_has_the_torch_build_for_this_gpu_and_driver():
    assert nearest(machine(driver="535.104.05"))["torch"] == "2.11.0+cu128"
    assert nearest(machine(gpu=P100))["torch"] == "2.11.0+cu126"
    assert nearest(machine(driver="470.82.01"))["torch"].endswith("+cu118")
    assert nearest(machine(gpu=RTX_5090, driver="470.82.01")) == {}


def test_the_nearest_set_installs_on_this_python():
    assert nearest(machine(python="3.9.18"))["torch"].startswith("2.5.1")
    assert nearest(machine(python="3.9.18"), quant="4bit")["bitsandbytes"] == "0.48.2"
    assert nearest(machine(python="3.8.18"), quant="4bit") == {}


def test_the_nearest_set_suits_the_model():
    assert nearest(machine(), GLM4)["transformers"] == "4.40.2"
    assert nearest(machine(), NEW_TYPE)["transformers"] == "5.17.0"
    assert nearest(machine(), NEW_TYPE._replace(custom_code=True)) == {}
    with_new_rope = LLAMA._replace(traits=frozenset(["llama3-rope"]))
    assert nearest(machine({"transformers": "4.40.2"}), with_new_rope)["transformers"] != "4.40.2"


def test_known_good_counts_only_what_the_job_uses_and_what_was_run():
    def is_good(model=LLAMA, **given):
        return is_known_good(load_matrix(), Setup(machine({"bitsandbytes": "0.49.2"}), model, job(**given)))

    assert is_good()
    assert not is_good(quant="4bit")
    assert not is_good(NEW_TYPE)
