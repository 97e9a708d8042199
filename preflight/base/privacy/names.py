"""Keeping home folders, and the names of the user and the host, out of a text."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Callable, Mapping

USER, HOST = "<user>", "<host>"

_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_HOST_VARIABLES = ("HOSTNAME", "COMPUTERNAME", "MASTER_ADDR", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST")
_GENERIC_NAMES = {"", "root", "user", "admin", "ubuntu", "localhost", "127.0.0.1", "0.0.0.0", "cpu", "gpu", "cuda"}
_SHORTEST_NAME = 3

_SEPARATOR = r"(?:/|\\{1,4})"  # a repr doubles backslashes
_FOLDER = r"""[^/\\\s'"`:;,()<>]+"""
_WINDOWS_FOLDER = rf"""(?:[^/\\\n"`:;,<>]{{1,40}}(?<! )(?=[/\\])|{_FOLDER})"""  # it may hold spaces
_ANY_HOME = (
    rf"(?:/mnt/[a-z]|/[a-z]|[A-Za-z]:){_SEPARATOR}[Uu]sers{_SEPARATOR}{_WINDOWS_FOLDER}|/(?:home|Users)/{_FOLDER}|/root"
)
_MOUNTED_HOME = (
    rf"([/\\](?:home\d*|homes|Users|users(?=[/\\]+{_FOLDER}[/\\])){_SEPARATOR}|(?<![^\s=])~(?=[a-z]\w*/)){_FOLDER}"
)
_STARTS_PATH = r"(?<![\w./\\~-])"
_ENDS_NAME = r"(?![\w-]|\.\w)"


def private_names() -> Mapping[str, str]:
    """Return the host's and the user's names in lower case, the longest first, each with its placeholder."""
    hosts = (os.uname().nodename if hasattr(os, "uname") else "", *[os.environ.get(v, "") for v in _HOST_VARIABLES])
    return _with_stand_ins(hosts, (os.path.basename(_home()), *[os.environ.get(v, "") for v in _USER_VARIABLES]))


@lru_cache(maxsize=1)
def _with_stand_ins(hosts: tuple[str, ...], users: tuple[str, ...]) -> Mapping[str, str]:
    hosts += tuple(host.partition(".")[0] for host in hosts if not host[:1].isdigit())
    names = {**{host.lower(): HOST for host in hosts}, **{user.lower(): USER for user in users}}
    return {name: names[name] for name in sorted(names.keys() - _GENERIC_NAMES, key=lambda name: (-len(name), name))}


def without_private_names(text: str, names: Mapping[str, str] | None = None) -> str:
    """Replace home folders with ~, and the user's and the host's names with <user> and <host>.

    A name that is also an ordinary word, such as `mark` or `llama`, goes only where it is a folder of an absolute path.
    """
    has_path = "/" in text or "\\" in text
    if has_path:
        text = _without_homes(text)
    for name, stand_in in (private_names() if names is None else names).items():
        if name not in text.lower():
            continue
        if not is_ordinary(name):
            text = without_word(text, name, stand_in)
        elif has_path:
            text = re.sub(
                rf"""{_STARTS_PATH}(?<!:)(?:[A-Za-z]:|~)?[/\\][^\s'"`]*""", _folder_hider(name, stand_in), text
            )
    return text


def without_word(text: str, word: str, stand_in: str) -> str:
    """Replace a whole word with `stand_in`.

    Chinese text has no spaces, so only an ASCII letter or digit makes it part of a longer word.
    """
    return re.sub(rf"(?i)(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", stand_in, text)


@lru_cache(maxsize=None)
def is_ordinary(name: str) -> bool:
    """Return whether preflight itself uses the word. Hiding it would garble a sentence, a model's name or a setting."""
    if name.isdigit() or (len(name) < _SHORTEST_NAME and name.isascii()):
        return True
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    word = re.compile(rb"(?<![a-z0-9])%s(?![a-z0-9])" % re.escape(name.encode(errors="replace")))
    paths = [os.path.join(folder, file) for folder, _, files in os.walk(package) for file in files]
    for path in (*paths, os.path.join(os.path.dirname(package), "compat_matrix.toml")):
        if path.endswith((".py", ".txt", ".csv", ".toml")) and os.path.isfile(path):
            with open(path, "rb") as file:
                content = file.read().lower()
            if name.encode(errors="replace") in content and word.search(content):
                return True
    return False


def _home() -> str:
    return os.path.expanduser("~").rstrip("/\\")


def _without_homes(text: str) -> str:
    home = _home()
    for own in {home, os.path.realpath(home)} - {"/"} if home else ():
        if os.path.basename(own) in text:
            spelled = _SEPARATOR.join(map(re.escape, re.split(r"[/\\]", own)))
            text = re.sub(f"{_STARTS_PATH}{spelled}{_ENDS_NAME}", "~", text)
    if any(mark in text for mark in ("home", "sers", "/root", "~")):
        text = re.sub(f"{_STARTS_PATH}(?:{_ANY_HOME}){_ENDS_NAME}", "~", text)
        text = re.sub(_MOUNTED_HOME, rf"\1{USER}", text)
    return text


def _folder_hider(name: str, stand_in: str) -> Callable[[re.Match[str]], str]:
    return lambda path: re.sub(rf"(?i)(?<=[/\\]){re.escape(name)}(?=[/\\]|$)", stand_in, path[0])
