"""Settings that every ms-swift job needs, and those that exclude each other."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.job.values import number_in
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.started import between, first_on, since, words

_FLASH = ("flash_attn", "flash_attention_2", "flash_attention_3", "flash_attention_4")
_BITS = {"bnb": ("4", "8"), "quanto": ("2", "4", "8", "float8"), "eetq": ("8",), "hqq": ("1", "2", "3", "4", "8")}
_NAMING_KEYS = ("resume_from_checkpoint", "adapters", "val_dataset", "external_plugins", "ref_model")
_SUM_TOLERANCE = 1e-6
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def model_is_named(start: Start) -> Iterator[Refusal]:
    # Under another name, it is that key which the parser refuses.
    if not start.invocation.program or any(map(start.has, ("model", "model_id_or_path", "model_name_or_path"))):
        return
    has_checkpoint = any(map(start.has, ("adapters", "resume_from_checkpoint", "ckpt_dir")))
    may_load_its_name = not since(start, 4) or start.is_on("load_args") or start.is_on("resume_only_model")
    if not (has_checkpoint and may_load_its_name):
        yield Refusal("missing", "ms-swift needs a model.", f"Add {start.setting({'model': 'NAME'})}", key="model")


def dataset_is_named(start: Start) -> Iterator[Refusal]:
    if start.invocation.program and not any(map(start.has, ("dataset", "cached_dataset", "load_data_args"))):
        yield Refusal(
            "missing", "ms-swift needs a dataset.", f"Add {start.setting({'dataset': 'FILE'})}", key="dataset"
        )


def flags_override_the_config(start: Start) -> Iterator[Refusal]:
    file = start.invocation.file
    for key in start.invocation.replaced if between(start, (3, 10), (4, 1)) else ():
        message = f"Before 4.1, ms-swift takes {key} from {file}, and ignores the command's."
        yield Refusal("ignored", message, f"Change {key} in {file}.")


def config_becomes_flags(start: Start) -> Iterator[Refusal]:
    """ms-swift writes a config's values as a command's words. Before 4.1 it may read a JSON file as it is."""
    invocation = start.invocation
    if not invocation.program or (invocation.file.endswith(".json") and not since(start, 4, 1)):
        return
    for key, value in invocation.values.items():
        if key in _NAMING_KEYS and value in (None, "None"):
            yield Refusal("value", f"ms-swift takes an empty {start.place(key)} as the name None.", f"Delete {key}.")
        has_number = isinstance(value, list) and any(isinstance(item, (int, float)) for item in value)
        if has_number and key not in invocation.typed and between(start, (3, 10), (4, 6)):
            message = f"Before 4.6, ms-swift can't pass on the numbers in {start.place(key)}."
            yield Refusal("value", message, f"Set {start.setting({key: list(map(str, value))})}")


def one_half_is_on(start: Start) -> Iterator[Refusal]:
    job = start.job
    own, other = ("bf16", "fp16") if job.dtype == "bf16" else ("fp16", "bf16")
    if since(start, 3, 3, 1) and not job.is_assumed("dtype") and start.is_on(other) and not start.has(own):
        message = f"{start.place(other)} is on, and ms-swift turns {own} on too, for {_DTYPES[job.dtype]} weights."
        change = {own: False} if job.dtype == "fp32" else {"torch_dtype": _DTYPES[other]}
        yield Refusal("conflict", f"{message} transformers takes only one.", f"Set {start.setting(change)}")


def unpadded_rows_have_flash_attention(start: Start) -> Iterator[Refusal]:
    key = first_on(start, "packing", "padding_free")
    if key and since(start, 3, 4, 1) and start.word("attn_impl") not in _FLASH:
        fix = f"Set {start.setting({'attn_impl': 'flash_attn'})}, or {start.setting({key: False})}"
        yield Refusal("conflict", f"{start.place(key)} needs flash attention.", fix)


def lazy_rows_are_plain(start: Start) -> Iterator[Refusal]:
    if not (since(start, 3, 7) and start.is_on("lazy_tokenize")):
        return
    key = first_on(start, "packing", "streaming", *(() if since(start, 3, 11) else ("cached_dataset",)))
    key = key or ("truncation_strategy" if start.word("truncation_strategy") == "split" else "")
    if key:
        message = f"{start.place('lazy_tokenize')} can't be used with {start.place(key)}."
        yield Refusal("conflict", message, f"Set {start.setting({'lazy_tokenize': False})}")


def stream_can_be_used(start: Start) -> Iterator[Refusal]:
    if not start.is_on("streaming"):
        return
    if start.number("max_steps", -1) <= 0:
        message = f"A stream has no length, so {start.place('streaming')} needs max_steps."
        yield Refusal("missing", message, f"Add {start.setting({'max_steps': 1000})}, or as many as you want.")
    if key := first_on(start, "cached_dataset", "cached_val_dataset"):
        message = f"{start.place(key)} can't be streamed."
        yield Refusal("conflict", message, f"Set {start.setting({'streaming': False})}")


def only_pretraining_splits_rows(start: Start) -> Iterator[Refusal]:
    if start.word("truncation_strategy") != "split" or not since(start, 3, 11) or not start.has("dataset"):
        return
    task, is_pretraining = started.task(start), start.invocation.program.endswith(" pt")
    uses_template = start.is_on("use_chat_template", default=not is_pretraining)
    if task not in ("grpo", "gkd") and (task != "causal_lm" or uses_template):
        message = f"{start.place('truncation_strategy')} is split, which is only for pre-training."
        yield Refusal("conflict", message, f"Set {start.setting({'truncation_strategy': 'delete'})}")


def _loads_unquantized(start: Start) -> bool:
    model = start.model
    return bool(start.job.quant == "none" and model and model.found_in and not model.quantization)


def quantization_is_whole(start: Start) -> Iterator[Refusal]:
    method, bits = start.word("quant_method"), start.word("quant_bits")
    if method in _BITS and bits not in _BITS[method]:
        message = f"{start.place('quant_method')} is {method}, which needs quant_bits: {' or '.join(_BITS[method])}."
        fix = f"Set {start.setting({'quant_bits': 4 if '4' in _BITS[method] else 8})}"
        yield Refusal("conflict" if bits else "missing", message, fix)
    elif bits and not method and _loads_unquantized(start):
        message = f"{start.place('quant_bits')} does nothing without quant_method, so the model is not quantized."
        yield Refusal("ignored", message, f"Add {start.setting({'quant_method': 'bnb'})}")


def classes_are_counted(start: Start) -> Iterator[Refusal]:
    is_classifier = start.word("task_type") == "seq_cls" and started.rlhf_type(start) != "rm"
    if is_classifier and started.rlhf_type(start) in ("dpo", "kto", "orpo", "cpo", "simpo"):
        message = f"{start.place('task_type')} is seq_cls, and {started.rlhf_type(start)} trains a language model."
        yield Refusal("conflict", message, "Delete task_type and num_labels.")
    elif is_classifier and not start.has("num_labels") and not start.is_on("load_args"):
        message = f"{start.place('task_type')} is seq_cls, which needs the number of classes."
        yield Refusal("missing", message, f"Add {start.setting({'num_labels': 2})}, or as many as the data has.")


def tuner_suits_its_options(start: Start) -> Iterator[Refusal]:
    key, tuner = started.tuner_key(start), started.tuner(start)
    if start.number("lisa_activated_layers") > 0 and tuner != "full":
        message = f"{start.place('lisa_activated_layers')} needs full fine-tuning."
        yield Refusal("conflict", message, f"Set {start.setting({key: 'full'})}")
    model_type = start.model.model_type if start.model else None
    if tuner == "longlora" and model_type and "llama" not in model_type:
        yield Refusal("conflict", "LongLoRA is only for Llama models.", f"Set {start.setting({key: 'lora'})}")
    if tuner != "full" and since(start, 3, 8) and len(words(start, "adapters")) > 1:
        yield Refusal("conflict", f"{start.place('adapters')} names several, and ms-swift trains one.", "Keep one.")


def adapters_have_sizes(start: Start) -> Iterator[Refusal]:
    if started.tuner(start) != "lora" or start.has("adapters"):
        return
    if start.number("lora_rank", 1) < 1:
        yield Refusal(
            "value", f"{start.place('lora_rank')} must be 1 or more.", f"Set {start.setting({'lora_rank': 8})}"
        )
    if start.number("lora_dropout") > 1:
        message = f"{start.place('lora_dropout')} is a probability, from 0 to 1."
        yield Refusal("value", message, f"Set {start.setting({'lora_dropout': 0.05})}")


def vision_options_have_a_tower(start: Start) -> Iterator[Refusal]:
    model = start.model
    if not (model and model.shape) or model.shape_is_inferred or model.shape.vision_layers:
        return
    key = first_on(start, "vit_lr", "aligner_lr")
    if key and not any(map(start.has, ("optimizer", "lorap_lr_ratio", "use_galore"))):
        yield Refusal("conflict", f"{start.place(key)} is for a model with a vision tower.", f"Delete {key}.")
    if started.tuner(start) == "lora_llm":
        fix = f"Set {start.setting({started.tuner_key(start): 'lora'})}"
        yield Refusal("conflict", "The lora_llm tuner is for a model with a vision tower.", fix)


def something_is_trained(start: Start) -> Iterator[Refusal]:
    is_thawed = first_on(start, "trainable_parameters", "trainable_parameters_regex")
    if started.tuner(start) == "full" and start.number("freeze_parameters_ratio") >= 1 and not is_thawed:
        message = f"{start.place('freeze_parameters_ratio')} freezes every parameter."
        yield Refusal("conflict", message, "Give a fraction below 1, or name some in trainable_parameters.")


def warmup_is_given_once(start: Start) -> Iterator[Refusal]:
    if since(start, 4, 5) and start.number("warmup_ratio"):
        if start.number("warmup_steps"):
            yield Refusal(
                "conflict", "ms-swift refuses warmup_ratio together with warmup_steps.", "Delete one of them."
            )
        elif start.number("warmup_ratio") == 1:
            yield Refusal("value", f"{start.place('warmup_ratio')} must be below 1.", "Give a fraction of the run.")


def evaluation_has_rows(start: Start) -> Iterator[Refusal]:
    ratio = start.number("split_dataset_ratio")
    is_split = not (start.has("val_dataset") or start.is_on("streaming") or start.word("eval_strategy") == "no")
    if is_split and not 0 <= ratio < 1:
        message = f"{start.place('split_dataset_ratio')} is the share that is kept for evaluation, from 0 to below 1."
        yield Refusal("value", message, f"Set {start.setting({'split_dataset_ratio': 0.01})}")
    if start.is_on("eval_on_start") and not started.has_validation_set(start):
        message = f"{start.place('eval_on_start')} needs rows to evaluate on."
        yield Refusal("missing", message, f"Add {start.setting({'split_dataset_ratio': 0.01})}")
    saving = start.word("save_strategy", "steps")
    if started.eval_strategy(start) == "best" and not start.has("eval_strategy"):
        message = f"{start.place('save_strategy')} is best, and ms-swift copies it to eval_strategy, which can't be."
        yield Refusal("missing", message, f"Add {start.setting({'eval_strategy': 'steps'})}")
    if start.is_on("load_best_model_at_end") and started.eval_strategy(start) == "no" and saving not in ("no", "best"):
        change = {"eval_strategy": saving} if started.has_validation_set(start) else {"split_dataset_ratio": 0.01}
        message = f"{start.place('load_best_model_at_end')} needs evaluation, and this job has none."
        yield Refusal("conflict", message, f"Set {start.setting(change)}")


def rope_can_be_scaled(start: Start) -> Iterator[Refusal]:
    if not (since(start, 3, 7) and isinstance(start.get("rope_scaling"), str)):
        return
    needs_length = between(start, (3, 7), (3, 9)) or since(start, 3, 11, 3)
    if start.word("rope_scaling") in ("linear", "dynamic", "yarn") and needs_length and not start.has("max_model_len"):
        message = f"{start.place('rope_scaling')} needs the length to scale to."
        yield Refusal("missing", message, f"Add {start.setting({'max_model_len': 'TOKENS'})}")


def each_dataset_has_a_share(start: Start) -> Iterator[Refusal]:
    shares, datasets = words(start, "interleave_prob"), words(start, "dataset")
    is_wrong = len(shares) != len(datasets) or abs(sum(map(number_in, shares)) - 1) > _SUM_TOLERANCE
    if shares and len(datasets) > 1 and is_wrong:
        message = f"{start.place('interleave_prob')} doesn't share 1 among the {len(datasets)} datasets."
        yield Refusal("conflict", message, "Give one value for each dataset, so that they add up to 1.")


def experts_kernels_exist(start: Start) -> Iterator[Refusal]:
    if start.word("experts_impl") not in ("", "eager") and since(start, 4) and not start.at_least("transformers", 5):
        yield Refusal("conflict", f"{start.place('experts_impl')} needs transformers 5.", "Delete experts_impl.")


RULES = started.unless_megatron(
    *(
        config_becomes_flags,
        model_is_named,
        dataset_is_named,
        flags_override_the_config,
        one_half_is_on,
        unpadded_rows_have_flash_attention,
    ),
    *(lazy_rows_are_plain, stream_can_be_used, only_pretraining_splits_rows, quantization_is_whole),
    *(
        classes_are_counted,
        tuner_suits_its_options,
        adapters_have_sizes,
        vision_options_have_a_tower,
        something_is_trained,
    ),
    *(warmup_is_given_once, evaluation_has_rows, rope_can_be_scaled, each_dataset_has_a_share, experts_kernels_exist),
)
