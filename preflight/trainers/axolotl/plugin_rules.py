"""What goes wrong with axolotl's plugins: their names, their packages and their own validators."""

from __future__ import annotations

from typing import Iterator

from preflight.base.versions import dotted
from preflight.job.formats.columns import nearest
from preflight.job.formats.datasets import names_in
from preflight.job.formats.keys import harmless, unknown_keys
from preflight.job.formats.reading import plain_word
from preflight.job.invocation import Refusal
from preflight.trainers.axolotl.plugins import HOME, PLUGINS, plugin_at
from preflight.trainers.constraints import Condition, above, fact, given, needs_package, older, refuses, unless, without
from preflight.trainers.start import Start

_FORK = (
    'pip install "cut-cross-entropy[transformers] @ git+https://github.com/axolotl-ai-cloud/ml-cross-entropy.git",'
    " or remove the plugin."
)
_LAST_BEFORE_FORK = (25, 1, 1)
_LOSSES = ("cut_cross_entropy", "chunked_cross_entropy", "liger_cross_entropy", "liger_fused_linear_cross_entropy")


def _listed(start: Start) -> list[str]:
    return [plugin.name for plugin in map(plugin_at, names_in(start.get("plugins"))) if plugin]


def _plugin(name: str, switch: str = "") -> Condition:
    """Return the condition that the plugin is listed, and that its switch is not turned off."""
    return fact(name, lambda start: name in _listed(start) and (not switch or start.is_on(switch, default=True)))


def _names_are_right(start: Start) -> Iterator[Refusal]:
    """Yield the plugins that can't be loaded. axolotl goes on after a failed import, but not after a wrong class."""
    for path in names_in(start.get("plugins")):
        module, _, name = path.rpartition(".")
        own = next((plugin for plugin in PLUGINS if module in (plugin.module, HOME + plugin.module)), None)
        meant = nearest(path if module else HOME + name, (plugin.path for plugin in PLUGINS))
        fix = f"Write it as {own.path if own else meant or 'module.Class'}."
        if not module or (own and name != own.name):
            yield Refusal("value", f"{plain_word(name)} ({start.place('plugins')}) is no plugin's class.", fix)
        elif own and not start.at_least("axolotl", *own.since):
            message = f"This axolotl has no {own.name}, which came in {dotted(own.since)}."
            yield Refusal("ignored", message, "Upgrade axolotl, or remove the plugin.", fails_if="the job needs it")
        elif module.startswith(HOME) and module[len(HOME) :].partition(".")[0] not in (each.module for each in PLUGINS):
            message = f"axolotl has no module {plain_word(module)}, and would go on without that plugin."
            yield Refusal("ignored", message, fix, fails_if="the job needs it")


def _keys_have_their_plugin(start: Start) -> Iterator[Refusal]:
    listed, keys = _listed(start), start.invocation.keys
    if len(listed) < len(names_in(start.get("plugins"))):
        return  # a plugin of the user's may declare them
    for plugin in (plugin for plugin in PLUGINS if plugin.name not in listed):
        others = unknown_keys(list(harmless(plugin.keys)), start.invocation.values)
        own = [key for key in keys if key in start.invocation.values and key not in others and start.is_on(key)]
        if own and (own != ["expert_parallel_size"] or start.number(own[0]) > 1):
            message = f"axolotl drops {start.place(own[0])}, since {plugin.name} is not among the plugins."
            yield Refusal("ignored", message, f"Add {plugin.path} to plugins.", fails_if="the job needs that option")


def _has_one_loss(start: Start) -> Iterator[Refusal]:
    losses = [key for key in _LOSSES if start.is_on(key)]
    is_liger_pair = losses == list(_LOSSES[2:]) and "LigerPlugin" in _listed(start)
    if len(losses) > 1 and start.at_least("axolotl", *((0, 8) if is_liger_pair else (0, 14))):
        yield Refusal("conflict", f"Axolotl refuses {losses[0]} with {losses[1]}.", f"Delete {start.place(losses[0])}.")


def _has_the_fork(start: Start) -> Iterator[Refusal]:
    installed = start.machine.release_of("cut-cross-entropy")
    if _CUT.find(start) and installed and installed <= _LAST_BEFORE_FORK and start.at_least("axolotl", 0, 11):
        message = (
            f"The plugin needs axolotl's fork of cut-cross-entropy, and the original {dotted(installed)} is installed."
        )
        yield Refusal("package", message, _FORK)


_CUT = _plugin("CutCrossEntropyPlugin", "cut_cross_entropy")
_LIGER = _plugin("LigerPlugin")

RULES = (
    _names_are_right,
    _keys_have_their_plugin,
    _has_one_loss,
    _has_the_fork,
    needs_package(_CUT, "cut-cross-entropy", fix=_FORK),
    refuses(_CUT, older("torch", 2, 4), fix="Upgrade torch, or remove the plugin."),
    refuses("cut_cross_entropy", _CUT, without("bf16", "fp16"), fix={"bf16": True}),
    refuses(
        "chunked_cross_entropy",
        _CUT,
        unless("cut_cross_entropy"),
        since=(0, 12),
    ),
    # Where Liger gives the loss, it is among the libraries that the job needs.
    needs_package(fact("LigerPlugin", lambda start: _LIGER.find(start) and start.job.loss != "liger"), "liger-kernel"),
    refuses(given("liger_swiglu"), given("liger_glu_activation"), _LIGER),
    refuses(
        "liger_glu_activation",
        "tiled_mlp",
        _LIGER,
        without("tiled_mlp_use_original_mlp"),
        fix={"tiled_mlp_use_original_mlp": True},
        since=(0, 12),
    ),
    refuses("liger_use_token_scaling", _LIGER, without("liger_fused_linear_cross_entropy"), since=(0, 13)),
    refuses("liger_rms_norm", above("tensor_parallel_size", 1), _LIGER, since=(0, 12)),
    refuses("liger_fused_linear_cross_entropy", above("tensor_parallel_size", 1), _LIGER, since=(0, 12)),
    refuses("use_scattermoe", "use_sonicmoe", _plugin("KernelsPlugin"), since=(0, 15)),
    refuses(
        "use_sonicmoe",
        _plugin("KernelsPlugin"),
        fact("a GPU before Hopper", lambda start: start.is_older_than(9, 0)),
        since=(0, 15),
    ),
    refuses(
        "use_swanlab", _plugin("SwanLabPlugin"), without("swanlab_project"), kind="missing", fix="Add swanlab_project."
    ),
    needs_package(
        fact("use_swanlab", lambda start: start.is_on("use_swanlab") and "SwanLabPlugin" in _listed(start)), "swanlab"
    ),
    needs_package(_plugin("DenseMixerPlugin", "dense_mixer"), "densemixer"),
    needs_package(_plugin("LLMCompressorPlugin"), "llmcompressor"),
    refuses(
        _plugin("LLMCompressorPlugin"), without("llmcompressor"), kind="missing", fix="Add the section llmcompressor."
    ),
    refuses(
        _plugin("SpectrumPlugin"),
        "fsdp",
        "fsdp_config",
        without("fsdp_config.use_orig_params", "fsdp_config.fsdp_use_orig_params"),
        since=(0, 8),
        fix="Turn use_orig_params on in fsdp_config.",
    ),
    refuses(
        "nemo_gym_enabled",
        _plugin("NemoGymPlugin"),
        without("nemo_gym_datasets"),
        kind="missing",
        fix="Add nemo_gym_datasets.",
    ),
)
