"""What only a running job shows: the hook reads it from the Trainer, just before the first step."""

from __future__ import annotations

from typing import NamedTuple


class Collation(NamedTuple):
    """What one of transformers' own collators does with the dataset."""

    collator: str = ""
    columns: tuple[str, ...] = ()  # empty where the dataset can't be read
    makes_labels: bool = False
    lacks_pad_token: bool = False
    unpadded_column: str = ""  # its rows differ in length, and are left so
    odd_rows: int = 0  # of those read, with another length there than the most common one


class Live(NamedTuple):
    quantized_layers: int = 0  # by bitsandbytes
    half_tensors: int = 0  # trainable ones in fp16 or bf16
    first_half_tensor: str = ""
    half_dtype: str = ""
    has_scaler: bool = False
    clips_gradients: bool = True
    is_frozen: bool = False  # no weight is trained, and none can be later
    has_no_rows: bool = False
    collation: Collation | None = None
