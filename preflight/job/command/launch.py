"""Finding the job in a command: behind its prefixes, and inside the shell scripts and batch jobs that it starts."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Sequence

from preflight.base.errors import InputError
from preflight.base.files import as_text, read_small_file
from preflight.job.command.choice import Candidate, the_job_among
from preflight.job.command.earlier_files import files_before
from preflight.job.command.prefixes import PREFIXES, after_prefix
from preflight.job.command.programs import (
    command_by_arguments,
    from_program,
    from_target,
    is_known_program,
    supported,
    with_subcommand,
)
from preflight.job.command.record import Launch, NotTrainingError, program_name
from preflight.job.command.shell import MOST_NESTED, UNKNOWN
from preflight.job.command.shell.dialects import DIALECT_BY_SUFFIX, Dialect, as_bash, pasted_text, pasted_words
from preflight.job.command.shell.follow import Command, commands_in, refuse_if_too_long
from preflight.job.command.shell.state import Steps
from preflight.job.command.slurm import allocated, directives_in, in_step, slurm_options
from preflight.job.notebook.programs import notebook_launch, runs_notebook

__all__ = ["Launch", "parse_command"]

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELLS: dict[str, Dialect] = {
    **dict.fromkeys(("bash", "sh", "zsh", "dash", "ksh", "source", "."), "bash"),
    **dict.fromkeys(("powershell", "pwsh"), "powershell"),
    "cmd": "cmd",
}
# A shell's options: the one before a text to run, and those that take a value.
_TEXT_OPTION = re.compile(r"-[a-z]*c[a-z]{0,3}|(?i:-command|/[ck])")
_OPTION_WITH_VALUE = re.compile(r"[-+][a-z]*[oO]|--rcfile|(?i:-e(?:xecution)?p(?:olicy)?)")
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?#!.*?(python|sh\b)")
_WRITE_IT_OUT = "Write the training command out, and check that."


def parse_command(command: str | Sequence[str]) -> Launch:
    words = [command] if isinstance(command, str) else [str(word) for word in command]
    refuse_if_too_long(sum(map(len, words)))
    if len(words) == 1 and not os.path.isfile(words[0]):
        return _Search().in_text(as_bash(*pasted_text(words[0])), (), Launch(), 0)
    launch = _Search().in_words(pasted_words(words), Launch(), 0)
    if "\\" in words:
        reason = "the command has a backslash as a word of its own, which the program would refuse if it got it"
        return launch.with_gap(reason, "Delete it, or put it at the very end of a line that goes on.")
    return launch


class _Search:
    def __init__(self) -> None:
        self.steps = Steps()

    def in_words(self, words: list[str], launch: Launch, depth: int, standard_input: str | None = None) -> Launch:
        if depth > MOST_NESTED:
            raise InputError(f"the training command is nested more than {MOST_NESTED} deep")
        assigned = [*map(_ASSIGNMENT.fullmatch, words), None]
        count = assigned.index(None)
        launch = launch.with_variables({match[1]: match[2] for match in assigned[:count] if match})
        words = words[count:]
        if not words:
            raise NotTrainingError(f"the training command names no program: give {supported()}")
        name, rest = with_subcommand(program_name(words[0]), words[1:])
        suffix = os.path.splitext(name)[1] or (
            "" if is_known_program(name) else _suffix_by_first_line(words[0], launch)
        )
        if name in PREFIXES:
            launch, rest = after_prefix(name, rest, launch)
            if name == "uv run" and not {"m", "module"}.isdisjoint(launch.prefixes[name]):
                return from_target(rest, launch, is_module=True)
            return self.in_words(rest, launch, depth + 1, standard_input)
        if name in ("srun", "salloc"):
            options, rest = slurm_options(name, rest)
            launch = in_step(launch, options) if name == "srun" else allocated(launch, options)
            return self.in_words(rest, launch, depth + 1, standard_input)
        if name == "sbatch" or (suffix in (".slurm", ".sbatch") and not depth):
            return self._in_batch_job(rest if name == "sbatch" else words, launch, depth, standard_input)
        if name in _SHELLS:
            return self._in_shell(_SHELLS[name], rest, launch, depth, standard_input)
        if suffix in DIALECT_BY_SUFFIX:
            return self._in_file(DIALECT_BY_SUFFIX[suffix], words, launch, depth)
        if runs_notebook(name):
            try:
                return notebook_launch(name, words, launch)
            except InputError as error:  # another line of a script may train
                raise NotTrainingError(str(error)) from None
        if suffix == ".py":
            return from_target(words, launch, is_module=False)
        if UNKNOWN in name and rest:
            launch = launch.with_gap("only the shell knows which program starts the job", _WRITE_IT_OUT)
            if "=" in rest[0] and (command := command_by_arguments(rest)):
                return launch._replace(command=command, words=tuple(rest))
            return self.in_words(["python"] * (rest[0] in ("-m", "-u")) + rest, launch, depth + 1)
        return from_program(name, rest, launch._replace(program=launch.program or words[0]))

    def _in_shell(self, dialect: Dialect, words: list[str], launch: Launch, depth: int, text: str | None) -> Launch:
        while words and (words[0].startswith(("-", "+")) or (dialect == "cmd" and re.fullmatch(r"/\w", words[0]))):
            option, words = words[0], words[1:]
            if _TEXT_OPTION.fullmatch(option) and words and dialect == "bash":
                return self.in_text(words[0], words[2:], launch, depth)
            if _TEXT_OPTION.fullmatch(option) and words:
                return self.in_text(as_bash(" ".join(words), dialect), (), launch, depth)
            words = words[1:] if _OPTION_WITH_VALUE.fullmatch(option) else words
        if words:
            return self._in_file(dialect, words, launch, depth)
        if text is None:
            raise NotTrainingError("the training command starts a shell, and gives it nothing to read")
        return self.in_text(as_bash(text, dialect), (), launch, depth)

    def _in_batch_job(self, words: list[str], launch: Launch, depth: int, standard_input: str | None) -> Launch:
        options, words = slurm_options("sbatch", words)
        text = _text_of(words[0], launch, depth) if words else options.get("wrap", standard_input)
        if text is None:
            raise NotTrainingError("sbatch is given no script")
        launch = allocated(launch, {**directives_in(text), **options})
        # Slurm runs a copy of the script, in a folder of its own.
        script = os.path.join(UNKNOWN, os.path.basename(words[0])) if words else ""
        return self.in_text(text, words[1:], launch, depth, script)

    def _in_file(self, dialect: Dialect, words: list[str], launch: Launch, depth: int) -> Launch:
        text = _text_of(words[0], launch, depth)
        refuse_if_too_long(len(text))
        return self.in_text(as_bash(text, dialect), words[1:], launch, depth, words[0].replace("\\", "/"))

    def in_text(self, text: str, arguments: Sequence[str], launch: Launch, depth: int, script: str = "") -> Launch:
        def job(*, lacks_input: bool) -> Launch:
            commands = commands_in(
                text,
                launch.environment,
                arguments,
                folder=launch.folder,
                script=script,
                lacks_input=lacks_input,
                steps=self.steps,
            )
            return self._among(commands, launch, depth)

        try:
            return job(lacks_input=False)
        except NotTrainingError:
            if "$" not in text:
                raise
        reason = "the script doesn't reach its training command without an argument or a variable that isn't given"
        return job(lacks_input=True).with_gap(reason, "Give what its usage asks for.")

    def _among(self, commands: Sequence[Command], launch: Launch, depth: int) -> Launch:
        candidates, refusals = [], []
        for number, command in enumerate(commands):
            start = launch.with_variables(command.variables).in_folder(command.folder)
            start = start._replace(earlier=files_before(command, commands, start.earlier))
            self.steps.count(bin(command.may_follow).count("1") // 3)
            for doubt in command.doubts:
                start = start.with_gap(doubt, _WRITE_IT_OUT)
            try:
                found = self.in_words(list(command.words), start, depth + 1, command.standard_input)
            except NotTrainingError as refusal:
                refusals.append(refusal)
                continue
            candidates.append(
                Candidate(_with_stray_options(found, commands[number + 1 :]), 1 << number, command.may_follow)
            )
        if candidates:
            return the_job_among(candidates)
        raise refusals[0] if len(refusals) == 1 else NotTrainingError(f"found no training command: give {supported()}")


def _with_stray_options(launch: Launch, later: Sequence[Command]) -> Launch:
    """Return the launch with a gap if the next line starts with an option, which the job then doesn't get."""
    stray = (
        re.match(r"--[\w.-]{1,60}|\+{0,2}\w+\.[\w.]{1,90}(?==)", later[0].words[0])
        if later and later[0].words
        else None
    )
    if stray is None:
        return launch
    reason = f"the command ends before {stray[0]}, so the job doesn't get that or what follows"
    return launch.with_gap(reason, "End the line before it with a backslash, with no comment or empty line between.")


def _text_of(typed: str, launch: Launch, depth: int) -> str:
    path = launch.path(typed.replace(UNKNOWN, os.curdir))
    written = launch.earlier.written.get(os.path.abspath(path))
    if written is not None:
        return written
    if (depth or UNKNOWN in typed) and not os.path.isfile(path):
        raise NotTrainingError(f"can't find {typed.replace(UNKNOWN, '')}")
    return as_text(read_small_file(path))


def _suffix_by_first_line(typed: str, launch: Launch) -> str:
    """Return the usual suffix of a script that has none, such as `./train`."""
    with suppress(OSError, ValueError):
        if "/" in typed and os.path.isfile(launch.path(typed)):
            with open(launch.path(typed), "rb") as file:
                match = _FIRST_LINE.match(file.readline(200))
            return "" if match is None else ".py" if match[1] == b"python" else ".sh"
    return ""
