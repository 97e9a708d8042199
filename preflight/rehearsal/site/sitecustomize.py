"""On PYTHONPATH under `preflight try` and `preflight run`, this starts our code in each Python process of the job.

That interpreter need not have preflight. This folder holds nothing else, so it can't shadow a library.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.realpath(__file__))
PACKAGE = "preflight_rehearsal"


def _run_the_interpreters_own() -> None:
    others = [entry for entry in sys.path if os.path.realpath(entry) != HERE]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


def _start(module: str, argument: str) -> None:
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(HERE), "child", "__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.{module}").start(argument)


# Ours comes first, since theirs may import a library that we have to see being imported.
if "_PREFLIGHT_TRY" in os.environ:
    _start("rider.start", os.environ["_PREFLIGHT_TRY"])
elif "_PREFLIGHT_RUN" in os.environ:
    _start("hooked", os.environ["_PREFLIGHT_RUN"])
_run_the_interpreters_own()
