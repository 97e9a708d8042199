"""Running the scanner in another interpreter, with a progress bar."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import IO, Any, Iterator, Mapping, cast

_SCRIPT = os.path.join(os.path.dirname(__file__), "launch.py")
_MARK = b"preflight:"
_BAR_FROM_BYTES = 4 * 2**20  # less is read before a bar could be seen
# The scan is one stream, and idle threads only cost memory.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


class ChildError(Exception):
    """The scanner gave no answer. The message is the reason."""


def run_scanner(python: str, order: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scanner's answer, which has `summary`, `refused`, or `lacking` with `is_missing`."""
    try:
        # -B: a check writes nothing into the environment that it judges.
        child = subprocess.Popen(
            [python, "-B", _SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a library's complaint may quote the data
            env={**os.environ, **_ONE_THREAD},
        )
    except OSError as error:
        raise ChildError(f"the interpreter can't be run: {error.strerror}") from None
    with child:
        try:
            with suppress(BrokenPipeError), cast(IO[bytes], child.stdin) as pipe:
                pipe.write(json.dumps(order).encode())
            lines = cast(IO[bytes], child.stdout)
            messages = (json.loads(line[len(_MARK) :]) for line in lines if line.startswith(_MARK))
            answer = _follow(messages, sum(map(os.path.getsize, filter(os.path.isfile, order["files"]))))
            if answer is None:
                raise ChildError(f"the scanning process ended with status {child.wait()}")
            return answer
        finally:
            child.kill()
            child.wait()


def _follow(messages: Iterator[dict[str, Any]], total_bytes: int) -> dict[str, Any] | None:
    shows_bar = total_bytes >= _BAR_FROM_BYTES and sys.stderr is not None and sys.stderr.isatty()
    with ExitStack() as stack:
        bar = None
        for message in messages:
            if bar is None and shows_bar and "done" in message:
                import click

                bar = stack.enter_context(click.progressbar(length=total_bytes, label="Reading data", file=sys.stderr))
            if bar is not None:
                bar.update(max(0, message.get("done", total_bytes) - bar.pos))
            if "done" not in message:
                return message
    return None
