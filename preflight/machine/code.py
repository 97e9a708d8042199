"""What a machine's libraries have: by their installed code where it was read, else by the facts of their release.

None means unknown, as for a release newer than the facts.
"""

from __future__ import annotations

from typing import Collection

from preflight.libraries import facts
from preflight.libraries.installed import with_model_answers
from preflight.libraries.record import InstalledCode
from preflight.machine.record import Machine


def installed_code(machine: Machine, package: str) -> InstalledCode | None:
    """Return what was read from a package's installed code, or None while another version is being tried."""
    code = machine.code.get(package)
    return code if code and code.version == machine.packages.get(package) else None


def names(machine: Machine, package: str, topic: str) -> frozenset[str] | None:
    code = installed_code(machine, package)
    if code is None:
        return facts.names_in(package, topic, facts.equivalent_version(package, machine.packages.get(package))) or None
    if topic in code.unread or code.like not in facts.versions(package):
        return None
    released = facts.names_in(package, topic, code.like)
    return released.union(code.added.get(topic, ())).difference(code.removed.get(topic, ())) or None


def behaves(machine: Machine, behaviour: str) -> bool | None:
    """Return whether this transformers does one of the things that only some releases do."""
    known = names(machine, "transformers", "behaviours")
    return None if known is None else behaviour in known


def lacks_attention(machine: Machine, model_type: str, kind: str) -> bool | None:
    answer = _answer(machine, f"lacks_{kind}:{model_type}")
    version = facts.equivalent_version("transformers", machine.packages.get("transformers"))
    if answer is not None or version is None:
        return answer
    return model_type in facts.names_in("transformers", f"lacks_{kind}", version)


def has_import(machine: Machine, pair: str) -> bool | None:
    """Return whether this transformers has an import, given as "module:name"."""
    answer = _answer(machine, pair)
    if answer is not None:
        return answer
    return release_has_import(facts.equivalent_version("transformers", machine.packages.get("transformers")), pair)


def release_has_import(version: str | None, pair: str) -> bool | None:
    module, _, name = pair.partition(":")
    if version is None or not facts.has_topic("transformers", module):
        return None
    return facts.is_importable(module, name, facts.names_in("transformers", module, version))


def with_model_code(machine: Machine, model_type: str | None, imports: Collection[str]) -> Machine:
    """Return the machine after reading what its transformers has for this model."""
    code = installed_code(machine, "transformers")
    if code is None:
        return machine
    return machine._replace(code={**machine.code, "transformers": with_model_answers(code, model_type, imports)})


def _answer(machine: Machine, question: str) -> bool | None:
    code = installed_code(machine, "transformers")
    return question in code.present if code and question in code.present + code.absent else None
