"""Which all-reduce to run, and what its result means."""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping, Sequence

from preflight.base.findings import Finding
from preflight.cluster.record import AllReduce, Checked, Member, Reduced
from preflight.report.numbering import named
from preflight.rules.index import ids_tagged

SIZE_MIB = {"nccl": 128, "gloo": 16}
_FIXES = {
    "nccl": "Run again with NCCL_DEBUG=WARN. Then try NCCL_SOCKET_IFNAME or NCCL_P2P_DISABLE=1.",
    "gloo": "Set GLOO_SOCKET_IFNAME to the interface that joins the nodes, and open the firewall between them.",
}


def ranks_sharing_cards(members: Sequence[Member]) -> list[list[int]]:
    users: dict[str, list[int]] = defaultdict(list)
    for member in members:
        card = member.checked.card if member.checked else None
        if card and card.fingerprint:
            users[card.fingerprint].append(member.rank)
    return [ranks for ranks in users.values() if len(ranks) > 1]


def choose_backend(members: Sequence[Member]) -> str:
    """Return "nccl" or "gloo".

    Where NCCL could only repeat a fault that is already known, gloo still tests the network.
    """
    is_ready = all(member.checked and _can_run_nccl(member.checked) for member in members)
    return "nccl" if is_ready and not ranks_sharing_cards(members) else "gloo"


def _can_run_nccl(checked: Checked) -> bool:
    errors = {finding.id for finding in checked.findings if finding.severity == "error"}
    return checked.card is not None and checked.has_nccl and errors.isdisjoint(ids_tagged("torch-build"))


def summarize(backend: str, reduced: Mapping[int, Reduced] | None, world_size: int) -> AllReduce:
    size_mib = SIZE_MIB[backend]
    if reduced is None:
        return AllReduce(backend, size_mib, "skipped")
    times = [one.seconds for one in reduced.values() if one.seconds is not None]
    if len(times) < world_size:
        return AllReduce(backend, size_mib, "failed")
    seconds = max(times)
    # Each rank sends 2(n-1)/n of the tensor, so this figure can be compared with a link's speed.
    sent = size_mib * 2**20 * 2 * (world_size - 1) / world_size
    return AllReduce(backend, size_mib, "ok", round(seconds, 6), float(f"{sent / seconds / 1e9:.4g}") or None)


def stragglers(reduced: Mapping[int, Reduced]) -> list[int]:
    """Return the ranks that the others wait for.

    Where all are at one step, it is the link between them that is stuck.
    """
    least = min(one.steps for one in reduced.values())
    behind = [rank for rank, one in reduced.items() if one.steps == least and one.seconds is None]
    return behind if len(behind) < len(reduced) and not any(one.error for one in reduced.values()) else []


def failure(backend: str, reduced: Mapping[int, Reduced], timeout: int) -> Finding:
    failed = {rank: one for rank, one in reduced.items() if one.error}
    if failed:
        first = min(failed, key=lambda rank: failed[rank].steps)
        cause = f"failed on {named('rank', failed)}. Rank {first}, while {failed[first].step}: {failed[first].error}"
    else:
        cause = f"did not finish within {timeout} seconds: every rank was {next(iter(reduced.values())).step}."
    return Finding("all-reduce-failed", "error", f"The all-reduce over {backend} {cause}", _FIXES[backend])
