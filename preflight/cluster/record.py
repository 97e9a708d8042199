"""What ranks tell each other, and the report on them all. None always means unknown."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any, Mapping, NamedTuple

from preflight.base.codec import Node, from_json, to_json
from preflight.base.findings import Finding, Skip
from preflight.base.gaps import Gap
from preflight.base.verdict import Reason, Verdict


class Card(NamedTuple):
    device: int  # as CUDA numbers it for this rank
    name: str
    total_mib: int | None
    free_mib: int | None
    fingerprint: str | None  # tells cards apart across ranks, and reaches no report


class Checked(NamedTuple):
    """One rank's check of its own node and card."""

    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    ignored: tuple[Finding, ...] = ()
    skipped: tuple[Skip, ...] = ()
    subject: str | None = None  # the job, in a few words
    python: str | None = None
    packages: Mapping[str, str] | None = None
    driver: str | None = None
    settings: Mapping[str, str] = MappingProxyType({})
    card: Card | None = None
    lacks_gpu: bool = False  # known to have none
    has_nccl: bool = False
    required_mib: int | None = None
    memory_cause: str = ""  # what a shortage on its GPU would be blamed on; empty where unknown
    gaps: tuple[Gap, ...] = ()


class Member(NamedTuple):
    """A rank that reached the others. With neither a check nor an error, it stalled in its check."""

    rank: int
    node: int
    host: str
    checked: Checked | None = None
    error: str | None = None


class Reduced(NamedTuple):
    """How far one rank got in the all-reduce. With neither a time nor an error, it is still there."""

    steps: int
    step: str
    seconds: float | None = None
    error: str | None = None


class AllReduce(NamedTuple):
    backend: str
    size_mib: int
    outcome: str  # ok, failed or skipped
    seconds: float | None = None
    bus_gb_per_s: float | None = None


class RankFinding(NamedTuple):
    """A finding, and the ranks that have it."""

    finding: Finding
    ranks: tuple[int, ...] = ()  # empty where it concerns the cluster as a whole


class Difference(NamedTuple):
    topic: str  # the id of the finding that it belongs to
    name: str
    nodes_by_value: Mapping[str, tuple[int, ...]]  # the commonest first


class NodeGroup(NamedTuple):
    """Nodes that are alike in their GPUs, driver, Python and training libraries."""

    nodes: tuple[int, ...]
    ranks: tuple[int, ...]
    gpus: str | None
    driver: str | None
    python: str | None
    libraries: Mapping[str, str]


class ClusterReport(NamedTuple):
    verdict: Verdict
    world_size: int
    members: tuple[Member, ...]
    findings: tuple[RankFinding, ...]  # most severe first
    ignored: tuple[RankFinding, ...]
    skipped: Mapping[Skip, tuple[int, ...]]
    groups: tuple[NodeGroup, ...]
    differences: tuple[Difference, ...]
    all_reduce: AllReduce
    reasons: tuple[Reason, ...] = ()


def checked_to_json(checked: Checked) -> Any:
    """By name, so that a node with another release of preflight is still understood."""
    return to_json(checked)


def checked_from_json(sent: object) -> Checked:
    return from_json(Checked, Node(sent, "another rank's check"))
