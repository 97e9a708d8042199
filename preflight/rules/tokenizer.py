"""Whether the tokenizer suits the model's embedding, and has what the job needs."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Severity, Skip
from preflight.job.record import Job
from preflight.model.record import Tokenizer
from preflight.rules.facts import Facts
from preflight.rules.first_batch import collation_of
from preflight.rules.registry import rule

_RESIZE_SOURCES = ("transformers 5.17.0, tokenization_utils_base.py",)
_PAD_SOURCES = ("https://github.com/lm-sys/FastChat/issues/3266", "https://github.com/lm-sys/FastChat/issues/466")
_TEMPLATE_SOURCES = ("https://github.com/hiyouga/LlamaFactory/issues/5904",)
_OTHER_TOKENIZER_KEYS = ("tokenizer_name", "tokenizer_name_or_path", "tokenizer_path", "tokenizer_config")
_OWN_TEMPLATE = "tokenizer_default"  # axolotl's default choice


def resizes_embedding(job: Job) -> bool:
    """axolotl always does. LLaMA-Factory does when told to or adding tokens, and TRL when it copies a template."""
    if job.resizes_embedding or job.trainer == "axolotl" or str(job.train_args.get("resize_vocab")).lower() == "true":
        return True
    template = str(job.train_args.get("chat_template_path") or "")
    copies_template = bool(template) and not template.endswith((".jinja", ".j2"))
    return copies_template or any(job.train_args.get(key) for key in ("add_tokens", "add_special_tokens"))


def _tokenizer(facts: Facts) -> Tokenizer:
    """Nothing is known of one that the job takes from elsewhere."""
    if any(facts.job.train_args.get(key) not in (None, "", facts.job.model) for key in _OTHER_TOKENIZER_KEYS):
        return Tokenizer()
    return (facts.model and facts.model.tokenizer) or Tokenizer()


@rule(
    "tokenizer-exceeds-embedding",
    title="Every id of the tokenizer has a row in the embedding",
    applies=lambda facts: bool(facts.model and facts.model.tokenizer and facts.model.found_in != "hub"),
    stops="training",
)
def tokenizer_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """The tokenizer has more ids than the embedding has rows, and nothing is known to resize it.

    Such an id ends in a device-side assert. It is an error where the id is certain to be fed: the end token in
    training, or the pad token in batches of several sequences. Otherwise it depends on the text, and is a warning.
    An embedding with spare rows is normal.
    """
    tokenizer, job = _tokenizer(facts), facts.job
    rows = facts.model and facts.model.embedding_rows
    if not (rows and tokenizer.text_size):
        yield Skip("tokenizer-exceeds-embedding", "the size of the tokenizer or of the embedding is unknown")
        return
    if tokenizer.text_size <= rows or resizes_embedding(job):
        return
    pads = job.batch_size > 1 and not (job.sets_pad_token or job.train_args.get("pad_token"))
    ends = job.trains and not job.train_args.get("eos_token")
    message = f"The tokenizer has {tokenizer.size:,} ids, and the embedding only {rows:,} rows"
    fix = "Call model.resize_token_embeddings(len(tokenizer)), or use the tokenizer that belongs to these weights."
    if job.trainer == "llamafactory":
        fix = "Set resize_vocab: true, or use the tokenizer that belongs to these weights."
    for role, number, is_fed in (("end", tokenizer.end_id, ends), ("pad", tokenizer.pad_id, pads)):
        if is_fed and number is not None and number >= rows:
            message += f". Its {role} token is id {number:,}, so the job would stop with a device-side assert."
            yield Finding("tokenizer-exceeds-embedding", "error", message, fix, _RESIZE_SOURCES)
            return
    message += ". A batch with one of the other ids would stop the job with a device-side assert."
    yield Finding("tokenizer-exceeds-embedding", "warning", message, fix, _RESIZE_SOURCES)


@rule(
    "no-pad-token",
    title="Batches can be padded",
    applies=lambda f: f.job.trains and (_tokenizer(f).has_pad_token is not None or collation_of(f).lacks_pad_token),
    stops="training",
)
def pad_token(facts: Facts) -> Iterator[Finding]:
    """The tokenizer has no pad token, and nothing is known to set one, so the first padded batch would fail.

    TRL, LLaMA-Factory and axolotl take the end token by themselves. A script may never pad, so this is a warning; it is
    only a note where no script was read and batches hold one sequence. It is an error where the hook sees a collator
    that pads with such a tokenizer.
    """
    job, collation = facts.job, collation_of(facts)
    fix = "Add tokenizer.pad_token = tokenizer.eos_token."
    if collation.lacks_pad_token:
        message = f"The tokenizer has no pad token, and {collation.collator} needs one for every batch."
        yield Finding("no-pad-token", "error", message, fix, _PAD_SOURCES)
        return
    if _tokenizer(facts).has_pad_token or job.sets_pad_token or job.trainer != "transformers":
        return
    severity: Severity = "warning" if job.sets_pad_token is False or job.batch_size > 1 else "info"
    script = "and the script sets none" if job.sets_pad_token is False else "so the script must set one"
    message = f"The tokenizer has no pad token, {script}: padding a batch fails without it."
    yield Finding("no-pad-token", severity, message, fix, _PAD_SOURCES)


@rule(
    "no-chat-template",
    title="The tokenizer has the chat template that the job needs",
    applies=lambda facts: _needs_template(facts) and _tokenizer(facts).has_chat_template is not None,
    stops="training",
)
def chat_template(facts: Facts) -> Iterator[Finding]:
    """The job formats conversations with the tokenizer's own chat template, and it has none, as with most base models.

    axolotl then stops. So does TRL on conversations, unless the script sets a template, hence a warning.
    LLaMA-Factory without `template` goes on with no formatting at all, which is a warning too.
    """
    if _tokenizer(facts).has_chat_template:
        return
    severity: Severity = "warning"
    if facts.job.trainer == "axolotl":
        severity, outcome, fix = "error", "axolotl would stop", "Name one, as in chat_template: chatml."
    elif facts.job.trainer == "llamafactory":
        outcome, fix = "LLaMA-Factory would join the turns with no markers", "Name one, as in template: default."
    else:
        outcome, fix = "TRL needs one for conversations", "Set chat_template_path, or tokenizer.chat_template."
    message = f"The tokenizer has no chat template, and the job names none; {outcome}."
    yield Finding("no-chat-template", severity, message, fix, _TEMPLATE_SOURCES)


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
