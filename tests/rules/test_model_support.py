import pytest

from tests.rules.builders import LLAMA, found, machine, severities, skipped

FX = frozenset({"transformers.utils.import_utils:is_torch_fx_available", "transformers:PreTrainedModel"})
CUSTOM = LLAMA._replace(model_type="own", custom_code=True)


def on(version):
    return machine({"transformers": version})


def test_a_model_type_needs_the_release_that_added_it():
    qwen3 = LLAMA._replace(model_type="qwen3")
    assert found(on("4.50.3"), qwen3)["model-type-unknown"].wants == ("transformers>=4.51.0",)
    assert "model-type-unknown" not in found(on("4.51.0"), qwen3)
    assert "model-type-unknown" not in found(on("4.50.3"), qwen3._replace(custom_code=True))
    assert "model-type-unknown" in skipped(on("99.0"), qwen3)


def test_a_model_whose_config_was_never_seen_may_bring_the_code_that_the_job_trusts():
    listed = LLAMA._replace(model_type="qwen3", figures_from="table")
    assert found(on("4.50.3"), listed)["model-type-unknown"].severity == "error"
    assert found(on("4.50.3"), listed, trust_remote_code=True)["model-type-unknown"].fails_if


def test_attention_needs_the_release_that_added_it():
    neox = LLAMA._replace(model_type="gpt_neox")
    finding = found(on("4.41.2"), neox, attn="sdpa")["attention-unsupported"]
    assert (finding.severity, finding.wants) == ("error", ("transformers>=4.42.0",))
    assert "attention-unsupported" not in found(on("4.42.3"), neox, attn="sdpa")
    assert "attention-unsupported" not in found(on("4.41.2"), neox, attn="flash_attention_2")
    assert "attention-unsupported" in skipped(on("4.41.2"), CUSTOM, attn="sdpa")


@pytest.mark.parametrize(
    ("model", "version", "severity"),
    [
        (CUSTOM._replace(imports=FX), "5.3.0", "error"),
        (CUSTOM._replace(imports=FX), "4.57.6", None),
        (CUSTOM._replace(imports=FX), "99.0", None),
        (CUSTOM._replace(revision_imports=FX), "5.3.0", "warning"),
        (CUSTOM._replace(imports=FX, model_type="phi3", code_may_not_run=True), "5.3.0", "warning"),
        (CUSTOM._replace(imports=frozenset({"transformers.cache_utils:Cache"})), "4.31.0", "error"),
        (CUSTOM._replace(imports=frozenset({"transformers:AdamW"})), "4.57.6", "error"),
        (CUSTOM._replace(imports=frozenset({"transformers:LlamaConfig", "transformers.rare:name"})), "4.57.6", None),
    ],
)
def test_custom_code_imports(model, version, severity):
    assert severities(on(version), model).get("custom-code-import") == severity
