"""Taking a command apart: its prefixes, its launcher, the program that trains, and that program's arguments."""

from __future__ import annotations

import os
import re
from types import MappingProxyType
from typing import Mapping, NamedTuple, Sequence

from preflight.base.errors import InputError
from preflight.base.files import read_small_file
from preflight.job.command.options import leading_options
from preflight.job.command.shell import ASSIGNMENT, LENGTH_LIMIT, UNKNOWN, commands_in
from preflight.job.notebook.programs import notebook_launch, runs_notebook
from preflight.trainers import all_trainers

PYTHON = re.compile(r"python(?:3(?:\.\d+)?)?|py")


# Programs that start the rest of the line, with their options that take a value.
_PREFIXES = {
    "env": ("u", "unset", "C", "chdir"),
    "nohup": (),
    "exec": (),
    "time": ("f", "o"),
    "nice": ("n",),
    "setsid": (),
    "stdbuf": ("i", "o", "e"),
    "srun": (
        *(
            "A",
            "C",
            "G",
            "J",
            "N",
            "c",
            "e",
            "n",
            "o",
            "p",
            "q",
            "t",
            "w",
            "x",
            "account",
            "constraint",
            "cpus_per_task",
        ),
        *("error", "gpus", "gpus_per_node", "gpus_per_task", "gres", "job_name", "jobid", "mem", "mpi", "nodelist"),
        *("nodes", "ntasks", "ntasks_per_node", "output", "partition", "qos", "time"),
    ),
    "uv run": ("p", "python", "project", "directory", "with", "extra", "group", "env_file", "package", "index"),
    "conda run": ("n", "name", "p", "prefix", "cwd"),
}
# Each launcher's options that take no value.
_LAUNCHERS = {
    "torchrun": ("m", "module", "standalone", "no_python", "run_path", "use_env", "virtual_local_rank"),
    "deepspeed": (
        *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
        *("bind_cores_to_rank", "q", "quiet"),
    ),
    "accelerate launch": (
        *("m", "module", "q", "quiet", "cpu", "multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm"),
        *("same_network", "no_python", "debug", "enable_cpu_affinity", "downcast_bf16", "use_parallelism_config"),
        *("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation"),
    ),
}
_OTHER_SPELLINGS = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "deepspeed.launcher.runner": "deepspeed",
    "ds": "deepspeed",
    "accelerate.commands.launch": "accelerate launch",
    "accelerate-launch": "accelerate launch",
}
_SHELLS = ("bash", "sh", "zsh")
_MOST_NESTED = 16


class Launch(NamedTuple):
    variables: Mapping[str, str] = MappingProxyType({})  # that the command sets
    unset: tuple[str, ...] = ()
    folder: str = ""  # where it starts; empty for here
    prefixes: Mapping[str, Mapping[str, str]] = MappingProxyType({})  # each with its options
    program: str = ""  # as typed; it belongs to the interpreter that will run the job
    launcher: str = ""
    options: Mapping[str, str] = MappingProxyType({})  # the launcher's
    command: str = ""  # a trainer's own, such as "trl sft"; or else there is a script
    script: str = ""
    is_module: bool = False
    words: tuple[str, ...] = ()  # the trainer's or the script's arguments

    @property
    def trainer(self) -> str:
        """Return the name of the trainer whose own command this is, or ""."""
        return _trainer_by_command()[self.command] if self.command else ""

    @property
    def runner(self) -> str:
        """Return the name of the program that chooses the interpreter."""
        manager = next((name for name in ("uv run", "conda run") if name in self.prefixes), None)
        return manager or program_name(self.program.replace(UNKNOWN, "") or "python")

    def path(self, typed: str) -> str:
        path = os.path.expanduser(typed)
        return os.path.normpath(os.path.join(self.folder, path)) if self.folder else path


class NotTrainingError(InputError):
    """The error raised when a command starts a program that doesn't train."""


def _trainer_by_command() -> dict[str, str]:
    return {command: name for name, spec in all_trainers() for command in spec.commands}


def _other_spellings() -> dict[str, str]:
    return {
        **_OTHER_SPELLINGS,
        **{word: usual for _, spec in all_trainers() for word, usual in spec.other_spellings.items()},
    }


def _supported() -> str:
    *others, last = ("python", *_LAUNCHERS, *_trainer_by_command())
    return f"{', '.join(others)} or {last}"


def parse_command(command: str | Sequence[str]) -> Launch:
    words = [command] if isinstance(command, str) else [str(word) for word in command]
    if sum(map(len, words)) > LENGTH_LIMIT:
        raise InputError(f"the training command is longer than the limit of {LENGTH_LIMIT // 1024} KiB")
    if len(words) == 1 and not os.path.isfile(words[0]):
        return _from_text(words[0], (), Launch(), 0)
    return _from_words(words, Launch(), 0)


def _from_text(text: str, arguments: Sequence[str], launch: Launch, depth: int) -> Launch:
    launches, refusals = [], []
    for words, variables, folder in commands_in(text, {**os.environ, **launch.variables}, tuple(arguments)):
        start = launch._replace(variables={**launch.variables, **variables}, folder=os.path.join(launch.folder, folder))
        try:
            launches.append(_from_words(list(words), start, depth + 1))
        except NotTrainingError as refusal:
            refusals.append(refusal)
    if not launches:
        raise refusals[0] if len(refusals) == 1 else NotTrainingError(f"found no training command: give {_supported()}")
    launched = [found for found in launches if found.launcher or found.trainer] or launches
    if any(found != launched[0] for found in launched):
        raise InputError(f"found {len(launched)} commands that may train; give only the one to check")
    return launched[0]


def _from_words(words: list[str], launch: Launch, depth: int) -> Launch:
    if depth > _MOST_NESTED:
        raise InputError(f"the training command is nested more than {_MOST_NESTED} deep")
    variables = dict(launch.variables)
    for position, word in enumerate([*words, ""]):
        match = ASSIGNMENT.fullmatch(word)
        if match is None:
            words = words[position:]
            break
        variables[match[1]] = match[2]
    if not words:
        raise NotTrainingError(f"the training command names no program: give {_supported()}")
    launch = launch._replace(variables=variables)
    name, rest = _program(program_name(words[0]), words[1:])
    if name in _PREFIXES:
        return _after_prefix(name, rest, launch, depth)
    if name in _SHELLS or name.endswith((".sh", ".slurm", ".sbatch")):
        return _from_shell(rest if name in _SHELLS else words, launch, depth)
    if runs_notebook(name):
        return notebook_launch(name, words, launch)
    if name.endswith(".py"):
        return _target(words, launch, is_module=False)
    launch = launch._replace(program=launch.program or words[0])
    if PYTHON.fullmatch(name):
        options, rest = leading_options([_split_off_module(word) for word in rest[:1]] + rest[1:], ("W", "X", "c"))
        if "c" not in options:
            return _target(rest, launch, "m" in options)
    return _by_name(name, rest, launch)


def program_name(path: str) -> str:
    return re.sub(r"\.exe$", "", re.split(r"[/\\]", path)[-1].lower())


def _split_off_module(word: str) -> str:
    return "-m" if re.fullmatch(r"-[uBO]+m", word) else word


def _program(name: str, rest: list[str]) -> tuple[str, list[str]]:
    """Return the program's name, with its subcommand if it takes one, and the remaining words."""
    name = _other_spellings().get(name, name)
    has_subcommands = any(known.startswith(f"{name} ") for known in (*_PREFIXES, *_LAUNCHERS, *_trainer_by_command()))
    return (f"{name} {rest[0]}", rest[1:]) if has_subcommands and rest else (name, rest)


def _after_prefix(name: str, words: list[str], launch: Launch, depth: int) -> Launch:
    options, rest = leading_options(words, _PREFIXES[name])
    launch = launch._replace(prefixes={**launch.prefixes, name: options})
    moves = ("C", "chdir") if name == "env" else ("directory", "cwd")
    launch = launch._replace(folder=os.path.join(launch.folder, *(options[key] for key in moves if key in options)))
    if name == "env":
        launch = launch._replace(unset=(*launch.unset, *(options[key] for key in ("u", "unset") if key in options)))
    if name == "uv run" and ("m" in options or "module" in options):
        return _target(rest, launch, is_module=True)
    return _from_words(rest, launch, depth + 1)


def _from_shell(words: list[str], launch: Launch, depth: int) -> Launch:
    options, rest = leading_options(words)
    if not rest or UNKNOWN in rest[0]:
        raise NotTrainingError("the training command starts a shell, and gives it nothing to read")
    if any(re.fullmatch(r"[a-z]{0,3}c", option) for option in options):
        return _from_text(rest[0], rest[2:], launch, depth)
    if depth and not os.path.isfile(launch.path(rest[0])):
        raise NotTrainingError(f"can't find {rest[0]}")
    text = read_small_file(launch.path(rest[0])).decode("utf-8-sig", "replace")
    return _from_text(text, rest[1:], launch, depth)


def _by_name(name: str, rest: list[str], launch: Launch) -> Launch:
    if name in _trainer_by_command():
        return launch._replace(command=name, words=tuple(rest))
    if name not in _LAUNCHERS or launch.launcher:
        advice = f"give {_supported()}" if rest or " " in name else "for a model, use --model"
        raise NotTrainingError(f"can't read a command that starts with {name!r:.60}: {advice}")
    options, rest = leading_options(rest, switches=_LAUNCHERS[name])
    launch = launch._replace(launcher=name, options=options)
    is_module = "m" in options or "module" in options
    if (
        rest
        and ("no_python" in options or _program(os.path.basename(rest[0]), rest[1:])[0] in _trainer_by_command())
        and not is_module
    ):
        return _from_words(rest, launch, _MOST_NESTED - 1)
    return _target(rest, launch, is_module)


def _target(words: list[str], launch: Launch, is_module: bool) -> Launch:
    if not words or (is_module and words[0] in ("pip", "venv")):
        raise NotTrainingError("the training command names no script")
    module = words[0] if is_module else "." + re.sub(r"[/\\]", ".", words[0]).rpartition(".py")[0]
    for spelling, command in _other_spellings().items():
        is_named = module == spelling if is_module else module.endswith(f".{spelling}")
        if is_named and command in _trainer_by_command():  # the module that a trainer's command would run
            return launch._replace(command=command, is_module=True, words=tuple(words[1:]))
    if is_module and (words[0] in _other_spellings() or words[0] in _LAUNCHERS):
        return _by_name(*_program(words[0], words[1:]), launch)
    return launch._replace(script=words[0], is_module=is_module, words=tuple(words[1:]))
