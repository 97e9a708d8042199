"""The programs that run a notebook: Jupyter's, papermill and IPython."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from preflight.base.errors import InputError

if TYPE_CHECKING:
    from preflight.job.command.record import Launch

PROGRAMS = ("jupyter", "jupyter-nbconvert", "jupyter-execute", "jupyter-run", "papermill", "ipython", "ipython3")
_OUTPUT_OPTIONS = ("--output", "-o")
_PARAMETER_OPTIONS = ("-p", "--parameters", "-r", "--parameters_raw")
_UNREAD_OPTIONS = ("-f", "--parameters_file", "-y", "--parameters_yaml", "-b", "--parameters_base64")


def runs_notebook(program: str) -> bool:
    return program in PROGRAMS or program.endswith(".ipynb")


def notebook_launch(program: str, words: Sequence[str], launch: Launch) -> Launch:
    """Return the launch of the notebook that a command names. Its words are the notebook's parameters."""
    if program not in PROGRAMS:
        return launch._replace(script=words[0])
    suffixes = (".ipynb", ".py") if program.startswith("ipython") else (".ipynb",)
    positions = range(1, len(words))
    position = next((n for n in positions if words[n].endswith(suffixes) and words[n - 1] not in _OUTPUT_OPTIONS), None)
    if position is None:
        raise InputError(f"the {program} command names no notebook")
    launch = launch._replace(program=launch.program or words[0], script=words[position])
    if program != "papermill":
        return launch._replace(
            words=tuple(word for word in words[position + 1 :] if ".py" in suffixes and word != "--")
        )
    if unread := next((word for word in words if word in _UNREAD_OPTIONS), None):
        raise InputError(f"can't read papermill's {unread}: give each parameter with -p")
    pairs = (words[n + 1 : n + 3] for n in positions if words[n] in _PARAMETER_OPTIONS)
    return launch._replace(words=tuple("--" + "=".join(pair) for pair in pairs))
