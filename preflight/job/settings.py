"""Every setting of a job. Flags, API keywords, config keys, validation and the report all derive from this table."""

from __future__ import annotations

from typing import NamedTuple

from preflight.job.values import (
    Choice,
    ColumnNames,
    Count,
    Kind,
    ModuleNames,
    NameOrPath,
    Path,
    Paths,
    Probability,
    Switch,
)
from preflight.tasks import TASKS
from preflight.trainers import TRAINERS

AUTO = "auto"
DEVICE_MAP = "device-map"
LORA_SETTINGS = ("lora_rank", "lora_dropout", "lora_targets")  # giving one of these shows that LoRA is meant
BATCH_LIMIT = 65_536
OPTIMIZER_EXAMPLES = "one of transformers' optimizer names, such as adamw_torch, paged_adamw_8bit or adafactor"

_HALVES = {"float16": "fp16", "half": "fp16", "f16": "fp16", "bfloat16": "bf16"}
_FLOATS = {**_HALVES, "float32": "fp32", "float": "fp32", "f32": "fp32"}

# transformers' `OptimizerNames`, from 4.30 to 5.17.
_OPTIMIZERS = """
    adafactor adagrad adalomo adamw_8bit adamw_anyprecision adamw_apex_fused adamw_bnb_8bit adamw_hf adamw_torch
    adamw_torch_4bit adamw_torch_8bit adamw_torch_fused adamw_torch_npu_fused adamw_torch_xla ademamix ademamix_8bit
    apollo_adamw apollo_adamw_layerwise galore_adafactor galore_adafactor_layerwise galore_adamw galore_adamw_8bit
    galore_adamw_8bit_layerwise galore_adamw_layerwise grokadamw lion_32bit lion_8bit lomo paged_adamw_32bit
    paged_adamw_8bit paged_ademamix_32bit paged_ademamix_8bit paged_lion_32bit paged_lion_8bit rmsprop rmsprop_bnb
    rmsprop_bnb_32bit rmsprop_bnb_8bit schedule_free_adamw schedule_free_radam schedule_free_sgd sgd stable_adamw
"""

_METHOD = Choice(
    ("lora", "full", "prefix", "inference", "other"),
    {
        "qlora": "lora",
        "full-finetune": "full",
        "prefix-tuning": "prefix",
        "p-tuning-v2": "prefix",
        "infer": "inference",
    },
)
_QUANT = Choice(
    ("none", "4bit", "8bit"),
    {
        **dict.fromkeys(("no", "off", "false"), "none"),
        **dict.fromkeys(("4", "nf4", "fp4", "int4", "qlora", "bnb-4bit"), "4bit"),
        **dict.fromkeys(("8", "int8", "llm.int8", "bnb-8bit"), "8bit"),
    },
)
_MIXED_PRECISION = Choice(
    ("no", "fp16", "bf16"), {**_HALVES, **dict.fromkeys(("none", "off", "false", "fp32", "float32"), "no")}
)
_OPTIM = Choice(
    tuple(_OPTIMIZERS.split()),
    {"adamw": "adamw_torch", "adam": "adamw_torch"},
    OPTIMIZER_EXAMPLES,
    is_open=True,
)
_ATTN = Choice(
    ("eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention", AUTO),
    {
        **dict.fromkeys(("fa2", "flash", "flash-attn", "flash-attn-2", "flash-attention"), "flash_attention_2"),
        "fa3": "flash_attention_3",
    },
    "eager, sdpa, flash_attention_2, flash_attention_3, flex_attention or auto",
)
_PARALLEL = Choice(
    ("ddp", "dp", DEVICE_MAP, "zero1", "zero2", "zero3", "fsdp"),
    {"dataparallel": "dp", "distributeddataparallel": "ddp", "z1": "zero1", "z2": "zero2", "z3": "zero3"},
)
_LOSS = Choice(
    ("full", "chunked", "liger"), {"chunked_nll": "chunked", "fused": "liger", "liger-kernel": "liger", "plain": "full"}
)
_OFFLOAD = Choice(("none", "optimizer", "all"), {"no": "none", "off": "none", "false": "none", "params": "all"})
_TRAINER = Choice(TRAINERS.keys(), {"hf": "transformers", "sfttrainer": "trl", "sft": "trl"})
_OBJECTIVE = Choice(TASKS.keys(), {}, "a task such as sft, dpo or reward, or other")


class Setting(NamedTuple):
    name: str  # the API's keyword, the report's key, and the Job's field (`parallel` alone becomes two fields)
    kind: Kind
    help: str
    phrase: str = "{}"  # how the report words its value
    keys: tuple[str, ...] = ()  # its names in a training config (the last one present wins); they work as flags too
    methods: tuple[str, ...] = ()  # it matters only under these methods, if any are listed
    quants: tuple[str, ...] = ()  # and only under these quantizations

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


_LORA = ("lora",)
_TRAINING = ("lora", "full", "prefix", "other")

# fmt: off
SETTINGS = (
    Setting("model", NameOrPath(), "A folder, a hub id or a short name.",
            keys=("model_name_or_path",)),
    Setting("method", _METHOD, "What is trained.",
            keys=("finetuning_type", "train_mode")),
    Setting("quant", _QUANT, "Quantization by bitsandbytes.",
            keys=("quantization_bit",)),
    Setting("dtype", Choice(("fp32", "fp16", "bf16", AUTO), _FLOATS), "What the weights load as.",
            phrase="{} weights", keys=("torch_dtype",)),
    Setting("compute_dtype", Choice(("fp32", "fp16", "bf16"), _FLOATS), "What 4-bit layers compute in.",
            phrase="{} compute", keys=("bnb_4bit_compute_dtype",), quants=("4bit",)),
    Setting("mixed_precision", _MIXED_PRECISION, "The trainer's autocast.",
            phrase="{} autocast", methods=_TRAINING),
    Setting("batch_size", Count(BATCH_LIMIT), "Sequences per GPU in one step.",
            phrase="batch {}", keys=("micro_batch_size", "per_device_train_batch_size")),
    Setting("seq_len", Count(2**24), "Tokens in the longest sequence; in GRPO, in the longest prompt.",
            phrase="{} tokens", keys=("model_max_length", "block_size", "cutoff_len", "max_length", "max_seq_length")),
    Setting("completion_len", Count(2**24), "Tokens in GRPO's longest completion.",
            phrase="completions of {}", methods=_TRAINING),
    Setting("grad_accum", Count(65_536), "Gradient accumulation steps.",
            phrase="accumulation {}", keys=("gradient_accumulation_steps",), methods=_TRAINING),
    Setting("lora_rank", Count(16_384), "LoRA's rank.",
            phrase="rank {}", keys=("lora_r",), methods=_LORA),
    Setting("lora_dropout", Probability(), "LoRA's dropout.",
            phrase="dropout {}", methods=_LORA),
    Setting("lora_targets", ModuleNames(), "Module names separated by commas, or all-linear. By default, peft's own.",
            phrase="targets {}", keys=("lora_target_modules", "target_modules", "lora_target"), methods=_LORA),
    Setting("dora", Switch(), "LoRA's adapters are DoRA's.",
            phrase="DoRA", keys=("use_dora",), methods=_LORA),
    Setting("modules_to_save", ModuleNames(), "Modules trained whole beside the adapters, such as lm_head.",
            phrase="training {}", keys=("lora_modules_to_save", "additional_target"), methods=_LORA),
    Setting("prefix_len", Count(65_536), "Virtual tokens in prefix tuning.",
            phrase="prefix {}", keys=("pre_seq_len", "num_virtual_tokens"), methods=("prefix",)),
    Setting("objective", _OBJECTIVE, "The task. Beyond sft and dpo, its memory depends on --trainer.",
            methods=_TRAINING),
    Setting("loss", _LOSS, "Whether the loss holds all logits, or is TRL's chunked or Liger's fused one.",
            phrase="{} loss", methods=_TRAINING),
    Setting("eval_batch_size", Count(BATCH_LIMIT), "Sequences per GPU in evaluation. By default, the job has none.",
            phrase="evaluation batch {}", keys=("per_device_eval_batch_size",), methods=_TRAINING),
    Setting("optim", _OPTIM, "The optimizer, by transformers' name.",
            methods=_TRAINING),
    Setting("attn", _ATTN, "The attention: eager, sdpa, flash_attention_2...",
            phrase="{} attention", keys=("attn_implementation",)),
    Setting("gradient_checkpointing", Switch(), "Recompute activations in the backward pass.",
            phrase="checkpointing", methods=_TRAINING),
    Setting("double_quant", Switch(), "Quantize the quantization constants too.",
            phrase="double quantization", quants=("4bit",),
            keys=("bnb_4bit_use_double_quant", "use_bnb_nested_quant", "double_quantization")),
    Setting("kbit_upcast", Switch(), "The script calls prepare_model_for_kbit_training.",
            phrase="k-bit upcast", methods=_TRAINING, quants=("4bit", "8bit")),
    Setting("gpus", Count(4_096), "How many GPUs the job uses. Several mean ddp, unless --parallel says otherwise."),
    Setting("parallel", _PARALLEL, "How the job uses several GPUs."),
    Setting("offload", _OFFLOAD, "What ZeRO or FSDP keeps in host RAM: the optimizer's state, or the weights too.",
            phrase="offload {}", methods=_TRAINING),
    Setting("trainer", _TRAINER, "The trainer whose defaults apply."),
    Setting("data", Paths(), "The training data: a file, or a dataset's folder. Repeatable."),
    Setting("data_columns", ColumnNames(), "The data's text columns, separated by commas; the answer's comes last."),
    Setting("fixed_length", Switch(), "Rows are packed or padded to --seq-len, however short the data's are.",
            phrase="fixed length"),
    Setting("unpadded", Switch(), "Every row is full, as with text cut into blocks, so attention needs no mask.",
            phrase="no padding", methods=_TRAINING),
    Setting("images", Switch(), "The rows have images.",
            phrase="images"),
    Setting("adapter", Path(), "The folder of a saved adapter that the job loads.",
            keys=("adapter_name_or_path",)),
    Setting("output_dir", Path(), "Where checkpoints are saved.",
            methods=_TRAINING),
    Setting("trust_remote_code", Switch(), "The model's own code runs, even where transformers has a class for it.",
            phrase="remote code"),
    Setting("sets_pad_token", Switch(), "The script gives the tokenizer a pad token.",
            phrase="pad token set", methods=_TRAINING),
    Setting("resizes_embedding", Switch(), "The script calls resize_token_embeddings.",
            phrase="resized embedding"),
    Setting("input_grads", Switch(), "The script calls enable_input_require_grads.",
            phrase="input gradients", methods=_LORA),
)
# fmt: on

SETTING_BY_KEY = {key: setting for setting in SETTINGS for key in (setting.name, *setting.keys)}
