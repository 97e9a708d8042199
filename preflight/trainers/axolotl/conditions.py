"""The conditions that several of axolotl's rules share."""

from __future__ import annotations

from preflight.trainers.constraints import Condition, fact, on
from preflight.trainers.start import Start

# The switches that came before attn_implementation, in the order in which they win.
ATTENTION_BY_SWITCH = {
    "xformers_attention": "xformers",
    "sage_attention": "sage",
    "flex_attention": "flex_attention",
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
}


def attention(start: Start) -> str:
    by_switch = next((name for key, name in ATTENTION_BY_SWITCH.items() if start.is_on(key)), "")
    return start.word("attn_implementation", by_switch) if start.at_least("axolotl", 0, 17) else by_switch


def _fsdp_version(start: Start) -> str:
    keys = ("fsdp_version", "fsdp_config.fsdp_version", "fsdp_config.version")
    return next(filter(None, map(start.word, keys)), "1") if FSDP.find(start) else ""


def fsdp_option(name: str) -> Condition:
    """Return the condition that an option of FSDP's is on, with or without its prefix."""
    return on(f"fsdp_config.{name}", f"fsdp_config.fsdp_{name}")


FSDP = on("fsdp", "fsdp_config")
FSDP1 = fact("FSDP 1", lambda start: _fsdp_version(start) == "1")
FSDP2 = fact("FSDP 2", lambda start: _fsdp_version(start) == "2")
QUANTIZED = on("load_in_4bit", "load_in_8bit")
# Its validators count the processes that the launcher started.
SEVERAL_GPUS = fact("several GPUs", lambda start: bool(start.invocation.program) and start.processes > 1)
