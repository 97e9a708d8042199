import pytest

from preflight.base.errors import InputError
from preflight.job.configs import read_arguments
from preflight.job.deepspeed import read_deepspeed
from preflight.job.layer import Request, read_flags
from preflight.job.record import Origin
from preflight.job.resolve import resolve_job
from preflight.libraries.record import InstalledCode
from preflight.rules.judge import judge
from tests.rules.builders import LLAMA, facts, machine


def judged(arguments=None, packages=None, deepspeed=None, model=LLAMA, code=None, **flags):
    """The findings by id, for a job read as the command reads it."""
    on = machine(packages, code=code or {})
    request = read_arguments(arguments, Origin("file", "args.json")) if arguments else Request({})
    if deepspeed:
        request = request.overridden_by(read_deepspeed(deepspeed, "ds.json"))
    job = resolve_job(request.overridden_by(read_flags(flags)), on, model)
    return {finding.id: finding for finding in judge(facts(on, model)._replace(job=job)).findings}


def cure(finding):
    return " ".join(finding.wants) or finding.fix


@pytest.mark.parametrize(
    ("key", "transformers", "expected", "cured_by"),
    [
        ("evaluation_strategy", "4.51.3", "argument-removed", "Rename evaluation_strategy to eval_strategy."),
        ("overwrite_output_dir", "5.3.0", "argument-removed", "Delete overwrite_output_dir."),
        ("eval_strategy", "4.40.2", "argument-too-new", "Rename eval_strategy to evaluation_strategy."),
        ("neftune_noise_alpha", "4.31.0", "argument-too-new", "transformers>=4.35.0"),
    ],
)
def test_a_key_of_another_release(key, transformers, expected, cured_by):
    assert cure(judged({key: None}, {"transformers": transformers})[expected]) == cured_by


@pytest.mark.parametrize(
    ("key", "transformers"),
    [("evaluation_strategy", "4.50.3"), ("evaluation_strategy", "99.0"), ("my_key", "4.57.6"), ("project", "4.40.2")],
)
def test_a_key_that_is_taken_or_unknown_or_the_scripts_own(key, transformers):
    assert not {"argument-removed", "argument-too-new"} & {*judged({key: None}, {"transformers": transformers})}


def test_a_key_of_trl_is_judged_only_under_trl():
    config = {"max_seq_length": 512}
    assert "max_length" in judged(config, {"trl": "0.20.0"}, trainer="trl")["argument-removed"].fix
    assert "argument-removed" not in judged(config, {"trl": "0.19.1"}, trainer="trl")
    assert "argument-removed" not in judged(config, {"trl": "0.20.0"})


def test_optimizers_follow_the_release():
    assert "adamw_torch" in judged(optim="adamw_hf")["optimizer-unknown"].fix
    assert "optimizer-unknown" not in judged(None, {"transformers": "4.49.0"}, optim="adamw_hf")
    old = judged(None, {"transformers": "4.28.1"}, optim="paged_adamw_8bit")
    assert old["optimizer-unknown"].wants == ("transformers>=4.30.0",)
    assert "adamw_torch" in judged({"optim": "adamw"})["optimizer-unknown"].fix


def test_the_flag_takes_a_new_optimizer_of_the_installed_code_and_no_typo():
    code = {"transformers": InstalledCode("4.57.6", "4.57.6", {"optim": ("brand_new",)})}
    assert "optimizer-unknown" not in judged(code=code, optim="brand_new")
    with pytest.raises(InputError, match="--optim must be"):
        judged(code=code, optim="adamw_torhc")


def test_packages_of_optimizers_and_loggers():
    assert judged(optim="schedule_free_adamw")["optimizer-package-missing"].wants == ("schedulefree",)
    assert judged({"report_to": ["wandb"]})["reporter-missing"].wants == ("wandb",)
    assert judged({"report_to": "tensorboard"}, {"tensorboardx": "2.6"}) == {}


BEST = {"load_best_model_at_end": True, "eval_strategy": "steps"}
# What the real class refuses or takes, with the finding that says so.
CHECKED_BY_THE_CLASS = [
    ({"load_best_model_at_end": True}, "argument-schedule"),
    ({**BEST, "save_strategy": "epoch"}, "argument-schedule"),
    ({**BEST, "eval_steps": 200}, "argument-schedule"),
    ({**BEST, "eval_steps": 0.1, "save_steps": 0.25}, "argument-schedule"),
    ({**BEST, "eval_steps": 0.1, "save_steps": 0.3}, None),
    ({**BEST, "logging_steps": 10, "save_steps": 30}, None),
    ({**BEST, "eval_steps": 7, "save_strategy": "best"}, None),
    ({"logging_steps": 0}, "argument-schedule"),
    ({"logging_steps": 0, "logging_strategy": "no"}, None),
    ({"logging_steps": 0, "logging_strategy": "no", "eval_strategy": "steps", "eval_steps": 0}, "argument-schedule"),
    ({"eval_strategy": "steps", "eval_steps": 0}, None),
    ({"save_steps": 2.5}, "argument-schedule"),
    ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "argument-schedule"),
    ({"lr_scheduler_type": "cosin"}, "argument-value-unknown"),
    ({"save_strategy": "epochs"}, "argument-value-unknown"),
    ({"fp16": True, "bf16": True}, "argument-conflict"),
    ({"dataloader_prefetch_factor": 2}, "argument-conflict"),
    ({"dataloader_prefetch_factor": 2, "dataloader_num_workers": 2}, None),
]
CHECKED_LATER = [
    ({"dataloader_persistent_workers": "true"}, "argument-conflict"),
    ({"fsdp": "full_shard", "deepspeed": "ds.json"}, "argument-conflict"),
    ({"fsdp": "offload"}, "argument-conflict"),
    ({**BEST, "fsdp": "full_shard", "save_only_model": True}, "argument-conflict"),
    ({**BEST, "save_only_model": True}, None),
    ({"optim": "galore_adamw"}, "argument-conflict"),
    ({"save_strategy": "best", "eval_strategy": "epoch"}, "argument-schedule"),
    ({"eval_strategy": "IntervalStrategy.NO", "report_to": "none"}, None),
]


@pytest.mark.parametrize(("arguments", "expected"), CHECKED_BY_THE_CLASS + CHECKED_LATER)
def test_contradictions(arguments, expected):
    assert [name for name in judged(arguments) if name.startswith("argument-")] == ([expected] if expected else [])


@pytest.mark.parametrize(("arguments", "expected"), CHECKED_BY_THE_CLASS)
def test_the_real_class_agrees(arguments, expected, tmp_path):
    transformers = pytest.importorskip("transformers")
    try:
        transformers.TrainingArguments(str(tmp_path), use_cpu=True, **arguments)
    except ValueError:
        assert expected
    else:
        assert not expected


ODD_VALUES = (None, True, -1, 0, 0.5, 1e308, float("nan"), 10**400, "", "auto", "steps", [], [{}], {"a": {}})


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: str(value)[:10])
def test_no_value_of_a_judged_key_is_a_crash(value):
    keys = """
        eval_steps save_steps logging_steps warmup_steps warmup_ratio max_steps save_strategy lr_scheduler_type optim
        report_to fsdp fsdp_config dataloader_num_workers learning_rate max_grad_norm adam_beta1
    """
    sections = ("train_batch_size", "gradient_clipping", "optimizer", "scheduler")
    deepspeed = {"zero_optimization": {"stage": 2}, **dict.fromkeys(sections, value)}
    for key in keys.split():
        found = judged({"fp16": True, "bf16": True, **BEST, key: value}, deepspeed=deepspeed)
        assert "argument-conflict" in found
