import pytest

from preflight.job.layer import Request, read_flags
from preflight.job.peft_targets import default_targets
from preflight.job.record import Origin
from preflight.job.resolve import resolve_job
from preflight.machine.record import Gpu, Machine
from preflight.model.architecture.shape import Shape
from preflight.model.record import Model, Quantization

AMPERE, TURING = Gpu("A100", (8, 0)), Gpu("T4", (7, 5))
LLAMA = Model("llama", model_type="llama", dtype="fp16")


def job_for(cards=(AMPERE,), model=LLAMA, packages=None, train_args=None, deepspeed=None, **flags):
    request = Request({}, train_args or {}, deepspeed or {}).overridden_by(read_flags(flags))
    return resolve_job(request, Machine(gpus=cards, packages=packages or {}), model)


def dtypes(job):
    return job.dtype, job.compute_dtype, job.mixed_precision


def test_with_nothing_said_everything_is_assumed_but_pefts_targets():
    job = job_for()
    assert (job.method, job.quant, job.batch_size, job.seq_len, job.grad_accum) == ("lora", "none", 1, 512, 1)
    assert (job.lora_rank, job.lora_dropout, job.lora_targets) == (8, 0, ("q_proj", "v_proj"))
    assert (job.gradient_checkpointing, job.optim, job.double_quant) == (True, "adamw_torch", False)
    assert [name for name in job.origins if not job.is_assumed(name)] == ["lora_targets"]


@pytest.mark.parametrize(
    ("card", "flags", "expected"),
    [
        (AMPERE, {}, ("bf16", "bf16", "bf16")),
        (TURING, {}, ("fp16", "fp16", "fp16")),
        (AMPERE, {"method": "full"}, ("bf16", "bf16", "bf16")),
        (TURING, {"method": "full"}, ("fp32", "fp16", "fp16")),
        (AMPERE, {"mixed_precision": "fp16"}, ("fp16", "fp16", "fp16")),
        (AMPERE, {"mixed_precision": "fp16", "method": "full"}, ("fp32", "fp16", "fp16")),
        (AMPERE, {"dtype": "fp16", "method": "full"}, ("fp16", "fp16", "no")),
        (AMPERE, {"dtype": "auto"}, ("fp16", "fp16", "fp16")),
        (AMPERE, {"compute_dtype": "fp16", "quant": "4bit"}, ("fp16", "fp16", "fp16")),
        (TURING, {"dtype": "bf16"}, ("bf16", "fp16", "no")),
        (AMPERE, {"method": "inference"}, ("bf16", "bf16", "no")),
    ],
)
def test_guessed_dtypes_suit_the_card_and_those_given(card, flags, expected):
    assert dtypes(job_for((card,), **flags)) == expected


def test_guesses_keep_half_adapters_away_from_the_scaler():
    old_peft = {"peft": "0.11.1"}
    assert dtypes(job_for((TURING,), packages=old_peft)) == ("fp16", "fp16", "no")
    assert job_for(packages=old_peft, mixed_precision="fp16").dtype == "fp32"
    assert dtypes(job_for((TURING,), packages=old_peft, quant="4bit")) == ("fp16", "fp16", "fp16")


def test_only_the_cards_in_use_decide_the_dtype():
    assert job_for((AMPERE, TURING)).dtype == "bf16"
    assert job_for((AMPERE, TURING), gpus=2).dtype == "fp16"


def test_a_checkpoint_with_fp16_kernels_loads_in_fp16():
    assert job_for(model=LLAMA._replace(quantization=Quantization("vendor", 4)), method="prefix").dtype == "fp16"


def test_a_bitsandbytes_checkpoint_sets_its_own_quantization():
    job = job_for(model=LLAMA._replace(quantization=Quantization("bitsandbytes", 4, double_quant=True)), quant="none")
    assert (job.quant, job.double_quant, job.kbit_upcast) == ("4bit", True, True)


def test_the_guessed_length_stays_within_the_models_positions():
    assert job_for(model=LLAMA._replace(shape=Shape("gpt2", 2, 8, 2, 2, 4, 32, 100, positions=128))).seq_len == 128


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (1, None, False)),
        ({"gpus": 1}, (1, None, False)),
        ({"gpus": 2}, (2, "ddp", False)),
        ({"parallel": "fsdp"}, (4, "fsdp", False)),
        ({"parallel": "device-map"}, (4, None, True)),
        ({"parallel": "device-map", "gpus": 2}, (2, None, True)),
    ],
)
def test_parallelism(flags, expected):
    job = job_for((AMPERE,) * 4, **flags)
    assert (job.gpus, job.strategy, job.device_map) == expected


def test_a_prefix_length_means_prefix_tuning():
    job = job_for(prefix_len=64)
    assert (job.method, job.gradient_checkpointing) == ("prefix", False)


def test_deepspeed_works_the_batch_out_from_its_total():
    assert job_for(deepspeed={"train_batch_size": 32}, gpus=2, grad_accum=4).batch_size == 4


def test_a_config_brings_the_trainers_real_defaults():
    job = job_for(train_args={"learning_rate": 1e-4}, seq_len=64)
    assert (job.batch_size, job.gradient_checkpointing, job.mixed_precision, job.seq_len) == (8, False, "no", 64)
    assert job.origins["batch_size"] == Origin("library", "transformers", "per_device_train_batch_size")
    assert job.is_assumed("dtype")


def test_preparing_for_kbit_training_turns_checkpointing_on():
    assert job_for(train_args={"seed": 1}, quant="4bit").gradient_checkpointing
    assert not job_for(train_args={"seed": 1}, quant="4bit", kbit_upcast=False).gradient_checkpointing


@pytest.mark.parametrize(
    ("transformers", "torch", "optim", "dtype"),
    [
        ("4.31.0", "2.0.1", "adamw_hf", "fp32"),
        ("4.53.3", "2.8.0", "adamw_torch", "fp32"),
        ("4.54.0", "2.7.1", "adamw_torch", "fp32"),
        ("5.0.0.dev0", "2.8.0", "adamw_torch_fused", "fp16"),
    ],
)
def test_transformers_defaults_follow_the_version(transformers, torch, optim, dtype):
    job = job_for(trainer="transformers", packages={"transformers": transformers, "torch": torch})
    assert (job.optim, job.dtype) == (optim, dtype)


@pytest.mark.parametrize(
    ("trl", "expected"),
    [("0.18.0", ("no", False, True)), ("0.22.0", ("bf16", True, True)), ("0.26.0", ("bf16", True, False))],
)
def test_trl_defaults_follow_the_version(trl, expected):
    job = job_for(trainer="trl", quant="4bit", packages={"trl": trl})
    assert (job.mixed_precision, job.gradient_checkpointing, job.kbit_upcast) == expected
    assert (job.method, job.seq_len, job.lora_rank) == ("lora", 1024, 16)


def test_other_trainers():
    assert job_for(trainer="trl").method == "full"
    factory = job_for(trainer="llamafactory", quant="4bit")
    assert (factory.seq_len, factory.lora_targets, factory.double_quant) == (2048, ("all-linear",), True)
    assert job_for(trainer="llamafactory", method="full", mixed_precision="bf16").dtype == "fp32"
    axolotl = job_for(trainer="axolotl")
    assert (axolotl.method, axolotl.batch_size, axolotl.gradient_checkpointing) == ("full", 1, False)


def test_where_peft_has_no_targets_all_linear_is_assumed():
    qwen3 = Model("qwen3", model_type="qwen3")
    old, new = (job_for(model=qwen3, packages={"peft": version}) for version in ("0.15.2", "0.16.0"))
    assert (old.lora_targets, old.origins["lora_targets"].kind) == (("all-linear",), "assumed")
    assert (new.lora_targets, new.origins["lora_targets"].kind) == (("q_proj", "v_proj"), "library")


def test_default_targets_agree_with_the_installed_peft():
    peft = pytest.importorskip("peft")
    for model_type, targets in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.items():
        if not isinstance(targets, str):
            assert default_targets(model_type, Machine(packages={"peft": peft.__version__})) == tuple(targets)


def test_the_trainers_defaults_agree_with_the_installed_transformers(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    real = transformers.TrainingArguments(str(tmp_path), use_cpu=True)
    job = job_for(
        trainer="transformers", packages={"torch": torch.__version__, "transformers": transformers.__version__}
    )
    assert (job.batch_size, job.grad_accum) == (real.per_device_train_batch_size, real.gradient_accumulation_steps)
    assert (job.optim, job.gradient_checkpointing) == (real.optim.value, real.gradient_checkpointing)


@pytest.mark.parametrize(
    ("trl", "asked", "loss"),
    [("1.6.0", None, "full"), ("1.7.0", None, "chunked"), ("1.14.2", "full", "full"), ("1.15.0", "full", "chunked")],
)
def test_the_loss_follows_trls_version(trl, asked, loss):
    assert job_for(packages={"trl": trl}, trainer="trl", loss=asked).loss == loss


def test_liger_leaves_a_model_that_it_doesnt_know_alone():
    assert job_for(loss="liger").loss == "liger"
    assert job_for(model=Model("opt", model_type="opt"), loss="liger").loss == "full"
