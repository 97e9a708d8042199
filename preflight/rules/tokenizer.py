"""Whether the tokenizer suits the model's embedding, and has what the job needs."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Severity, Skip
from preflight.job.record import Job
from preflight.model.record import Tokenizer
from preflight.rules.facts import Facts
from preflight.rules.first_batch import collation_of
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

_RESIZE_SOURCES = ("transformers 5.17.0, tokenization_utils_base.py",)
_PAD_SOURCES = ("https://github.com/lm-sys/FastChat/issues/3266", "https://github.com/lm-sys/FastChat/issues/466")
_TEMPLATE_SOURCES = ("https://github.com/hiyouga/LlamaFactory/issues/5904",)
_OTHER_TOKENIZER_KEYS = ("tokenizer_name", "tokenizer_name_or_path", "tokenizer_path", "tokenizer_config")
_OWN_TEMPLATE = "tokenizer_default"  # axolotl's default choice


def resizes_embedding(job: Job) -> bool:
    """Return whether the job resizes the embedding.

    axolotl always does. LLaMA-Factory does when told to or adding tokens, and TRL when it copies a template.
    """
    if job.resizes_embedding or job.trainer == "axolotl" or str(job.train_args.get("resize_vocab")).lower() == "true":
        return True
    template = str(job.train_args.get("chat_template_path") or "")
    copies_template = bool(template) and not template.endswith((".jinja", ".j2"))
    return copies_template or any(job.train_args.get(key) for key in ("add_tokens", "add_special_tokens"))


def _tokenizer(facts: Facts) -> Tokenizer:
    """Return the model's tokenizer, or an unknown one if the job takes another."""
    if any(facts.job.train_args.get(key) not in (None, "", facts.job.model) for key in _OTHER_TOKENIZER_KEYS):
        return Tokenizer()
    return (facts.model and facts.model.tokenizer) or Tokenizer()


TOKENIZER_EXCEEDS_EMBEDDING = Problem(
    "tokenizer-exceeds-embedding",
    cause="The tokenizer has more ids than the embedding has rows, and nothing is known to resize it.",
    fix="Call model.resize_token_embeddings(len(tokenizer)), or use the tokenizer that belongs to these weights.",
    sources=_RESIZE_SOURCES,
)


@rule(
    TOKENIZER_EXCEEDS_EMBEDDING,
    title="Every id of the tokenizer has a row in the embedding",
    applies=lambda facts: bool(facts.model and facts.model.tokenizer and facts.model.found_in != "hub"),
    stops="training",
)
def tokenizer_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error where such an id is certain to reach the model, which ends in a device-side assert.

    That holds for the end token in training, and for the pad token in batches of several sequences. Otherwise it
    depends on the text, and is a warning. An embedding with spare rows is normal.
    """
    tokenizer, job = _tokenizer(facts), facts.job
    rows = facts.model and facts.model.embedding_rows
    if not (rows and tokenizer.text_size):
        yield TOKENIZER_EXCEEDS_EMBEDDING.skip("the size of the tokenizer or of the embedding is unknown")
        return
    if tokenizer.text_size <= rows or resizes_embedding(job):
        return
    pads = job.batch_size > 1 and not (job.sets_pad_token or job.train_args.get("pad_token"))
    ends = job.trains and not job.train_args.get("eos_token")
    message = f"The tokenizer has {tokenizer.size:,} ids, and the embedding only {rows:,} rows"
    fix = TOKENIZER_EXCEEDS_EMBEDDING.fix
    if job.trainer == "llamafactory":
        fix = "Set resize_vocab: true, or use the tokenizer that belongs to these weights."
    for role, number, is_fed in (("end", tokenizer.end_id, ends), ("pad", tokenizer.pad_id, pads)):
        if is_fed and number is not None and number >= rows:
            message += f". Its {role} token is id {number:,}, so the job would stop with a device-side assert."
            yield TOKENIZER_EXCEEDS_EMBEDDING.finding("error", message, fix)
            return
    message += ". A batch with one of the other ids would stop the job with a device-side assert."
    yield TOKENIZER_EXCEEDS_EMBEDDING.finding("warning", message, fix)


NO_PAD_TOKEN = Problem(
    "no-pad-token",
    cause="The tokenizer, or the model's config, has no pad token.",
    fix="Add tokenizer.pad_token = tokenizer.eos_token.",
    log_advice="For the config, set model.config.pad_token_id = tokenizer.pad_token_id.",
    sources=_PAD_SOURCES,
)


@rule(
    NO_PAD_TOKEN,
    title="Batches can be padded",
    applies=lambda f: f.job.trains and (_tokenizer(f).has_pad_token is not None or collation_of(f).lacks_pad_token),
    stops="training",
)
def pad_token(facts: Facts) -> Iterator[Finding]:
    """This is an error where the hook sees a collator that pads with such a tokenizer.

    Otherwise it is a warning, since a script may never pad, and only a note where no script was read and batches hold
    one sequence. TRL, LLaMA-Factory and axolotl take the end token by themselves.
    """
    job, collation = facts.job, collation_of(facts)
    if collation.lacks_pad_token:
        message = f"The tokenizer has no pad token, and {collation.collator} needs one for every batch."
        yield NO_PAD_TOKEN.finding("error", message)
        return
    if _tokenizer(facts).has_pad_token or job.sets_pad_token or job.trainer != "transformers":
        return
    severity: Severity = "warning" if job.sets_pad_token is False or job.batch_size > 1 else "info"
    script = "and the script sets none" if job.sets_pad_token is False else "so the script must set one"
    message = f"The tokenizer has no pad token, {script}: padding a batch fails without it."
    yield NO_PAD_TOKEN.finding(severity, message)


NO_CHAT_TEMPLATE = Problem(
    "no-chat-template",
    cause="The tokenizer has no chat template, as is usual for a base model.",
    fix="Set chat_template_path, or tokenizer.chat_template.",
    log_advice="Or use the tokenizer of the model's instruct release.",
    sources=_TEMPLATE_SOURCES,
)


@rule(
    NO_CHAT_TEMPLATE,
    title="The tokenizer has the chat template that the job needs",
    applies=lambda facts: _needs_template(facts) and _tokenizer(facts).has_chat_template is not None,
    stops="training",
)
def chat_template(facts: Facts) -> Iterator[Finding]:
    """This is an error for an axolotl job that formats conversations with the tokenizer's own template.

    TRL stops on conversations too, unless the script sets a template, so that is a warning. LLaMA-Factory without
    `template` goes on with no formatting at all, which is also a warning.
    """
    if _tokenizer(facts).has_chat_template:
        return
    severity: Severity = "warning"
    if facts.job.trainer == "axolotl":
        severity, outcome, fix = "error", "axolotl would stop", "Name one, as in chat_template: chatml."
    elif facts.job.trainer == "llamafactory":
        outcome, fix = "LLaMA-Factory would join the turns with no markers", "Name one, as in template: default."
    else:
        outcome, fix = "TRL needs one for conversations", NO_CHAT_TEMPLATE.fix
    message = f"The tokenizer has no chat template, and the job names none; {outcome}."
    yield NO_CHAT_TEMPLATE.finding(severity, message, fix)


def _needs_template(facts: Facts) -> bool:
    job, given = facts.job, facts.job.train_args
    if job.trainer == "llamafactory":
        return bool(given) and not given.get("template") and given.get("stage") != "pt"
    if job.trainer != "axolotl":
        has_chats = job.trainer == "trl" and facts.data is not None and facts.data.layout in ("messages", "sharegpt")
        masks_by_template = str(given.get("assistant_only_loss")).lower() == "true"
        return (has_chats or masks_by_template) and not given.get("chat_template_path")
    datasets = given.get("datasets")
    if not isinstance(datasets, list) or given.get("chat_template_jinja"):
        return False
    chats = [each for each in datasets if isinstance(each, dict) and each.get("type") == "chat_template"]
    choices = [each.get("chat_template") or given.get("chat_template") or _OWN_TEMPLATE for each in chats]
    return _OWN_TEMPLATE in choices
