"""What `swift rlhf` refuses: its reference, reward and teacher models, and its losses."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.started import between, first_on, rlhf_type, since, words

_WITH_REFERENCE = ("dpo", "kto", "ppo", "grpo")
_FOR_EACH_REWARD_MODEL = ("reward_model_type", "reward_model_revision", "reward_template", "reward_model_plugin")


def reference_is_needed(start: Start) -> Iterator[Refusal]:
    kind = rlhf_type(start)
    if not kind:
        return
    drops_it = kind == "grpo" and start.number("beta", 1) == 0
    if start.has("ref_model") and not drops_it and (kind not in _WITH_REFERENCE or started.tuner(start) != "full"):
        why = "adapters are compared with their own base" if kind in _WITH_REFERENCE else f"{kind} has no reference"
        yield Refusal("conflict", f"ms-swift refuses {start.place('ref_model')}, since {why}.", "Delete ref_model.")
    adapters = words(start, "ref_adapters")
    if len(adapters) > 1 or (adapters and kind not in ("dpo", "kto", "grpo")):
        message = f"{start.place('ref_adapters')} takes one adapter, and only for dpo, kto and grpo."
        yield Refusal("conflict", message, "Keep one, or delete ref_adapters.")


def rows_can_be_unpadded(start: Start) -> Iterator[Refusal]:
    kind = rlhf_type(start)
    key = first_on(start, "padding_free", *(("packing",) if since(start, 3, 8) else ()))
    if key and since(start, 3, 6) and kind not in ("", "grpo", "dpo", "kto", "gkd"):
        message = f"ms-swift's {kind} doesn't support {start.place(key)}."
        yield Refusal("conflict", message, f"Set {start.setting({key: False})}")
    if since(start, 3, 7) and kind not in ("", "grpo", "dpo") and start.number("sequence_parallel_size") > 1:
        message = f"ms-swift's {kind} doesn't support {start.place('sequence_parallel_size')}."
        yield Refusal("conflict", message, f"Set {start.setting({'sequence_parallel_size': 1})}")


def losses_have_weights(start: Start) -> Iterator[Refusal]:
    kind, losses, weights = rlhf_type(start), words(start, "loss_type"), words(start, "loss_weights")
    if not (kind and losses and since(start, 3, 7)):
        return
    if kind != "dpo" and (len(losses) > 1 or weights):
        message = f"Only dpo can mix losses, and this job is {kind}."
        yield Refusal("conflict", message, "Give one loss_type, and no loss_weights.")
    elif weights and len(weights) != len(losses):
        message = f"{start.place('loss_weights')} has {len(weights)} values for {len(losses)} in loss_type."
        yield Refusal("conflict", message, "Give one weight for each loss.")


def kto_compares_rows(start: Start) -> Iterator[Refusal]:
    if rlhf_type(start) != "kto" or (since(start, 3, 11) and start.word("loss_type") == "apo_zero_unpaired"):
        return
    if since(start, 3, 2, 2) and not start.has("gradient_accumulation_steps"):
        fix = f"Add {start.setting({'gradient_accumulation_steps': 16})}"
        yield Refusal("missing", "ms-swift's KTO has no default for gradient_accumulation_steps.", fix)
    elif started.batch_size(start) * started.accumulation(start) * started.all_processes(start) == 1:
        fix = f"Set {start.setting({'per_device_train_batch_size': 2})}"
        yield Refusal("conflict", "KTO needs more than one row in a step.", fix, fails_if=started.process_guess(start))


def reward_models_are_described(start: Start) -> Iterator[Refusal]:
    kind, count = rlhf_type(start), len(words(start, "reward_model"))
    if kind == "ppo" and not count:
        yield Refusal("missing", "PPO needs a reward model.", f"Add {start.setting({'reward_model': 'NAME'})}")
    if not (kind and count and since(start, 3, 5)):
        return
    if count > 1 and kind != "grpo":
        yield Refusal("conflict", f"Only grpo takes several models in {start.place('reward_model')}.", "Keep one.")
    for key in _FOR_EACH_REWARD_MODEL:
        if len(words(start, key)) not in (0, count):
            message = f"{start.place(key)} has {len(words(start, key))} values for {count} in reward_model."
            yield Refusal("conflict", message, "Give one for each reward model.")


def teacher_is_named(start: Start) -> Iterator[Refusal]:
    kind, is_local, is_served = rlhf_type(start), start.has("teacher_model"), start.has("teacher_model_server")
    if kind in ("gkd", "grpo") and is_local and is_served:
        yield Refusal("conflict", "ms-swift takes teacher_model or teacher_model_server, not both.", "Delete one.")
    if kind != "gkd":
        return
    # From 4.1 a model can teach itself, but not through Liger's loss.
    if not (is_local or is_served) and (not since(start, 4, 1) or started.liger_key(start)):
        yield Refusal("missing", "This GKD job needs a teacher.", f"Add {start.setting({'teacher_model': 'NAME'})}")
    if (is_served and not start.has("gkd_logits_topk")) or start.number("gkd_logits_topk", 1) <= 0:
        message = "gkd_logits_topk must be above 0, and a teacher on a server needs it."
        yield Refusal("missing", message, f"Set {start.setting({'gkd_logits_topk': 64})}")


def distillation_takes_its_options(start: Start) -> Iterator[Refusal]:
    if rlhf_type(start) != "gkd":
        return
    is_refused = {
        "async_generate": since(start, 3, 10),
        "seq_kd": since(start, 4, 4),
        "multi_turn_scheduler": between(start, (3, 10), (4, 4, 1)),
    }
    if key := first_on(start, *filter(is_refused.get, is_refused)):
        yield Refusal("conflict", f"This ms-swift's GKD doesn't support {start.place(key)}.", f"Delete {key}.")
    liger, key = started.liger_key(start), first_on(start, "gkd_logits_topk", "sft_alpha")
    if liger and key and since(start, 4):
        message = f"Liger's GKD loss doesn't support {start.place(key)}."
        yield Refusal("conflict", message, f"Set {start.setting({liger: False})}")


RULES = started.unless_megatron(
    *(reference_is_needed, rows_can_be_unpadded, losses_have_weights, kto_compares_rows),
    *(reward_models_are_described, teacher_is_named, distillation_takes_its_options),
)
