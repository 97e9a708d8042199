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
_OR_OWN_TOKENIZER = "or use the tokenizer that belongs to these weights."


def resizes_embedding(job: Job) -> bool:
    return bool(job.resizes_embedding) or job.arguments.adds_tokens


def _tokenizer(facts: Facts) -> Tokenizer:
    """Return the model's tokenizer, or an unknown one if the job takes another."""
    if any(name != facts.job.model for name in facts.job.arguments.tokenizers):
        return Tokenizer()
    return (facts.model and facts.model.tokenizer) or Tokenizer()


TOKENIZER_EXCEEDS_EMBEDDING = Problem(
    "tokenizer-exceeds-embedding",
    cause="The tokenizer has more ids than the embedding has rows, and nothing is known to resize it.",
    fix=f"Call model.resize_token_embeddings(len(tokenizer)), {_OR_OWN_TOKENIZER}",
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
    pads = job.batch_size > 1 and not (job.sets_pad_token or job.arguments.names_pad_token)
    ends = job.trains and not job.arguments.names_end_token
    message = f"The tokenizer has {tokenizer.size:,} ids, and the embedding only {rows:,} rows"
    fix = job.trainer_spec.resize_fix and f"{job.trainer_spec.resize_fix}, {_OR_OWN_TOKENIZER}"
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
    if _tokenizer(facts).has_pad_token or job.sets_pad_token or job.trainer_spec.sets_pad_token:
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
    without = facts.job.trainer_spec.no_chat_template
    if without and not _tokenizer(facts).has_chat_template:
        message = f"The tokenizer has no chat template, and the job names none; {without.outcome}."
        yield NO_CHAT_TEMPLATE.finding(without.severity, message, without.fix)


def _needs_template(facts: Facts) -> bool:
    has_chats = facts.data is not None and facts.data.layout in ("messages", "sharegpt")
    return facts.job.arguments.uses_own_template in ("always", *["for chats"] * has_chats)
