import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import preflight
from preflight.base.errors import InputError
from preflight.machine import interpreter, system
from preflight.machine.probe import probe_machine

from .conftest import Environment, install, linux_only, script, write

pytestmark = linux_only


def test_named_then_running_then_path(environment, monkeypatch):
    monkeypatch.setenv("PATH", str(environment.folder / "bin"))
    assert probe_machine(None).interpreter == environment.python
    assert probe_machine(None, running=True).interpreter == sys.executable
    assert probe_machine(str(environment.folder), running=True).interpreter == environment.python


def test_a_broken_python_gives_way_to_python3(environment, tmp_path, monkeypatch):
    script(tmp_path / "bin/python", "echo SyntaxError >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{environment.folder / 'bin'}")
    assert probe_machine(None).interpreter == environment.python + "3"


def test_no_interpreter_is_a_skip(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    machine = probe_machine(None)
    assert (machine.packages_complete, machine.os) == (False, "linux")
    assert "--python" in dict(machine.skipped)["packages"]


@pytest.mark.parametrize(
    ("body", "message"),
    [(None, "can't find"), ("echo hello", "did not answer as Python"), ("echo no libpython >&2; exit 1", "libpython")],
)
def test_a_bad_python_flag_is_bad_input(tmp_path, body, message):
    if body:
        script(tmp_path / "program", body)
    with pytest.raises(InputError, match=message):
        probe_machine(str(tmp_path / "program"))


def test_a_hung_interpreter_is_a_skip(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "COMMAND_TIMEOUT_S", 0.3)
    machine = probe_machine(str(script(tmp_path / "python", "exec sleep 600")))
    assert "did not answer within" in dict(machine.skipped)["packages"]


def test_chatter_and_the_working_folder_do_no_harm(environment, tmp_path, monkeypatch):
    write(environment.site / "loud.pth", "import sys; sys.stdout.write('hello')\n")
    write(tmp_path / "work/json.py", "raise SystemExit(1)")
    install(tmp_path / "work", "stray", "1.0")
    monkeypatch.chdir(tmp_path / "work")
    machine = probe_machine(environment.python)
    assert (machine.packages, machine.packages_complete) == ({}, True)


def test_a_warm_run_starts_no_interpreter(environment, monkeypatch):
    probe_machine(environment.python)
    monkeypatch.setattr(interpreter, "output_of", None)
    assert probe_machine(environment.python).packages_complete


def test_the_cache_follows_pth_files(environment, tmp_path):
    assert probe_machine(environment.python).packages == {}
    for name in ("first", "second"):
        install(tmp_path / name, name, "1.0")
        write(environment.site / "link.pth", str(tmp_path / name))
        assert probe_machine(environment.python).packages == {name: "1.0"}


def test_the_cache_follows_the_user_site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    python = Environment(tmp_path / "open", system_site_packages=True).python
    assert "mine" not in probe_machine(python).packages
    install(tmp_path / "user/lib/python{}.{}/site-packages".format(*sys.version_info), "mine", "1.0")
    assert "mine" in probe_machine(python).packages


@pytest.mark.parametrize("wrapper", ["pyenv/shims/python", "other/python"])
def test_a_wrapper_that_changes_its_choice_is_followed(environment, tmp_path, monkeypatch, wrapper):
    (tmp_path / "pyenv/versions").mkdir(parents=True)
    monkeypatch.chdir(environment.folder)
    choice = tmp_path / ".python-version"
    program = script(tmp_path / wrapper, f'exec "$(cat {shlex.quote(str(choice))})" "$@"')
    for python in (environment.python, sys.executable):
        write(choice, python)
        assert probe_machine(str(program)).interpreter == python


def test_a_warm_probe_imports_nothing_heavy(environment):
    install(environment.site, "peft", "0.4.0", "torch")
    heavy = {"torch", "importlib.metadata", "packaging", "shutil"}
    code = (
        "import sys; before = set(sys.modules); from preflight.machine.probe import probe_machine;"
        "probe_machine(sys.argv[1]); print(*set(sys.modules) - before)"
    )
    env = {**os.environ, "PYTHONPATH": str(Path(preflight.__file__).parents[1])}
    command = [sys.executable, "-c", code, environment.python]
    cold, warm = (set(subprocess.check_output(command, env=env, text=True).split()) for _ in range(2))
    if "pynvml" in warm:
        heavy.remove("shutil")  # the binding imports it
    assert "packaging" in cold
    assert not warm & heavy
