"""What the child is asked to do. Every field is a plain JSON value."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any, Mapping, NamedTuple, Sequence

STAGES = ("import", "cuda", "bitsandbytes", "tokenizer", "build", "load", "adapters", "train", "save")
MODEL_STAGES = STAGES[STAGES.index("build") :]


class Plan(NamedTuple):
    work: str  # the temporary folder
    libraries: Sequence[str]  # modules to import, in order
    expects_gpu: bool = False
    files: str | None = None  # the model's small files
    no_files_reason: str = ""
    described_params: int | None = None  # set where the config was made from the catalogue's figures
    trust_remote_code: bool = False
    may_set_pad_token: bool = True
    measures: bool = True  # false where one process's memory says nothing about the job's
    free_ram_mib: int = 0
    every_layer: bool = False  # to check the extrapolation against

    # The job, as in preflight's Job
    method: str = "lora"
    quant: str = "none"
    dtype: str = "bf16"
    compute_dtype: str = "bf16"
    mixed_precision: str = "bf16"
    batch_size: int = 1
    seq_len: int = 512
    grad_accum: int = 1
    lora_rank: int = 8
    lora_dropout: float = 0.0
    lora_targets: Sequence[str] = ()  # empty: every linear layer but the head
    dora: bool = False
    modules_to_save: Sequence[str] = ()
    prefix_len: int = 128
    trl_trainer: str = ""  # the class's name; empty for transformers' Trainer
    has_pairs: bool = False  # each row is a chosen and a rejected answer
    loss: str = "full"
    eval_batch_size: int | None = None
    unpadded: bool | None = None
    optim: str = "adamw_torch"
    attn: str | None = None
    gradient_checkpointing: bool = True
    double_quant: bool = False
    kbit_upcast: bool = False
    device_map: bool = False
    step_options: Mapping[str, Any] = MappingProxyType({})

    @property
    def trains(self) -> bool:
        return self.method != "inference"

    @property
    def uses_trl(self) -> bool:
        return bool(self.trl_trainer)

    @property
    def uses_peft(self) -> bool:
        return self.method in ("lora", "prefix") and "peft" in self.libraries
