"""One verdict from every rank's answers."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator, Mapping, NamedTuple, Sequence

from preflight.base.findings import Finding, Severity, Skip
from preflight.base.gaps import Gap
from preflight.check.decide import decide
from preflight.cluster.all_reduce import choose_backend, failure, ranks_sharing_cards, stragglers, summarize
from preflight.cluster.compare import TOPICS, difference_findings, find_differences, group_nodes, nodes_of
from preflight.cluster.record import AllReduce, Checked, ClusterReport, Member, RankFinding, Reduced
from preflight.matrix.load import load_matrix
from preflight.report.numbering import named
from preflight.rules.index import ids_tagged
from preflight.rules.judge import SEVERITY_ORDER

IDS = ("rank-stalled", "rank-check-failed", "ranks-share-gpu", "ranks-without-gpu", "all-reduce-failed", *TOPICS)

_STALL_FIX = "Look at that node's log, GPUs and file systems. If it is only slow, raise --timeout."


class RankAnswers(NamedTuple):
    world_size: int
    timeout: int
    members: Sequence[Member]
    reduced: Mapping[int, Reduced] | None = None  # None where no all-reduce was started
    lost_store: str | None = None  # the cause, where rank 0 took the store with it


def judge_cluster(answers: RankAnswers, ignore: Sequence[str] = (), *, strict: bool = False) -> ClusterReport:
    members = answers.members
    checks = {member.rank: member.checked for member in members if member.checked}
    nodes = nodes_of(members)
    differences = find_differences(nodes)
    if len(checks) < answers.world_size:  # a silent rank's card would be missing from its node's count
        differences = tuple(one for one in differences if one.topic != "nodes-differ-in-gpus")
    all_reduce = summarize(choose_backend(members), answers.reduced, answers.world_size)

    own = [
        *(_lost_store(answers) or _silent_ranks(answers) or _failed_all_reduce(answers, all_reduce)),
        *_failed_checks(members),
        *_misplaced_ranks(members, checks),
        *map(RankFinding, difference_findings(differences)),
    ]
    found = [one for one in own if one.finding.id not in ignore] + _once_each(checks, "findings")
    found.sort(key=lambda one: SEVERITY_ORDER[one.finding.severity])
    is_complete = len(checks) == answers.world_size and all_reduce.outcome == "ok"
    conclusion = decide([one.finding for one in found], _gaps(checks, is_complete=is_complete), strict=strict)
    return ClusterReport(
        verdict=conclusion.verdict,
        reasons=conclusion.reasons,
        world_size=answers.world_size,
        members=tuple(members),
        findings=tuple(found),
        ignored=(*(one for one in own if one.finding.id in ignore), *_once_each(checks, "ignored")),
        skipped=_skips(checks, all_reduce),
        groups=group_nodes(nodes),
        differences=differences,
        all_reduce=all_reduce,
    )


def _gaps(checks: Mapping[int, Checked], *, is_complete: bool) -> list[Gap]:
    gaps = [gap for checked in checks.values() for gap in checked.gaps]
    if not is_complete:
        gaps.append(Gap("all-reduce", "not every rank finished its check and the all-reduce", "Run it again."))
    if any(checked.verdict == "unknown" and not checked.gaps for checked in checks.values()):
        gaps.append(Gap("rank", "a rank's check gave unknown, and no reason", "Install one preflight on every node."))
    return list(dict.fromkeys(gaps))


def _lost_store(answers: RankAnswers) -> list[RankFinding]:
    if answers.lost_store is None:
        return []
    message = f"The ranks meet through rank 0, which stalled or can't be reached: {answers.lost_store}."
    fix = "Check that MASTER_ADDR names rank 0's node and that MASTER_PORT is open, then look at that node's log."
    return [RankFinding(Finding("rank-stalled", "error", message, fix), (0,))]


def _silent_ranks(answers: RankAnswers) -> list[RankFinding]:
    everyone, reduced = set(range(answers.world_size)), answers.reduced
    if reduced is None:
        absent = everyone.difference(member.rank for member in answers.members)
        busy = [member.rank for member in answers.members if not (member.checked or member.error)]
        stalls = {"never reached the others": sorted(absent), "did not finish the check": busy}
    elif len(reduced) < answers.world_size:
        stalls = {"stopped answering in the all-reduce": sorted(everyone.difference(reduced))}
    else:
        behind = stragglers(reduced)
        stalls = {f"held up the all-reduce, while {reduced[behind[0]].step}": behind} if behind else {}
    return [_stalled(ranks, what, answers) for what, ranks in stalls.items() if ranks]


def _stalled(ranks: Sequence[int], what: str, answers: RankAnswers) -> RankFinding:
    message = f"The job would hang: {named('rank', ranks)} {what} (the timeout is {answers.timeout} seconds)."
    return RankFinding(Finding("rank-stalled", "error", message, _STALL_FIX), tuple(ranks))


def _failed_all_reduce(answers: RankAnswers, all_reduce: AllReduce) -> list[RankFinding]:
    if answers.reduced is None or all_reduce.outcome == "ok":
        return []
    failed = tuple(rank for rank, one in answers.reduced.items() if one.error)
    return [RankFinding(failure(all_reduce.backend, answers.reduced, answers.timeout), failed)]


def _failed_checks(members: Sequence[Member]) -> Iterator[RankFinding]:
    ranks: dict[str, list[int]] = defaultdict(list)
    for member in members:
        if member.error:
            ranks[member.error].append(member.rank)
    for error, own in ranks.items():
        message = f"The job can't be read here: {error}"
        fix = "Put the model, the configs and the data at the same paths on every node."
        yield RankFinding(Finding("rank-check-failed", "error", message, fix), tuple(own))


def _misplaced_ranks(members: Sequence[Member], checks: Mapping[int, Checked]) -> Iterator[RankFinding]:
    sharing = ranks_sharing_cards(members)
    if sharing:
        ranks = tuple(sorted(rank for users in sharing for rank in users))
        severity: Severity = "error" if any(checks[rank].has_nccl for rank in ranks) else "warning"
        others = f", and {len(sharing) - 1} more GPUs are shared" if len(sharing) > 1 else ""
        effect = (
            'NCCL refuses that ("Duplicate GPU detected")'
            if severity == "error"
            else "Its memory must hold all of them"
        )
        message = f"{named('Rank', sharing[0])} would use the same GPU{others}. {effect}."
        fix = "Start one process for each visible GPU: torchrun --nproc-per-node gpu ..."
        yield RankFinding(Finding("ranks-share-gpu", severity, message, fix), ranks)

    without = tuple(rank for rank, checked in checks.items() if checked.lacks_gpu)
    if without and any(checked.card for checked in checks.values()):
        message = "There is no usable GPU here, though other ranks have one, so they can't form one NCCL group."
        fix = "Give every node its GPUs, or leave these nodes out."
        yield RankFinding(Finding("ranks-without-gpu", "error", message, fix), without)


def _once_each(checks: Mapping[int, Checked], field: str) -> list[RankFinding]:
    """Return each problem once. Where the ranks' sizes differ, those of the rank with least free memory are shown."""
    with_sizes = ids_tagged("sizes").union(entry.id for entry in load_matrix().bad if entry.explains_memory)
    with_cause = ids_tagged("gpu-memory")
    alike: dict[object, dict[int, Finding]] = defaultdict(dict)
    for rank, checked in checks.items():
        for finding in getattr(checked, field):
            message = "" if finding.id in with_sizes else finding.message
            cause = checked.memory_cause if finding.id in with_cause else ""
            alike[finding.id, finding.severity, message, cause][rank] = finding
    spreads = []
    for by_rank in alike.values():
        fullest = min(by_rank, key=lambda rank: _free_mib(checks[rank]))
        finding = by_rank[fullest]
        if any(other.message != finding.message for other in by_rank.values()):
            finding = finding._replace(message=f"{finding.message} These are the figures of rank {fullest}.")
        spreads.append(RankFinding(finding, tuple(by_rank)))
    return spreads


def _free_mib(checked: Checked) -> int:
    return (checked.card.free_mib or 0) if checked.card else 0


def _skips(checks: Mapping[int, Checked], all_reduce: AllReduce) -> dict[Skip, tuple[int, ...]]:
    ranks: dict[Skip, list[int]] = defaultdict(list)
    if all_reduce.outcome == "skipped":
        ranks[Skip("all-reduce", "not every rank was ready for it")] = []
    elif all_reduce.backend != "nccl" and any(checked.card for checked in checks.values()):
        ranks[Skip("nccl", "not every rank has a working GPU of its own and a torch with NCCL")] = []
    for rank, checked in checks.items():
        for skip in checked.skipped:
            ranks[skip].append(rank)
    return {skip: tuple(own) for skip, own in ranks.items()}
