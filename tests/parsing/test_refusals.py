"""Whole checks of trainers' commands on described machines. The real trainers were run on mistakes of these kinds."""

import pytest

import preflight
from preflight.trainers.parsing.nearest import is_mistyped_key, is_mistyped_name
from tests.rules.checking import HEALTHY
from tests.setups import each_key_once, write_json

FACTORY = {"llamafactory": "0.9.5", "transformers": "5.6.0", "trl": "0.24.0"}
SWIFT = {"ms-swift": "4.6.0", "transformers": "5.17.0"}
TRL = {"trl": "1.20.0", "transformers": "5.17.0"}
AXOLOTL = {"axolotl": "0.19.0", "transformers": "5.16.1", "trl": "1.9.0"}

FACTORY_JOB = "model_name_or_path: qwen2.5-0.5b\nstage: sft\ndo_train: true\ntemplate: qwen\n"
TRL_JOB = "model_name_or_path: qwen2.5-0.5b\ndataset_name: owner/rows\n"
AXOLOTL_JOB = """
base_model: qwen2.5-0.5b
learning_rate: 1e-4
micro_batch_size: 1
gradient_accumulation_steps: 1
datasets: [{path: owner/rows, type: alpaca}]
"""
BY_FILE = {
    "factory": (FACTORY, "llamafactory-cli train job.yaml", FACTORY_JOB),
    "trl": (TRL, "trl sft --config job.yaml", TRL_JOB),
    "axolotl": (AXOLOTL, "axolotl train job.yaml", AXOLOTL_JOB),
    "trl script": (TRL, "python -m trl.scripts.sft --config job.yaml", TRL_JOB + "notes: mine"),
    "axolotl module": (AXOLOTL, "accelerate launch -m axolotl.cli.train job.yaml", AXOLOTL_JOB),
    "swift": (SWIFT, "swift sft --model qwen2.5-0.5b --dataset owner/rows", ""),
    "swift config": (SWIFT, "swift sft job.yaml", "model: qwen2.5-0.5b\ndataset: owner/rows\ntuner_type: lora\n"),
    "factory flags": (FACTORY, "llamafactory-cli train --model_name_or_path qwen2.5-0.5b --do_train", ""),
}
KEY, VALUE, IGNORED = "trainer-key-unknown", "trainer-value-refused", "trainer-setting-ignored"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(trainer, lines="", words="", packages=(), before="", **options):
        """The report. Judged again from its JSON, it must have the same reasons."""
        stack, command, job = BY_FILE[trainer]
        (tmp_path / "job.yaml").write_text(each_key_once(f"{job}{lines}\n"))
        machine = {**HEALTHY, "packages": {**HEALTHY["packages"], **stack, **dict(packages)}}
        how = options if "config" in options else {"command": f"{before} {command} {words}", **options}
        report = preflight.check(machine=write_json(tmp_path / "machine.json", machine), **how)
        again = preflight.check(machine=write_json(tmp_path / "report.json", report.to_dict()))
        assert [reason.id for reason in again.reasons] == [reason.id for reason in report.reasons]
        return report

    return check


def found(report):
    return [finding for finding in report.findings if finding.id in (KEY, VALUE, IGNORED, "argument-removed")]


def severities(report):
    return [(finding.id, finding.severity) for finding in found(report)]


@pytest.mark.parametrize(
    ("trainer", "lines", "words", "finding_id", "said", "fix"),
    [
        ("factory", "lora_rnak: 8", "", KEY, "lora_rnak in job.yaml", "Rename lora_rnak to lora_rank."),
        ("factory", "sequence_len: 8", "", KEY, "its name in Axolotl", "Rename sequence_len to cutoff_len."),
        ("factory", "warp_drive:", "", KEY, "warp_drive", "Delete warp_drive."),
        ("factory", "n_shot: 5", "", KEY, "belongs to `llamafactory-cli eval`", "Delete it"),
        ("factory", "visual_inputs: true", "", KEY, "last release that took it is llamafactory 0.", "Delete"),
        ("factory", "", "cutoff_length=8", KEY, "in the command", "Rename cutoff_length to cutoff_len."),
        ("factory", "", "--lora_rank 8", KEY, "only key=value", "Write lora_rank=VALUE."),
        ("factory", "template: Qwen", "", VALUE, "'Qwen'", "`template: qwen`"),
        ("factory", "finetuning_type: qlora", "", VALUE, "freeze, full", "`quantization_bit: 4`"),
        ("factory", "flash_attn: flash_attention_2", "", VALUE, "fa3", "`flash_attn: fa2`"),
        ("factory", 'cutoff_len: "256"', "", VALUE, "the text '256'", "a whole number"),
        ("factory", "per_device_train_batch_size: 0", "", VALUE, "not 0", "1 or more"),
        ("factory flags", "", "--stage stf", VALUE, "'stf'", "`--stage sft`"),
        ("factory flags", "", "--lora_rank", VALUE, "has none", "one value"),
        ("factory flags", "", "--template qwen default", VALUE, "has 2", "quotes"),
        ("factory flags", "", "--no_use_fast_tokenizer true", VALUE, "no value", "no value"),
        ("factory flags", "", "--template qwen lora_rank=8", KEY, "only flags", "--lora_rank VALUE"),
        ("swift", "", "--sft_type lora", KEY, "ms-swift 2.6.1", "Rename --sft_type to --tuner_type."),
        ("swift", "", "--rlhf-type dpo", KEY, "belongs to `swift rlhf`", "`swift rlhf`"),
        ("swift", "", "--lora_ 8", KEY, "It is the start of", "Write it out"),
        ("swift", "", "--per_device_train_batch_size two", VALUE, "the text 'two'", "a whole number"),
        ("swift", "", "--template qwen2.5", VALUE, "'qwen2.5'", "`--template qwen2_5`"),
        ("swift", "", "--tuner_type qlora", VALUE, "'qlora'", "--quant_bits 4"),
        ("swift config", "lora_rank:", "", VALUE, "is empty", "a whole number"),
        ("swift config", "cutoff_len: 8", "", KEY, "in job.yaml", "Rename cutoff_len to max_length."),
        ("swift", "", "--bf16 on", VALUE, "'on'", "true or false"),
        ("swift", "", "--seed=1 extra", KEY, "a word after --seed", "Delete it"),
        ("trl", "", "--dtype bf16", VALUE, "float32", "`--dtype bfloat16`"),
        ("trl", "", "--log_level quiet", VALUE, "passive", "log_level"),
        ("trl", "lora_rank: 8", "", KEY, "lora_rank in job.yaml", "Rename lora_rank to lora_r."),
        ("trl", "", "--num_generations 4", KEY, "`trl grpo`", "Delete it"),
        ("trl", "", "--no_packing", KEY, "--no_packing", "set packing to false"),
        ("trl", "max_steps: many", "", VALUE, "the text 'many'", "a whole number"),
        ("axolotl", "chat_template: chatmll", "", VALUE, "'chatmll'", "`chat_template: chatml`"),
        ("axolotl", "warmup_steps: 0.1", "", VALUE, "is 0.1", "a whole number"),
        ("axolotl", "wandb_name: 12", "", VALUE, "takes text", "quotes"),
        ("axolotl", "optimizer: adamw_troch", "", VALUE, "'adamw_troch'", "`optimizer: adamw_torch`"),
        ("axolotl", "trl: {vllm_mode: colocated}", "", VALUE, "trl.vllm_mode", "colocate"),
        ("axolotl", "", "--sequence_len 8", KEY, "--sequence_len", "Rename --sequence_len to --sequence-len."),
    ],
)
def test_one_mistake_is_one_error_with_its_fix(check, trainer, lines, words, finding_id, said, fix):
    report = check(trainer, lines, words)
    assert severities(report) == [(finding_id, "error")]
    assert said in found(report)[0].message and fix in found(report)[0].fix
    assert "config-value" not in [gap.id for gap in report.gaps]


@pytest.mark.parametrize(
    ("trainer", "lines", "words"),
    [
        ("factory", "learning_rate: 1e-4\nlora_alpha: 2.5\nlora_target: [q_proj]", "cutoff_len=64"),
        ("factory flags", "", "--lora-rank 8 --cutoff 64 --no_use_fast_tokenizer --bf16 Y --template=qwen"),
        ("swift", "", "--learning_r 1e-4 --lora-rank 8 --target_modules q_proj v_proj --seed $NOBODY_SET"),
        ("trl", "env: {A: b}\nnum_processes: 1", "--mixed_precision bf16 --max_length None"),
        ("axolotl", 'sequence_len: "64"\nbf16: auto\nchat_template: tokenizer_default_fallback_chatml', ""),
        ("swift", "", "--template mine --external_plugins job.yaml"),
        ("swift", "", "--warp_drive 9 --ignore_args_error"),
        ("swift config", "ENV: {A: b}\ntarget_modules: [q_proj, v_proj]\nlora-rank: 4", "--seed 1"),
        ("trl script", "", "--dataset_name owner/rows"),
        ("axolotl module", "", "--sequence_len 8"),
        ("axolotl", "model_type: AutoModelForCausalLM\nwandb_name:", "--sequence-len 8 --num_processes 1"),
    ],
)
def test_unusual_forms_that_the_parser_takes(check, trainer, lines, words):
    assert found(check(trainer, lines, words)) == []


@pytest.mark.parametrize(
    ("trainer", "lines", "words", "old", "new"),
    [
        ("factory", "learning_rate: 1e-4", "", {"llamafactory": "0.9.3"}, {"llamafactory": "0.9.4"}),
        ("factory", "", "cutoff_len=64", {"llamafactory": "0.9.2"}, {"llamafactory": "0.9.3"}),
        ("factory", "template: qwen3", "", {"llamafactory": "0.9.2"}, {"llamafactory": "0.9.3"}),
        ("factory flags", "", "--lora-rank 8", {"transformers": "4.45.2"}, {"transformers": "4.46.1"}),
        ("swift config", "", "", {"ms-swift": "4.0.4"}, {"ms-swift": "4.1.0"}),
        ("trl", "", "--max_length None", {"trl": "1.5.0"}, {"trl": "1.6.0"}),
        ("trl", "", "--num_processes 1", {"trl": "0.17.0"}, {"trl": "0.18.0"}),
        ("trl", "num_generations: 2", "", {"trl": "1.0.0"}, {"trl": "0.24.0"}),
    ],
)
def test_releases_differ(check, trainer, lines, words, old, new):
    assert [finding.severity for finding in found(check(trainer, lines, words, old))] == ["error"]
    assert found(check(trainer, lines, words, new)) == []


@pytest.mark.parametrize(
    ("trainer", "lines", "before"),
    [
        ("axolotl", "wandb_projct: a", ""),
        ("axolotl", "cutoff_len: 8", ""),
        ("factory", "lora_r: 8", "ALLOW_EXTRA_ARGS=1"),
    ],
)
def test_a_near_miss_that_is_ignored_is_a_warning_and_a_gap(check, trainer, lines, before):
    report = check(trainer, lines, before=before)
    assert severities(report) == [(IGNORED, "warning")] and "would run without it" in found(report)[0].message
    assert IGNORED in [gap.id for gap in report.gaps if gap.can_fail]


def test_a_plugin_of_the_users_may_have_any_key(check):
    assert found(check("axolotl", "plugins: [mine.Plugin]\nsequence_lens: 8")) == []


def test_an_ignored_typo_of_a_needed_key_is_an_error(check, monkeypatch):
    monkeypatch.setitem(BY_FILE, "axolotl", (*BY_FILE["axolotl"][:2], AXOLOTL_JOB.replace("learning_", "learnig_")))
    (finding,) = [finding for finding in check("axolotl").findings if "learning_rate" in finding.fix]
    assert finding[:2] == ("trainer-setting-missing", "error") and "Rename learnig_rate" in finding.fix


def test_a_refused_typo_of_a_needed_key_is_one_error(check, monkeypatch):
    monkeypatch.setitem(BY_FILE, "swift", (SWIFT, "swift sft --model qwen2.5-0.5b --datset owner/rows", ""))
    assert [finding.id for finding in check("swift").findings if finding.id.startswith("trainer-")] == [KEY]


def test_a_value_that_nothing_checks_is_an_error_only_where_it_is_used(check):
    assert severities(check("factory", "galore_rank: high")) == [(VALUE, "warning")]
    assert severities(check("factory", "lora_rank: high")) == [(VALUE, "error")]


@pytest.mark.parametrize("version", ["0.9.6.dev0", "0.9.5+mine", "2.0.0"])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("lora_rnak: 8", [(KEY, "error")]),
        ("template: Qwen", [(VALUE, "error")]),
        ("use_warp_drive: true", []),
        ("lora_ranks: 8", []),
        ("visual_inputs: true", [(KEY, "warning")]),
        ("template: qwen9", [(VALUE, "warning")]),
    ],
)
def test_a_version_outside_the_facts_is_refused_only_for_a_slip(check, version, lines, expected):
    report = check("factory", lines, packages={"llamafactory": version})
    assert severities(report) == expected and report.verdict != "go"


def test_a_dev_version_takes_what_either_neighbour_takes(check):
    for words in ("--tuner_type lora", "--sequence_parallel_size 1 --custom_dataset_info a --train_type lora"):
        assert found(check("swift", words=words, packages={"ms-swift": "4.0.0.dev0"})) == []


def test_a_version_before_the_facts_is_not_judged(check):
    assert found(check("factory", "lora_rnak: 8", packages={"llamafactory": "0.7.1"})) == []


def test_a_config_without_its_command_is_refused_only_for_a_slip(check):
    assert severities(check("factory", "lora_rnak: 8", config="job.yaml")) == [(KEY, "error")]
    assert found(check("factory", "n_shot: 5\nwarp_drive: 1", config="job.yaml")) == []
    assert found(check("trl", "lora_alhpa: 8", config="job.yaml")) == []  # any script may read it


def test_a_refused_key_leaves_the_gap_and_a_real_one_stays_in_it(check):
    def unknown(report):
        return " ".join(gap.reason for gap in report.gaps if gap.id == "unknown-key")

    job = ("factory", "lora_rnak: 8\nuse_warp_drive: true", "", {"llamafactory": "0.9.6.dev0"})
    assert unknown(check(*job)) == "preflight doesn't know use_warp_drive in job.yaml"
    assert "lora_rnak" in unknown(check(*job, ignore=[KEY]))


def test_a_removed_argument_is_reported_once_and_only_where_it_stops_the_job(check):
    assert severities(check("factory", "save_safetensors: true")) == [("argument-removed", "error")]
    assert found(check("factory", "save_safetensors: true", before="ALLOW_EXTRA_ARGS=1")) == []


def test_no_secret_is_quoted(check):
    report = check("swift", words="--hub_tokn hunter2hunter2 --seed=1 hunter3hunter3")
    saved = {**report.to_dict(), "request": report["request"]["invocation"], "configs": None}
    assert len(found(report)) == 2 and "hunter" not in str(saved)


def test_names_that_releases_have_added_are_no_slips():
    assert not is_mistyped_name("gemma3n", ["gemma3"]) and not is_mistyped_name("deepseek_v32", ["deepseek_v3_2"])
    assert not is_mistyped_key("eval_dataset", ["eval_datasets"]) and not is_mistyped_key("top_q", ["top_p"])
