"""The reader of parsers against TRL's real one, and against source that no release has."""

import importlib
import os
import shutil

import pytest

import preflight
from preflight.job.command.options import options_as_written, read_arguments
from preflight.job.invocation import Invocation
from preflight.job.record import Job
from preflight.libraries.parsers import facts
from preflight.libraries.parsers.classes import ClassReader
from preflight.libraries.parsers.source import Source
from preflight.machine.record import Machine
from preflight.machine.snapshot import machine_to_json, read_machine
from preflight.trainers import trainer_named
from preflight.trainers.parsing.installed import with_installed_parser
from preflight.trainers.parsing.keys import unknown_keys
from preflight.trainers.parsing.settings import value_refusals
from preflight.trainers.parsing.subject import subject_of
from preflight.trainers.start import Start
from tests.setups import write_json

PROBES = ([], ["3"], ["0.5"], ["abc"], ["true"], ["None"], ["3", "4"])


def installed(**folders):
    modules = [pytest.importorskip(name) for name in ("trl", "transformers", "accelerate")]
    machine = Machine(
        packages={module.__name__: module.__version__ for module in modules},
        folders={**{module.__name__: os.path.dirname(module.__file__) for module in modules}, **folders},
    )
    return with_installed_parser(machine, trainer_named("trl"))


def subject_for(machine, command, words):
    invocation = Invocation(command, values=read_arguments(words).values, options=options_as_written(words, None))
    return subject_of(Start(Job(trainer="trl", invocation=invocation), machine, None))


def real_parser_takes(parser, words):
    try:
        return not parser.parse_known_args(words)[1]
    except (SystemExit, TypeError, ValueError):
        return False


def real_parser(name):
    return importlib.import_module(f"trl.scripts.{name}").make_parser()


@pytest.mark.parametrize("name", ["sft", "dpo", "grpo", "kto", "reward", "rloo"])
def test_trls_commands_have_the_fields_of_their_real_parsers(name):
    (fields,) = subject_for(installed(), f"trl {name}", ["--seed", "1"]).fields
    assert {*fields, "help"} == {action.dest for action in real_parser(name)._actions}


def test_flags_are_refused_as_trls_real_parser_refuses_them(monkeypatch):
    machine, parser = installed(), real_parser("sft")
    monkeypatch.setattr(parser, "print_usage", lambda file: None)
    flags = [action.option_strings[0] for action in parser._actions if action.dest != "help"]
    taken, caught = [], []
    for words in ([flag, *values] for flag in flags for values in PROBES):
        is_refused = any(value_refusals(subject_for(machine, "trl sft", words)))
        (taken if real_parser_takes(parser, words) else caught).append(words if is_refused else None)
    assert taken and not any(taken)
    assert caught.count(None) < 0.1 * len(caught)


def test_an_installed_release_is_what_its_facts_say():
    for package, code in installed().parsers.items():
        if code.version in facts.versions(package):
            assert (code.like, code.added, code.removed) == (code.version, {}, {})


def test_an_edited_checkout_is_read_again_and_judged_the_same_elsewhere(tmp_path):
    folder = shutil.copytree(installed().folders["trl"], tmp_path / "trl", ignore=shutil.ignore_patterns("*.pyc"))

    def refused(machine):
        return [given.key for given in unknown_keys(subject_for(machine, "trl sft", ["--warp_drive", "1"]))]

    assert refused(installed(trl=str(folder))) == ["warp_drive"]
    config = folder / "trainer" / "sft_config.py"
    config.write_text(
        config.read_text("utf-8").replace("    packing: ", "    warp_drive: int = 0\n    packing: "), "utf-8"
    )
    edited = installed(trl=str(folder))
    saved = machine_to_json(edited)
    assert str(tmp_path) not in str(saved)
    assert refused(edited) == refused(read_machine(write_json(tmp_path / "machine.json", saved))) == []


def test_a_check_reads_the_installed_parser():
    pytest.importorskip("trl")
    report = preflight.check(command="trl sft --model_name_or_path gpt2 --dataset_name a/b --lora_alhpa 8")
    assert "Rename --lora_alhpa to --lora_alpha." in [finding.fix for finding in report.findings]
    assert "trl" in report["machine"]["parsers"]


FILES = {
    "__init__.py": "if TYPE_CHECKING:\n    from .base import *\n",
    "base.py": '''
import transformers
type Newer[T] = list[T]
Mode = Literal["a", "b"]

class Speed(str, Enum):
    SLOW = "slow"

@dataclass
class Base(transformers.TrainingArguments):
    """Not a field:
    gone: int = 1
    """
    mode: Mode | None = None  # a bracket in a comment (
    speed: "Speed" = field(default=Speed.SLOW, metadata={"help": ")"})
    odd: int = not python at all
    inner: int = field(default=0, init=False)
    COUNT: ClassVar[int] = 1

    def __post_init__(self):
        local: int = 1
        assert self.mode in ["a", None]

class Plain:
    note: str = ""
''',
    "cli/main.py": """
from toy import Base as Parent
from ..base import Plain
from .main import Loop

@dataclass
class Train(Plain, Parent):
    name: str
    sizes: Optional[List[int]] = field(default=None, metadata={"choices": [1, 2]})
    fast: bool = True

@dataclass
class Open(made_at_run_time(), Loop):
    seed: int = 0
""",
}


def test_classes_are_followed_across_files_and_past_syntax_that_cannot_be_parsed():
    reader = ClassReader(Source("toy", lambda path: FILES.get(path, "")))
    reader.add_command("toy fit", reader.classes_in("cli/main.py", "Train, Open"))
    assert reader.topics == {
        "commands": {"toy/fit=Train,Open"},
        "lineages": {"Train=Train,Base,transformers.TrainingArguments", "Open=Open,?"},
        "fields:Train": {"name:str;required", "sizes:[int]|none;choices=1,2", "fast:bool;default=True"},
        "fields:Base": {"mode:'a|'b|none;asserted=a,None", "speed:@Speed", "odd:any", "inner:int;hidden"},
        "fields:Open": {"seed:int"},
        "names:Speed": {"slow"},
    }


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("4.4.1", ("4.4.1",)),
        ("4.5.0.dev0", ("4.4.0", "4.4.2", "4.5.0")),
        ("4.4.2.dev0", ("4.4.1", "4.4.2")),
        ("2.0", ()),
    ],
)
def test_a_versions_neighbours(version, expected):
    assert facts.neighbours("ms-swift", version) == expected


@pytest.mark.parametrize("package", ["llamafactory", "ms-swift", "trl", "axolotl"])
def test_every_release_has_commands_whose_classes_were_all_found(package):
    for version in facts.versions(package):
        release = facts.PackageFacts(package, version)
        assert release.words("commands") and "?" not in "".join(release.words("commands") | release.words("lineages"))
