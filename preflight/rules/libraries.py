"""Whether the libraries that the job needs are installed, once each."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Severity, Skip
from preflight.base.libraries import CORE_LIBRARIES, libraries_with
from preflight.job.wording import attention_fix
from preflight.machine.packages import presence
from preflight.matrix.good_sets import model_side_pins, nearest_good_set
from preflight.matrix.platform import major_minor
from preflight.rules.facts import Facts
from preflight.rules.problem import ASSUMED_SETTINGS, Problem
from preflight.rules.registry import rule

MISSING_LIBRARY = Problem(
    "missing-library",
    cause=(
        "A package that the job needs is not installed in this interpreter, or is too old to have the imported module."
    ),
    fix="Install it with this interpreter's own `python -m pip`.",
    log_advice="`preflight check` lists what the job lacks.",
)


@rule(MISSING_LIBRARY, title="The libraries that the job needs are installed")
def missing_libraries(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error where the job is certain to need the library.

    It is a warning where only an assumed setting needs it, and on a machine with neither a GPU nor torch, which is not
    meant for training.
    """
    machine, setup = facts.machine, facts.setup
    known = dict.fromkeys((*libraries_with("core", "optional", "framework"), *facts.job.trainer_spec.needs))
    needed = [library for library in known if setup.need_of(library) != "none"]
    missing = [library for library in needed if presence(machine, library) is False]
    unknown = [library for library in needed if presence(machine, library) is None]
    if unknown:
        yield MISSING_LIBRARY.skip(f"the list of packages doesn't say whether there is {_listed(unknown, 'or')}")
    if not missing:
        return
    is_certain = any(setup.need_of(library) == "certain" for library in missing)
    is_for_training = bool(setup.gpus) or "torch" not in missing
    # A planned set pins the core libraries only, and the user has yet to install any of it.
    is_left_to_install = machine.gpu_assumed and not set(missing).intersection(CORE_LIBRARIES)
    severity: Severity = "error" if is_certain and is_for_training and not is_left_to_install else "warning"
    verb, them = ("is", "it") if len(missing) == 1 else ("are", "them")
    who = "this job needs" if is_certain else "the assumed job would need"
    message = f"{_listed(missing, 'and')} {verb} not installed, and {who} {them}."
    if missing == ["flash-attn"] and machine.gpus == ():
        fix = attention_fix(facts.job, "sdpa")
        yield MISSING_LIBRARY.finding(severity, f"{message} It runs only on a GPU.", fix)
        return
    yield MISSING_LIBRARY.finding(
        severity,
        message,
        wants=_versions_to_install(facts, missing),
        fails_if="" if is_left_to_install or not is_for_training else ASSUMED_SETTINGS,
    )


def _versions_to_install(facts: Facts, missing: list[str]) -> tuple[str, ...]:
    """Return requirements for the missing libraries, at known-good versions where those fit.

    The newest peft or accelerate may not suit an older transformers.
    """
    good = {name: version.partition("+")[0] for name, version in nearest_good_set(facts.matrix, facts.setup).items()}
    if not good and facts.model is not None and facts.model.custom_code:
        good = model_side_pins(facts.matrix, facts.setup)
    installed = facts.machine.packages.get("transformers")
    fits = installed is None or major_minor(installed) == major_minor(good.get("transformers"))
    return tuple(f"{name}=={good[name]}" if fits and name in good else name for name in missing)


def _listed(names: list[str], conjunction: str) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


DUPLICATE_PACKAGE = Problem(
    "duplicate-package",
    cause="Python can find two versions of a library that the job imports.",
    fix="Uninstall one of the copies.",
)


@rule(DUPLICATE_PACKAGE, title="Each library is installed once", applies=lambda f: f.machine.interpreter is not None)
def duplicate_packages(facts: Facts) -> Iterator[Finding]:
    """This is a warning. The first copy on Python's path is the one judged."""
    for name, versions in facts.machine.package_copies.items():
        if len(set(versions)) > 1 and (facts.setup.import_of(name) != "none" or name in ("numpy", "tokenizers")):
            message = (
                f"{name} is installed {len(versions)} times ({', '.join(versions)}). Python imports {versions[0]},"
                " which was judged; an upgrade may change another copy."
            )
            fix = f"pip show {name} says where the first copy is. Uninstall the one that you don't want."
            yield DUPLICATE_PACKAGE.finding("warning", message, fix)
