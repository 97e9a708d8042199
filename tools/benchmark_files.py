"""Time the reading of a 70B model's files, on sparse files that take almost no room.

python -m tools.benchmark_files
"""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from preflight.model.architecture.layout import LayerKind, layer_weights
from preflight.model.find import find_model
from preflight.model.record import Model

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "intermediate_size": 28672,
    "vocab_size": 128256,
}
SHARDS = 30
MERGES = 280_000
RUNS = 9


def write_weights(folder: Path, model: Model) -> None:
    shape = model.shape
    assert shape is not None
    sizes = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (shape.vocab, shape.hidden))
    for layer in range(shape.layers):
        for role, weight in layer_weights(shape, LayerKind()).items():
            name = weight.name if weight.kind == "linear" else role
            sizes[f"model.layers.{layer}.{name}.weight"] = (weight.rows, weight.cols)
    weight_map = {}
    for shard in range(SHARDS):
        file_name, header, end = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors", {}, 0
        for name, (rows, cols) in list(sizes.items())[shard::SHARDS]:
            header[name] = {"dtype": "BF16", "shape": [rows, cols], "data_offsets": [end, end + 2 * rows * cols]}
            weight_map[name] = file_name
            end += 2 * rows * cols
        content = json.dumps(header).encode()
        with open(folder / file_name, "wb") as file:
            file.write(len(content).to_bytes(8, "little") + content)
            file.truncate(file.tell() + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def write_tokenizer(folder: Path) -> None:
    vocabulary = {f"word{number}": number for number in range(128_256)}
    merges = [[f"wo{number}", "rd"] for number in range(MERGES)]
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary, "merges": merges}}, indent=2))


def milliseconds(folder: Path, cache: Path) -> float:
    os.environ["PREFLIGHT_CACHE"] = str(cache)
    started = time.perf_counter()
    model = find_model(str(folder), {})
    elapsed = time.perf_counter() - started
    assert model.weights is not None
    assert not model.weights.faults
    return elapsed * 1000


def report(label: str, folder: Path, caches: Path) -> None:
    first = [milliseconds(folder, caches / str(run)) for run in range(RUNS)]
    again = [milliseconds(folder, caches / str(run)) for run in range(RUNS)]
    size = sum(path.stat().st_size for path in folder.iterdir()) / 2**30
    print(
        f"{label:24}{size:6.1f} GiB  first {statistics.median(first):5.0f} ms  again {statistics.median(again):3.0f} ms"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(CONFIG))
        write_weights(folder, find_model(str(folder), {}))
        report("weights", folder, Path(scratch, "weights"))
        write_tokenizer(folder)
        report("weights and tokenizer", folder, Path(scratch, "both"))


if __name__ == "__main__":
    main()
