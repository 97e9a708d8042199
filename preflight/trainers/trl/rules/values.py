"""The values that TRL's code refuses after its parser has taken them."""

from __future__ import annotations

from typing import Iterator, Mapping

from preflight.job.formats.reading import plain_word
from preflight.job.invocation import Refusal
from preflight.trainers.start import Start, TrainerRule
from preflight.trainers.trl.releases import DROPS_MODEL_CONFIG
from preflight.trainers.trl.rules.scope import by, class_at, is_command, is_emptied, is_within, listed, passed

Names = Mapping[str, str]  # some values, and the span of releases that have them

_DPO_LOSSES = {
    "sigmoid hinge ipo aot bco_pair exo_pair nca_pair robust sppo_hard": "-",
    "apo_zero apo_down": "0.10-",
    "aot_pair": "-0.28",
    "discopop": "0.13-",
    "sft": "0.20-",
    "aot_unpaired": "0.28-",
    "sigmoid_norm": "1.4-",
    "udpo": "1.20-",
}
_GRPO_LOSSES = {"grpo bnpo dr_grpo": "-", "dapo": "0.22-", "cispo sapo": "0.26-", "luspo": "0.28-", "vespo": "1.0-"}
_PACKINGS = {"ffd": "-0.19", "bfd": "0.20-", "bfd_split": "1.0-", "wrapped": "-", "bfd-requeue": "0.29-"}
_DIVERGENCES = "reverse_kl forward_kl js_divergence alpha_divergence"
_SAMPLING_MODES = "token_truncate token_mask sequence_truncate sequence_mask"
_PEFT_TASKS = "CAUSAL_LM SEQ_CLS SEQ_2_SEQ_LM TOKEN_CLS QUESTION_ANS FEATURE_EXTRACTION"
_DTYPES = ("auto", "bfloat16", "float16", "float32")
_SPELLED_OUT = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_NEWEST_KNOWN = "-1.20"  # a later release may have more names


def _one_of(key: str, names: Names | str, *, when: str = "", has_choices: str = "") -> TrainerRule:
    """Return the rule that a key has one of these values, where the key `when` is on.

    In the releases where it `has_choices`, the parser refuses another value of the flag, though not of a config's key.
    """

    def rule(start: Start) -> Iterator[Refusal]:
        is_parsed = has_choices and key in start.invocation.typed and is_within(start, has_choices)
        if is_parsed or (when and not start.is_on(when)):
            return
        spans = {names: "-"} if isinstance(names, str) else names
        known = [name for some, span in spans.items() if is_within(start, span) for name in some.split()]
        values = listed(start, key)
        if key in start.invocation.typed and is_command(start):  # the flag's text reaches it, even "false"
            values = list(map(str, values))
        for value in values:
            if isinstance(value, str) and value not in known:
                message = f"{start.place(key)} is {plain_word(value)!r}, which {class_at(start).name}Trainer refuses."
                doubt = "" if is_within(start, _NEWEST_KNOWN) else "this release has no more names than trl 1.20"
                yield Refusal("value", message, f"Give one of {', '.join(known)}.", fails_if=doubt)

    return rule


def _unless_packed(rule: TrainerRule) -> TrainerRule:
    return lambda start: () if start.is_on("packing") or is_emptied(start, "max_length") else rule(start)


def four_bits_have_a_type(start: Start) -> Iterator[Refusal]:
    if is_command(start) and not is_within(start, DROPS_MODEL_CONFIG):
        yield from _one_of("bnb_4bit_quant_type", "nf4 fp4", when="load_in_4bit", has_choices="0.14-")(start)


def dtype_is_spelled_out(start: Start) -> Iterator[Refusal]:
    """Yield a refusal for a short name such as bf16, which is no attribute of torch."""
    keys = (
        ["model_init_kwargs.dtype", "model_init_kwargs.torch_dtype"]
        if passed(start, "model").kind == "constant"
        else []
    )
    if is_command(start) and not is_within(start, DROPS_MODEL_CONFIG):
        keys += [key for key in ("dtype", "torch_dtype") if key not in start.invocation.typed]
        keys += ["model_init_kwargs.dtype"] if is_within(start, "1.14-") else []
    for key in keys:
        if start.word(key) in _SPELLED_OUT:
            message = f"{start.place(key)} is {start.word(key)}, and TRL takes only {', '.join(_DTYPES)}."
            yield Refusal("value", message, f"Write {_SPELLED_OUT[start.word(key)]}.")


def adapters_suit_the_head(start: Start) -> Iterator[Refusal]:
    """Yield a refusal where peft would wrap the model for another task than the trainer's."""
    if is_command(start):
        task = start.is_on("use_peft") and start.get("lora_task_type", "CAUSAL_LM")
        scores = class_at(start).name == "Reward"
    else:
        task = passed(start, "peft_config").details.get("task_type")
        scores = passed(start, "model").class_name.endswith("ForSequenceClassification")
        scores = scores or (class_at(start).name == "Reward" and passed(start, "model").kind == "constant")
    wanted = "SEQ_CLS" if scores else "CAUSAL_LM"
    is_typed = is_command(start) or "lora_task_type" in start.invocation.keys
    fix = f"Set {start.setting({'lora_task_type': wanted})}" if is_typed else f'Give the adapter task_type="{wanted}".'
    if task and task not in _PEFT_TASKS.split() and start.at_least("peft", 0, 14):
        yield Refusal("value", f"peft has no task type {plain_word(task)!r}.", fix)
    elif scores and task in ("CAUSAL_LM", "SEQ_2_SEQ_LM") and start.at_least("transformers", 4, 53):
        yield Refusal("conflict", f"The adapters' task type is {task}, and a reward model can't generate.", fix)


def _between_0_and_1(key: str) -> TrainerRule:
    def rule(start: Start) -> Iterator[Refusal]:
        if not 0 <= start.number(key) <= 1:
            yield Refusal("value", f"{start.place(key)} is {start.number(key):g}.", "Give a number from 0 to 1.")

    return rule


RULES = (
    *by({"SFT": "0.23-"}, _one_of("loss_type", {"nll dft": "-", "chunked_nll": "1.4-"}, has_choices="1.15-")),
    *by({"SFT": "0.19-"}, _one_of("packing_strategy", _PACKINGS, when="packing", has_choices="0.29-")),
    *by({"SFT": "1.8-"}, _unless_packed(_one_of("truncation_mode", "keep_start keep_end", has_choices="-"))),
    *by({"DPO": "0.9-"}, _one_of("loss_type", _DPO_LOSSES, has_choices="0.14-0.19")),
    *by({"DPO": "0.29-"}, _one_of("f_divergence_type", _DIVERGENCES)),
    *by({"KTO": "0.11-"}, _one_of("loss_type", "kto apo_zero_unpaired", has_choices="0.14-")),
    *by({"CPO": "0.9-"}, _one_of("loss_type", {"sigmoid hinge ipo simpo": "-", "alphapo": "0.22-"}, has_choices="-")),
    *by({"GRPO": "0.17-"}, _one_of("loss_type", _GRPO_LOSSES)),
    *by({"GRPO": "0.20-"}, _one_of("importance_sampling_level", "token sequence")),
    *by({"GRPO": "0.22-"}, _one_of("scale_rewards", "group batch none")),
    *by({"GRPO": "0.26-"}, _one_of("vllm_importance_sampling_mode", _SAMPLING_MODES, when="use_vllm")),
    *by({"GRPO": "0.27-"}, _one_of("multi_objective_aggregation", "sum_then_normalize normalize_then_sum")),
    *by({"GRPO RLOO": "0.22-", "OnlineDPO": "0.23-"}, _one_of("vllm_mode", "server colocate", when="use_vllm")),
    *by({"Distillation GKD GOLD": "-"}, _between_0_and_1("beta"), _between_0_and_1("lmbda"), survives="a subclass"),
    *by("-", dtype_is_spelled_out, four_bits_have_a_type, adapters_suit_the_head),
)
