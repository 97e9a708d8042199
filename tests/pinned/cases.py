"""The checks whose whole output is pinned: the stored bug reports, and one config of each kind."""

import json

import preflight
from tests.job.formats.test_trainers import ADAPTER, AXOLOTL, FACTORY, FSDP, LAUNCH, TRL, ZERO
from tests.rules.checking import HEALTHY
from tests.setups import RTX_4090, each_key_once, write_json
from tests.test_bug_reports import REPORTS

FOUR_CARDS = {
    **HEALTHY,
    "gpus": [RTX_4090] * 4,
    "packages": {**HEALTHY["packages"], "trl": "0.24.0", "datasets": "4.0.0", "deepspeed": "0.18.0"},
    "packages_complete": False,
}
FACTORY_QLORA = FACTORY + "quantization_bit: 4\n"
PREDICTS = "do_train: false\ndo_predict: true\npredict_with_generate: true\neval_dataset: identity\n"
AXOLOTL_QLORA = AXOLOTL + "adapter: qlora\nload_in_4bit: true\ngradient_checkpointing: true\n"
TRL_QLORA = TRL + "use_peft: true\nload_in_4bit: true\nper_device_train_batch_size: 1\n"
ARGUMENTS = "model_name_or_path: qwen2.5-3b\nmax_seq_length: 512\nuse_lora: true\n"

CONFIGS = {
    "llamafactory-qlora": [FACTORY_QLORA],
    "llamafactory-large-batch": [each_key_once(FACTORY_QLORA + "per_device_train_batch_size: 7")],
    "llamafactory-full": [FACTORY + "finetuning_type: full"],
    "llamafactory-freeze": [FACTORY + "finetuning_type: freeze"],
    "llamafactory-dpo": [each_key_once(FACTORY_QLORA + "stage: dpo\ncutoff_len: 512\nenable_liger_kernel: true")],
    "llamafactory-ppo": [each_key_once(FACTORY_QLORA + "stage: ppo")],
    "llamafactory-unsloth": [FACTORY_QLORA + "use_unsloth: true"],
    "llamafactory-predict": [each_key_once(FACTORY + PREDICTS + "per_device_eval_batch_size: 1")],
    "llamafactory-absent-deepspeed": [FACTORY + "deepspeed: z3.json"],
    "axolotl-qlora": [AXOLOTL_QLORA + "val_set_size: 0.1"],
    "axolotl-full": [AXOLOTL + "gradient_checkpointing: true"],
    "axolotl-fsdp": [AXOLOTL + "adapter: lora\nfsdp_config: {offload_params: true}"],
    "axolotl-pattern": [AXOLOTL_QLORA + "lora_target_modules: 'layers.[0-3].(q|v)_proj'"],
    "axolotl-grpo": [AXOLOTL_QLORA + "rl: grpo"],
    "trl-defaults": [TRL],
    "trl-qlora": [TRL_QLORA],
    "trl-dpo": [TRL_QLORA + "beta: 0.1\nmax_length: 512"],
    "trl-grpo": [TRL_QLORA + "beta: 0.04\nnum_generations: 8"],
    "trl-ddp": [TRL_QLORA, LAUNCH + "distributed_type: MULTI_GPU"],
    "trl-zero3": [TRL + "per_device_train_batch_size: 1", ZERO + "zero_stage: 3\n  offload_param_device: cpu"],
    "trl-fsdp": [TRL + "use_peft: true\nper_device_train_batch_size: 1", FSDP + "fsdp_sharding_strategy: 2"],
    "arguments-batch-1": [ARGUMENTS + "per_device_train_batch_size: 1"],
    "arguments-batch-7": [ARGUMENTS + "per_device_train_batch_size: 7"],
    "arguments-unusable-value": [ARGUMENTS + "per_device_train_batch_size: 1\nlora_r: many"],
    "adapter-dora": [ADAPTER + "use_dora: true\nbase_model_name_or_path: qwen2.5-3b"],
    "adapter-ia3": ["peft_type: IA3\nbase_model_name_or_path: qwen2.5-3b"],
}
BUG_REPORTS = {report["id"]: report for report in REPORTS}
NAMES = [*CONFIGS, *BUG_REPORTS]


def output_of(name, folder):
    """The report's text, and then its JSON with one key on each line."""
    report = _check_configs(CONFIGS[name], folder) if name in CONFIGS else _check_bug(BUG_REPORTS[name], folder)
    content = report.to_dict()
    del content["preflight"]
    content["job_origins"] = {
        setting: " ".join(origin.values()).strip()
        for setting, origin in content["job_origins"].items()
        if list(origin.values()) != ["assumed", "", ""]
    }
    lines = [f"{key}: {json.dumps(value, separators=(',', ':'))}" for key, value in content.items()]
    return "\n".join([str(report), "", *lines, ""])


def _check_configs(texts, folder):
    paths = [folder / name for name in ("job.yaml", "launch.yaml")[: len(texts)]]
    for path, text in zip(paths, texts):
        path.write_text(text, encoding="utf-8")
    return preflight.check(config=paths, machine=write_json(folder / "machine.json", FOUR_CARDS))


def _check_bug(report, folder):
    configs = [
        write_json(folder / f"{key}.json", report[key]) for key in ("train_args", "deepspeed") if report.get(key)
    ]
    trainer = {"trainer": "trl"} if "trl" in report["machine"]["packages"] else {}
    machine = write_json(folder / "machine.json", report["machine"])
    return preflight.check(machine=machine, config=configs, **report["job"], **trainer)
