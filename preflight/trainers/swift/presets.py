"""The DeepSpeed and FSDP configs that ms-swift has by name, with the values that rules and the memory model read."""

from __future__ import annotations

from typing import Any

_AUTO = "auto"
_LEFT_TO_THE_TRAINER = (
    "gradient_accumulation_steps",
    "gradient_clipping",
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
)
_BUCKETS = {"allgather_bucket_size": 2e8, "reduce_bucket_size": 2e8}
_ZERO3_BUCKETS = {
    **dict.fromkeys(("sub_group_size", "stage3_max_live_parameters", "stage3_max_reuse_distance"), 1e9),
    **dict.fromkeys(("reduce_bucket_size", "stage3_prefetch_bucket_size", "stage3_param_persistence_threshold"), _AUTO),
    "stage3_gather_16bit_weights_on_model_save": True,
}


def _zero(stage: int, *offloaded: str) -> dict[str, Any]:
    return {
        "fp16": {"enabled": _AUTO},
        "bf16": {"enabled": _AUTO},
        "zero_optimization": {
            "stage": stage,
            **{f"offload_{part}": {"device": "cpu", "pin_memory": True} for part in offloaded},
            "overlap_comm": False,
            "contiguous_gradients": True,
            **(_ZERO3_BUCKETS if stage == 3 else _BUCKETS),
        },
        **dict.fromkeys(_LEFT_TO_THE_TRAINER, _AUTO),
    }


DEEPSPEED_PRESETS = {
    **{f"zero{stage}": _zero(stage) for stage in range(4)},
    "zero2_offload": _zero(2, "optimizer"),
    "zero3_offload": _zero(3, "optimizer", "param"),
}
FSDP_PRESET = "fsdp2"
FSDP_OPTIONS = "full_shard auto_wrap"
FSDP_CONFIG = {
    "fsdp_version": 2,
    "reshard_after_forward": True,
    "cpu_ram_efficient_loading": True,
    "state_dict_type": "SHARDED_STATE_DICT",
    "activation_checkpointing": True,
}
