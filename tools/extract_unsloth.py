"""Refresh preflight/trainers/unsloth/facts.txt. Only a few files of each wheel are fetched, and none is run."""

from __future__ import annotations

import argparse
import ast
import re
import tempfile
from pathlib import Path
from typing import Any, Iterator, Mapping

from preflight.base.files import write_atomically
from preflight.trainers.unsloth.facts import FACTS_FILE, OWNER, SAME_NAME
from tools.extract_facts.download import Index
from tools.extract_facts.write import HEADER, Topics, facts_text

OLDEST = "2024.10"
MODULES = (
    *("trainer", "chat_templates", "models/loader", "models/loader_utils", "models/mapper", "models/llama"),
    *("models/vision", "models/rl"),
)
# What only some releases do, each with the module and the pattern that show it.
BEHAVIOURS = {
    "one-precision": ("models/loader", r"Can only load in 4bit"),
    "one-precision-always": ("models/loader", r"(?s)Can only load in 4bit.*class FastModel"),
    "16-bit-by-name": ("models/loader", r'endswith\("-bf16"\)'),
    "reads-quantization-config": ("models/loader", r"q_load_in_4bit"),
    "default-length": ("models/loader", r"max_seq_length\s*= 2048,"),
    "qat-needs-full": ("models/loader", r"qat_scheme is not None and not full_finetuning"),
    "needs-vllm": ("models/loader", r'find_spec\("vllm"\) is None:\s*raise'),
    "always-needs-vllm": ("models/loader", r'(?s)class FastModel.*find_spec\("vllm"\) is None:\s*raise'),
    "checks-dtype": ("models/loader", r"assert\s*\(?\s*dtype is None"),
    "refuses-later-models": ("models/loader_utils", r"is not supported in your current Unsloth"),
    "fused-loss": ("models/llama", r"fused_linear_cross_entropy\(|unsloth_fused_ce_loss\("),
    "chunks-the-loss": ("models/llama", r"loss = unsloth_fused_ce_loss\("),
    "fuses-dropout": ("models/llama", r"FUSED_LORA_DROPOUT"),
    "offloads-embedding": ("models/llama", r'pop\("offload_embedding"'),
    "offloads-embedding-if-tight": ("models/llama", r"offload_embedding_if_tight\("),
    "keeps-short-rows": ("models/llama", r"apply_unsloth_gradient_checkpointing\("),
    "ties-copies": ("models/llama", r"_effective_weight_tying\("),
    "padding-free": ("trainer", r"_should_auto_padding_free"),
    "checks-rank": ("models/llama", r"Rank of \{str\(r\)\} must be"),
    "saves-only-embeddings": ("models/llama", r"Only 'lm_head' and 'embed_tokens' is allowed"),
    "saves-targeted-head": ("models/llama", r'for module in target_modules:\s*if module == "lm_head"|_redirect_emb'),
    "takes-all-linear": ("models/llama", r"all-linear"),
    "no-quantized-loftq": ("models/llama", r"You are using `loftq` init"),
    "vllm-limits-adapters": ("models/llama", r"fast inference does not work with using biases"),
    "vllm-without-remote-code": ("models/llama", r"Fast inference does not support `trust_remote_code`"),
    "vllm-without-vision-adapters": ("models/vision", r"Finetuning vision layers is not supported for fast_inf"),
    "patches-trl": ("models/llama", r"(?m)^PatchFastRL\("),
    "checks-precision": ("models/rl", r"raise TypeError\('Unsloth: Model is in"),
    "checks-learning-rate": ("models/rl", r"learning_rate < 1e-7: raise"),
    "checks-temperature": ("models/rl", r"temperature <= 0"),
    "length-from-model": ("models/rl", r"args\.max_length = model_max_length"),
    "arguments-switch-checkpointing": ("models/rl", r"for_training\(use_gradient_checkpointing=getattr\(args"),
    "keeps-max-seq-length": ("models/rl", r"max_seq_length_pre"),
    "drops-unknown-arguments": ("models/rl", r"filter_config_init"),
    "moves-trainer-keywords": ("trainer", r"setattr\(config, key, value\)|\*\*config_dict\)\s*(#.*\s*)*kwargs = "),
}


def topics_of(sources: Mapping[str, str]) -> Topics:
    code = {name: re.sub(r"(?m)^\s*#.*\n", "", text) for name, text in sources.items()}
    vision_types = re.search(r"VLLM_SUPPORTED_VLM = \[([^\]]*)", code["models/vision"])
    return {
        "behaviours": {name for name, (module, pattern) in BEHAVIOURS.items() if re.search(pattern, code[module])},
        "copies": set(copies(sources["models/mapper"])),
        "keywords": {word for name in ("loader", "llama", "vision") for word in keywords(sources[f"models/{name}"])},
        "replaced": set(replaced(code["models/loader_utils"])),
        "templates": set(templates(code["chat_templates"])),
        "vllm_vision": set(re.findall(r'"(\w+)"', vision_types[1])) if vision_types else set(),
    }


def copies(mapper: str) -> Iterator[str]:
    """Yield each row of the mapper as `16-BIT=4-BIT,OTHER...`. A name that is in two rows belongs to the later."""
    table: dict[str, Any] = next(
        ast.literal_eval(node.value)
        for node in ast.parse(mapper).body
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "__INT_TO_FLOAT_MAPPER"
    )
    taken: set[str] = set()
    for quantized, names in reversed(list(table.items())):
        names = names["16"] if isinstance(names, dict) else names
        if isinstance(names, str):  # a tuple that lacks its comma, which maps nothing
            continue
        others = [name for name in names[1:] if name.lower() not in taken]
        taken.update(name.lower() for name in names)
        stem = names[0].rpartition("/")[2]
        rest = ",".join(name.replace(stem, SAME_NAME) for name in (quantized, *others))
        yield f"{names[0]}={rest}".replace(f"{OWNER}/", "/")


def replaced(loader_utils: str) -> Iterator[str]:
    table = re.search(r"(?s)BAD_MAPPINGS = \{.*?\n\}", loader_utils)
    for name, other in re.findall(r'"(\S+)"\.lower\(\)\s*:\s*"(\S+)"', table[0] if table else ""):
        yield f"{name.lower()}={other}"


def keywords(source: str) -> Iterator[str]:
    """Yield the keywords that `from_pretrained` names."""
    for signature in re.findall(r"(?s)def from_pretrained\((.*?)\n    \)", source):
        yield from re.findall(r"(?m)^        (\w+)\s*=", signature)


def templates(source: str) -> Iterator[str]:
    yield from re.findall(r'CHAT_TEMPLATES\["([^" ]+)"\]\s*=', source)
    for _, names in re.findall(r"for (\w+) in \((.*)\):\s*CHAT_TEMPLATES\[\1\]", source):
        yield from re.findall(r'"([^"]+)"', names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "preflight-facts"), metavar="FOLDER")
    index = Index(parser.parse_args().work)
    by_version = {}
    for file in index.releases("unsloth", OLDEST):
        folder = index.members(file, [f"unsloth/{name}.py" for name in MODULES]) / "unsloth"
        paths = {name: folder / f"{name}.py" for name in MODULES}
        by_version[file.version] = topics_of(
            {name: path.read_text(encoding="utf-8") if path.exists() else "" for name, path in paths.items()}
        )
    text = facts_text({"unsloth": by_version})
    write_atomically(FACTS_FILE, text.replace(HEADER, HEADER.replace("extract_facts", "extract_unsloth")))


if __name__ == "__main__":
    main()
