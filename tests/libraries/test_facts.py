import pytest

from preflight.libraries import facts
from preflight.libraries.scan import plain_specifier
from preflight.matrix.ranges import parse_range
from tools.extract_facts.__main__ import OLDEST, declared
from tools.extract_facts.write import facts_text


def test_a_release_gives_what_it_declares():
    assert facts.requirements("transformers", (4, 40, 2))["tokenizers"] == ">=0.19,<0.20"
    assert facts.requires_python("torch", (2, 4, 0)) == ">=3.8.0"
    assert facts.requirements("xformers", "0.0.27")["torch"] != facts.requirements("xformers", "0.0.27.post2")["torch"]
    assert facts.requirements("transformers", (99, 0, 0)) == {}


@pytest.mark.parametrize("package", OLDEST)
def test_releases_rise_and_their_specifiers_can_be_read(package):
    assert list(facts.releases(package)) == sorted(set(facts.releases(package))) != []
    for line in facts.names_in_any(package, "requires"):
        (specifier,) = facts.by_name([line]).values()
        assert not specifier or parse_range(specifier)


@pytest.mark.parametrize(
    ("version", "expected"),
    [("4.46.0", "4.46.1"), ("4.45.0.dev0", "4.45.0"), ("4.40", "4.40.0"), ("3.5.1", None), ("99.0", None), ("", None)],
)
def test_which_release_stands_in(version, expected):
    assert facts.equivalent_version("transformers", version) == expected


def test_the_nearest_requirement_looks_ahead_before_it_looks_back():
    suitable = ("4.40.0", "4.40.1", "4.44.0")
    assert facts.nearest_requirement("transformers", suitable, (4, 30, 0)) == "transformers>=4.40.0,<=4.40.1"
    assert facts.nearest_requirement("transformers", suitable, (4, 42, 0)) == "transformers>=4.44.0,<=4.44.0"
    assert facts.nearest_requirement("transformers", suitable, (5, 0, 0)) == "transformers>=4.44.0,<=4.44.0"
    assert facts.nearest_requirement("transformers", (), (5, 0, 0)) is None


@pytest.mark.parametrize(
    ("declared", "plain"),
    [("~=1.2", ">=1.2,==1.*"), ("<2.0.dev0, >=1.4.*", ">=1.4,<2.0"), ("!=1.0.post1", ""), ("==2.0.1+cu118", "==2.0.1")],
)
def test_plain_specifiers(declared, plain):
    assert plain_specifier(declared) == plain


def test_only_what_a_plain_install_on_linux_needs_is_kept():
    lines = ("Huggingface_Hub (>=0.2)", "torch; extra == 'dev'", "triton==3; sys_platform == 'linux'", "rich")
    metadata = "Requires-Python: >=3.9\n" + "".join(f"Requires-Dist: {line}\n" for line in lines)
    assert declared(metadata) == {"python>=3.9", "huggingface-hub>=0.2", "triton==3"}


def test_names_are_written_once_with_the_spans_that_have_them():
    by_version = {"1.0": {"keys": {"a", "b"}}, "1.1": {"keys": {"a"}}, "2.0": {"keys": {"a", "b"}}}
    assert facts_text({"lib": by_version}).endswith("[lib keys]\n1.0- a\n1.0-1.0,2.0- b\n")


@pytest.mark.parametrize("module", ["transformers.tokenization_utils", "transformers.tokenization_utils_fast"])
def test_a_module_that_became_an_alias_is_in_every_release(module):
    assert all(facts.names_in("transformers", module, version) for version in facts.versions("transformers"))
