"""Slips that the trainers' parsers let through, each beside its right form."""

import pytest
import yaml

from tests.trainers.started import MESSAGES, MODEL, QUESTION, assert_refused, check_in, lines

_SHARED = {"output_dir": "out", "max_steps": 2}
JOBS = {
    "llamafactory": (
        "llamafactory-cli train job.yaml",
        {"model_name_or_path": MODEL, "do_train": True, "dataset": "mine", "template": "qwen", **_SHARED},
    ),
    "ms-swift": ("swift sft job.yaml", {"model": MODEL, "dataset": "data/rows.jsonl", **_SHARED}),
    "trl": ("trl sft --config job.yaml", {"model_name_or_path": MODEL, "dataset_name": "owner/name", **_SHARED}),
    "axolotl": (
        "axolotl train job.yaml",
        {
            "base_model": MODEL,
            "datasets": [{"path": "data/rows.jsonl", "type": "alpaca"}],
            "sequence_len": 128,
            "micro_batch_size": 1,
            "gradient_accumulation_steps": 1,
            "learning_rate": 0.001,
            "adapter": "lora",
            "lora_r": 8,
            "lora_alpha": 16,
            "lora_target_modules": ["q_proj"],
        },
    ),
}
LF, SWIFT, TRL, AXOLOTL = "llamafactory-0.9.5", "ms-swift-4.6.0", "trl-0.24.0", "axolotl-0.19.0"
EVALUATES = "val_size: 0.5\neval_strategy: steps\nmetric_for_best_model: accuracy"
CHATS = "datasets: [{path: owner/name, type: chat_template}]\nchat_template: jinja\nchat_template_jinja: "


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(stack, text="", command="{}", files=()):
        package, _, release = stack.rpartition("-")
        usual, base = JOBS[package]
        kept = {key: value for key, value in base.items() if key not in (yaml.safe_load(text) or {})}
        files = {
            "job.yaml": yaml.safe_dump(kept) + text,
            "data/rows.jsonl": lines(MESSAGES if package == "ms-swift" else QUESTION),
            "data/dataset_info.json": '{"mine": {"file_name": "rows.jsonl"}}',
            **dict(files),
        }
        return check_in(tmp_path, {}, "", files, command=command.replace("{}", usual), packages={package: release})

    return check


@pytest.mark.parametrize(
    ("stack", "text", "words"),
    [
        *((stack, "save_strategy: no", "with the quotes") for stack in (LF, SWIFT, TRL, AXOLOTL)),
        *((stack, "save_strategy: 'no'", "") for stack in (LF, SWIFT, TRL, AXOLOTL)),
        (SWIFT, "eval_strategy: no", ""),
        (LF, "seed: 1\nseed: 2", "error: job.yaml has seed more than once"),
        *((stack, "seed: 1\nseed: 2", "") for stack in (SWIFT, AXOLOTL)),
        *((stack, "lr_scheduler_type: cosine_with_min_lr", "min_lr_rate") for stack in (LF, SWIFT)),
        (LF, "lr_scheduler_type: cosine_with_min_lr\nlr_scheduler_kwargs: {min_lr: 0.0}", ""),
        (LF, "lr_scheduler_type: warmup_stable_decay", ""),
        (AXOLOTL, "lr_scheduler: cosine_with_min_lr", "min_lr_rate"),
        (LF, "eval_on_start: true", "val_size: 0.1"),
        (LF, "eval_on_start: true\nval_size: 0.5", ""),
        (LF, EVALUATES, "doesn't compute"),
        (LF, EVALUATES + "\ncompute_accuracy: true", ""),
        (SWIFT, "template: telechat", "warning: template in job.yaml is telechat"),
        (SWIFT, "template: qwen2_5", ""),
        (AXOLOTL, "model_type: QwenForCausalLM", "error: model_type"),
        (AXOLOTL, "model_type: QwenForCausalLM\ntrust_remote_code: true", ""),
        (AXOLOTL, "model_type: Qwen2ForCausalLM\ntokenizer_type: PreTrainedTokenizerFast", ""),
        (AXOLOTL, "tokenizer_type: QwenTokenizer", "warning: tokenizer_type"),
        (AXOLOTL, "lora_target_modules: q_proj,v_proj", '["q_proj", "v_proj"]'),
        (AXOLOTL, "lora_target_modules: .*q_proj", ""),
        (AXOLOTL, "special_tokens: {eos_token: </s>}", "warning: special_tokens has </s>"),
        (AXOLOTL, "special_tokens: {eos_token: <|im_end|>, pad_token: </s>}", ""),
        (AXOLOTL, CHATS + "'{% for m in messages %}{{ m }}'", "endfor"),
        (AXOLOTL, CHATS + "'{%- for m in messages %}{# {% if #}{{ m }}{%- endfor %}'", ""),
    ],
)
def test_a_slip_in_a_config_is_found(check, stack, text, words):
    assert_refused(check(stack, text), words)


@pytest.mark.parametrize(
    ("stack", "command", "words"),
    [
        (SWIFT, "swift train job.yaml", "error: ms-swift has no command `swift train`. Did you mean `swift sft`?"),
        (SWIFT, "swift dpo job.yaml", "`swift rlhf`"),
        (AXOLOTL, "axolotl trian job.yaml", "`axolotl train`"),
        ("axolotl-9.0.0", "axolotl finetune job.yaml", "warning: Axolotl has no command"),
        (LF, "{} save_strategy=no", "is read as false"),
        (LF, "{} lr_scheduler_type=cosine_with_min_lr lr_scheduler_kwargs.min_lr=0.0", ""),
        (TRL, "{} --gradient_checkpointing_kwargs use_reentrant=False", "must be JSON"),
        (TRL, """{} --lr_scheduler_kwargs '{"min_lr": 0}'""", "Give it in a config"),
        (AXOLOTL, "{} --launcher deepspeed", "takes one of"),
        (AXOLOTL, "{} --launcher torchrun", ""),
        (AXOLOTL, "{} --model-type AutoModelForCausalLM", "--type-of-model"),
        (AXOLOTL, "{} --train-on-inputs", ""),
        ("axolotl-0.12.2", "{} --train-on-inputs", "Write --train-on-inputs true"),
        ("axolotl-0.12.2", "{} --train-on-inputs true", ""),
    ],
)
def test_a_slip_in_a_command_is_found(check, stack, command, words):
    assert_refused(check(stack, command=command), words)


def test_a_command_that_does_not_train_is_not_called_wrong(check):
    with pytest.raises(ValueError, match="can't read a command"):
        check(SWIFT, command="swift export job.yaml")


def test_pretraining_learns_from_rows_without_answers(check):
    files = {"data/rows.jsonl": lines({"messages": MESSAGES["messages"][:1]})}
    assert_refused(check(SWIFT, files=files), "has no answers")
    assert_refused(check(SWIFT, command="swift pt job.yaml", files=files), "")
