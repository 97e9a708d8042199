"""Real rehearsals on the CPU, with the installed libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import preflight
from preflight.model.architecture.components import count_params
from preflight.model.find import find_model
from preflight.rehearsal.child.plan import STAGES, Plan
from preflight.rehearsal.files import config_from_shape
from preflight.rehearsal.process import Ending
from preflight.rehearsal.transcript import rehearsal_from
from tests.setups import ROOT

for library in ("torch", "transformers", "peft", "bitsandbytes"):
    pytest.importorskip(library)

LLAMA = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 8,
    "num_hidden_layers": 5,
    "vocab_size": 2000,
}
CUSTOM = {**LLAMA, "model_type": "unheard_of", "auto_map": {"AutoConfig": "own.Config"}}
PATCH_LAYER = """
import torch
from transformers.models.llama.modeling_llama import LlamaModel
forward = LlamaModel.forward
def faulty(self, *arguments, **options):
    output = forward(self, *arguments, **options)
    {}
    return output
LlamaModel.forward = faulty
"""
FREEZE = """
import peft
wrap = peft.get_peft_model
peft.get_peft_model = lambda *arguments: wrap(*arguments).requires_grad_(False)
"""
SKIP_EVERY_LAYER = """
import transformers
Config = transformers.BitsAndBytesConfig
init = Config.__init__
Config.__init__ = lambda self, **options: init(self, **{**options, "llm_int8_skip_modules": ["model", "lm_head"]})
"""
SAVE_OTHER_NAMES = """
import peft.peft_model as module
state = module.get_peft_model_state_dict
module.get_peft_model_state_dict = lambda *a, **k: {f"x.{name}": value for name, value in state(*a, **k).items()}
"""


def in_forward(statement):
    return {"fault": PATCH_LAYER.format(statement)}


CASES = {
    "4bit": {"quant": "4bit", "kbit_upcast": True},
    "full": {"method": "full", "config": {**LLAMA, "model_type": "gemma2", "num_key_value_heads": 4, "head_dim": 64}},
    "inference": {"method": "inference"},
    "trl": {"libraries": ["peft", "trl"], "trl_trainer": "SFTTrainer"},
    "custom-code": {"config": CUSTOM},
    "nothing-quantized": {"quant": "4bit", "fault": SKIP_EVERY_LAYER},
    "nothing-trainable": {"fault": FREEZE},
    "missing-gradients": in_forward("output.last_hidden_state = output.last_hidden_state.detach().requires_grad_()"),
    "loss-not-finite": in_forward("output.last_hidden_state = output.last_hidden_state * float('nan')"),
    "weights-unchanged": in_forward("output.last_hidden_state = output.last_hidden_state * 0"),
    "adapters-lost": {"fault": SAVE_OTHER_NAMES},
    "wrong-targets": {"lora_targets": ["query_key_value"]},
    "needs-depth": in_forward("self.layers[4]"),
    "needs-width": in_forward("output.last_hidden_state @ torch.ones(512, dtype=output.last_hidden_state.dtype)"),
    "needs-both": in_forward(
        "assert len(self.layers) * self.config.hidden_size == 2560, (len(self.layers), self.norm)"
    ),
    "at-any-size": in_forward("output.last_hidden_state @ torch.ones(7, dtype=output.last_hidden_state.dtype)"),
}
SILENT = [name for name in CASES if name.startswith(("nothing", "missing", "loss", "weights", "adapters"))]


def prepare(work, config=LLAMA, fault=None, **settings):
    (work / "model").mkdir(parents=True)
    (work / "model" / "config.json").write_text(json.dumps(config))
    (work / "model" / "own.py").write_text("raise SystemExit('this code ran')")
    if fault:
        (work / "fault.py").write_text(fault)
    libraries = ["peft", "bitsandbytes"] if "quant" in settings else ["peft"]
    plain = {"libraries": libraries, "dtype": "fp32", "mixed_precision": "no", "free_ram_mib": 4000}
    plan = Plan(work=str(work), files=str(work / "model"), **{**plain, **settings})
    (work / "plan.json").write_text(json.dumps(plan._asdict(), default=dict))
    (work / "log.txt").touch()


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    root = tmp_path_factory.mktemp("rehearsals")
    for name, case in CASES.items():
        prepare(root / name, **case)
    shape = find_model("qwen2.5-0.5b", {"HOME": str(root)}).shape
    prepare(root / "catalogue", config_from_shape("qwen2", shape), described_params=count_params(shape))
    folders = list(root.iterdir())
    env = {**os.environ, "PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, str(Path(__file__).with_name("many.py")), *map(str, folders)], env=env, check=True)
    return {folder.name: rehearsal_from(str(folder), Ending("exited")) for folder in folders}


def outcomes(rehearsal):
    return {stage.name: stage.outcome for stage in rehearsal.stages}


def test_a_lora_job_is_rehearsed_from_the_api_with_its_real_tokenizer(tmp_path, monkeypatch):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "</s>": 1, "A": 2}, unk_token="<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save(str(tmp_path / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    report = preflight.check(tmp_path, method="lora", batch_size=4, rehearse=True)

    stages = report["rehearsal"]["stages"]
    assert [stage["name"] for stage in stages] == list(STAGES)
    assert [stage["name"] for stage in stages if stage["outcome"] != "ok"] == ["cuda", "bitsandbytes"]
    assert all(stage["seconds"] > 0 for stage in stages if stage["name"] in ("import", "train"))
    assert "Rehearsed on the CPU: 2 of 5 layers, small width, batch 2 x 32" in str(report)
    assert "anything on a GPU" in str(report)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_4bit_job_trains_quantized(rehearsed):
    assert {outcomes(rehearsed["4bit"])[name] for name in ("bitsandbytes", "load", "train", "save")} == {"ok"}
    assert rehearsed["4bit"].unproved == ()


@pytest.mark.parametrize("name", ["full", "inference", "trl", "catalogue"])
def test_other_jobs_pass(rehearsed, name):
    if name == "trl":
        pytest.importorskip("trl")
    assert (rehearsed[name].failures, rehearsed[name].unproved) == ((), ())
    assert outcomes(rehearsed[name])["train"] == "ok"


@pytest.mark.parametrize("kind", SILENT)
def test_a_silent_failure_is_caught(rehearsed, kind):
    assert [failure.kind for failure in rehearsed[kind].failures] == [kind]


def test_custom_code_does_not_run_unless_it_is_trusted(rehearsed):
    build = rehearsed["custom-code"].stages[STAGES.index("build")]
    assert (build.outcome, rehearsed["custom-code"].failures) == ("skipped", ())
    assert "--trust-remote-code" in build.reason


def test_an_error_of_the_job_has_its_library_frame_and_its_cause(rehearsed):
    (failure,) = rehearsed["wrong-targets"].failures
    assert (failure.stage, failure.causes[0].id) == ("adapters", "lora-targets-not-found")
    assert failure.frame.path.startswith("peft/")


def test_what_shrinking_broke_is_run_again_less_shrunk(rehearsed):
    assert (rehearsed["needs-depth"].failures, rehearsed["needs-depth"].size.layers) == ((), 5)
    assert (rehearsed["needs-width"].failures, rehearsed["needs-width"].size.real_width) == ((), True)


def test_what_only_the_whole_model_could_settle_is_a_skip(rehearsed):
    assert (rehearsed["needs-both"].failures, outcomes(rehearsed["needs-both"])["train"]) == ((), "skipped")


def test_an_error_that_outlives_every_shrinking_is_the_jobs(rehearsed):
    assert [(one.stage, one.type) for one in rehearsed["at-any-size"].failures] == [("train", "RuntimeError")]


def test_each_moment_is_extrapolated_alone():
    from preflight.rehearsal.child.meter import extrapolated

    def peaks(loss, step):
        return {("train", "forward"): loss * 2**20, ("train", "optimizer"): step * 2**20}

    assert extrapolated({2: peaks(1000, 300), 4: peaks(1020, 500)}, 32)["train"] == 3300
