"""How the nodes differ."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Iterator, Mapping, NamedTuple, Sequence

from preflight.base.findings import Finding, Severity
from preflight.base.libraries import libraries_with
from preflight.cluster.record import Checked, Difference, Member, NodeGroup
from preflight.report.numbering import named

LIBRARIES = libraries_with("same-on-all-nodes")  # any other package may well never be imported
_MOST_NAMES = 5
_MOST_VALUES = 3


class Topic(NamedTuple):
    severity: Severity
    absent: str
    risk: str
    fix: str


TOPICS = {
    "nodes-differ-in-libraries": Topic(
        "warning",
        "not installed",
        "Ranks that run different code can hang or drift apart.",
        "Use one environment or one container image on every node.",
    ),
    "nodes-differ-in-gpus": Topic(
        "warning", "unknown", "Each step waits for the slowest card.", "Ask for nodes of one kind."
    ),
    "nodes-differ-in-driver": Topic(
        "warning", "unknown", "A fault may then show on some nodes only.", "Install one driver on every node."
    ),
    "nodes-differ-in-settings": Topic(
        "warning",
        "not set",
        "Ranks that take different steps wait for each other forever.",
        "Give every node the same flags, files and variables.",
    ),
    "nodes-differ-in-packages": Topic("info", "not installed", "The job may not use them.", ""),
}


class Node(NamedTuple):
    ranks: tuple[int, ...]
    checked: Checked  # its lowest rank's
    gpus: str | None


def nodes_of(members: Sequence[Member]) -> dict[int, Node]:
    checks: dict[int, dict[int, Checked]] = defaultdict(dict)
    for member in members:
        if member.checked:
            checks[member.node][member.rank] = member.checked
    return {node: Node(tuple(own), own[min(own)], _gpus(list(own.values()))) for node, own in sorted(checks.items())}


def group_nodes(nodes: Mapping[int, Node]) -> tuple[NodeGroup, ...]:
    """Return the groups of nodes that are alike, the largest first."""
    alike: dict[object, list[int]] = defaultdict(list)
    for number, node in nodes.items():
        libraries = tuple(_libraries(node.checked).items())
        alike[node.gpus, node.checked.driver, node.checked.python, libraries].append(number)
    groups = []
    for numbers in sorted(alike.values(), key=len, reverse=True):
        _, checked, gpus = nodes[numbers[0]]
        ranks = tuple(sorted(rank for number in numbers for rank in nodes[number].ranks))
        groups.append(NodeGroup(tuple(numbers), ranks, gpus, checked.driver, checked.python, _libraries(checked)))
    return tuple(groups)


def find_differences(nodes: Mapping[int, Node]) -> tuple[Difference, ...]:
    """Return what differs between the nodes, leaving out values that a node doesn't know."""
    known = {number: _facts(node) for number, node in nodes.items()}
    differences = []
    for topic, wording in TOPICS.items():
        facts = {number: own[topic] for number, own in known.items() if topic in own}
        for name in dict.fromkeys(name for own in facts.values() for name in own):
            by_value: dict[str, list[int]] = defaultdict(list)
            for number, own in facts.items():
                by_value[own.get(name, wording.absent)].append(number)
            if len(by_value) > 1:
                ordered = sorted(by_value.items(), key=lambda pair: -len(pair[1]))
                differences.append(Difference(topic, name, {value: tuple(numbers) for value, numbers in ordered}))
    return tuple(differences)


def difference_findings(differences: Sequence[Difference]) -> Iterator[Finding]:
    for topic, wording in TOPICS.items():
        own = [difference for difference in differences if difference.topic == topic]
        if not own:
            continue
        sentences = [_sentence(difference) for difference in own[:_MOST_NAMES]]
        if len(own) > _MOST_NAMES:
            sentences.append(f"And {len(own) - _MOST_NAMES} more, which --json lists.")
        message = " ".join(["The nodes differ.", *sentences, wording.risk])
        yield Finding(topic, wording.severity, message, wording.fix)


def _sentence(difference: Difference) -> str:
    parts = [f"{value} on {named('node', nodes)}" for value, nodes in difference.nodes_by_value.items()]
    rest = [f"{len(parts) - _MOST_VALUES} more"] if len(parts) > _MOST_VALUES else []
    return f"{difference.name}: {'; '.join(parts[:_MOST_VALUES] + rest)}."


def _facts(node: Node) -> dict[str, Mapping[str, str]]:
    checked = node.checked
    facts: dict[str, Mapping[str, str]] = {"nodes-differ-in-settings": checked.settings}
    if checked.packages is not None:
        libraries = _libraries(checked)
        others = {name: version for name, version in checked.packages.items() if name not in libraries}
        minor_version = ".".join((checked.python or "unknown").split(".")[:2])
        facts["nodes-differ-in-libraries"] = {"Python": minor_version, **libraries}
        facts["nodes-differ-in-packages"] = others
    if node.gpus and not checked.lacks_gpu:  # a node without any has a finding of its own
        facts["nodes-differ-in-gpus"] = {"GPUs": node.gpus}
    if checked.driver:
        facts["nodes-differ-in-driver"] = {"Driver": checked.driver}
    return facts


def _libraries(checked: Checked) -> dict[str, str]:
    packages = checked.packages or {}
    nccl = sorted(name for name in packages if name.startswith("nvidia-nccl"))
    return {name: packages[name] for name in (*LIBRARIES, *nccl) if name in packages}


def _gpus(checks: Sequence[Checked]) -> str | None:
    """Describe the cards that the node's ranks use."""
    cards = {checked.card.fingerprint or index: checked.card for index, checked in enumerate(checks) if checked.card}
    if not cards:
        return "no GPU" if checks[0].lacks_gpu else None
    kinds = Counter(
        card.name.replace("NVIDIA ", "") + (f" ({card.total_mib / 1024:.0f} GiB)" if card.total_mib else "")
        for card in cards.values()
    )
    return " and ".join(f"{count} x {kind}" for kind, count in sorted(kinds.items()))
