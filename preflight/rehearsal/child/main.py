"""The child's entry: the import stage, which must run before anything here imports torch."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import shutil
import signal
import sys
import threading

from .events import EVENTS_FILE, Events, StageError
from .plan import Plan


def main(plan_path: str) -> None:
    with open(plan_path, encoding="utf-8") as file:
        plan = Plan(**json.load(file))
    faulthandler.enable()
    if sys.platform != "win32":  # where a thread that waits on standard input stalls the loading of DLLs
        threading.Thread(target=_end_with_parent, args=(plan.work,), daemon=True).start()
    events = Events(os.path.join(plan.work, EVENTS_FILE))
    try:
        with events.stage("import"):
            _import_libraries(plan)
        from .stages import rehearse

        rehearse(plan, events)
    except StageError as error:
        events.fail(error.failure)
    except Exception as fault:  # noqa: BLE001 - between the stages only our own code runs, so it is no fault of the job
        events.unproved(f"the remaining stages: the rehearsal itself broke ({type(fault).__name__}: {fault})")
    events.send("done")
    os._exit(0)  # the libraries' threads and exit handlers can take seconds


def _import_libraries(plan: Plan) -> None:
    modules = {name: importlib.import_module(name) for name in plan.libraries}
    # These packages import their parts on first use.
    if plan.trains:
        _ = modules["transformers"].Trainer
    if plan.uses_trl:
        getattr(modules["trl"], plan.trl_trainer)


def _end_with_parent(work: str) -> None:
    """Wait until the parent dies, then clean up and end this process group.

    The parent holds our standard input open, so its end means that the parent was killed outright.
    """
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(work, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)
