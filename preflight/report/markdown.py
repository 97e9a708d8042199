"""The report as a folded block for an issue, made from its JSON, so that it shows nothing that the JSON hides.

Whatever a user wrote stands in code, the only place where GitHub makes no mention, link or markup of it.
"""

from __future__ import annotations

import html
import json
import re
from typing import Any, Iterable, Mapping

from preflight.base.findings import Finding, Skip
from preflight.base.libraries import libraries_with
from preflight.base.units import counted, size
from preflight.report.problems import finding_lines
from preflight.report.skips import skips_in_words
from preflight.report.text import Console, listed, safe

LIMIT = 60_000  # GitHub takes 65,536 characters in one comment, and its author needs some

_LONGEST_FENCE = 10_000
_LONGEST_CELL = 200
_MOST_CELLS = 16
_CONSOLE = Console(width=100)
_WORKED_OUT_AGAIN = ("reasons", "answers", "gaps", "findings", "ignored", "skipped", "passed", "memory", "job_origins")
_TOO_LONG = "The JSON is too long for a comment. Attach the file that `--output report.json` writes."

Content = Mapping[str, Any]


def report_markdown(content: Content) -> str:
    sections = (_job(content), _findings(content), _run(content), _memory(content), _machine(content["machine"]))
    start = "\n\n".join([f"<details>\n<summary>{_summary(content)}</summary>", *filter(None, sections)])
    least = {key: value for key, value in content.items() if key not in _WORKED_OUT_AGAIN}
    blocks = (f"{start}\n\n{ending}\n\n</details>" for ending in (_json(content), _json(least), _TOO_LONG))
    return next(block for block in blocks if len(block) <= LIMIT or _TOO_LONG in block)


def _summary(content: Content) -> str:
    subject = "this environment"
    if content["model"]:
        subject = f"<code>{html.escape(_clipped(content['model']['name']))}</code>"
    severities = [finding["severity"] for finding in content["findings"]]
    counts = [counted(severities.count(kind), kind) for kind in ("error", "warning") if kind in severities]
    if content.get("crash"):
        counts.append("the script crashed")
    return ", ".join([f"preflight: <b>{content['verdict'].upper()}</b> for {subject}", *counts])


def _job(content: Content) -> str:
    command = content["request"]["command"]
    said = [
        f"{name}={content['job'][name]}" for name in content["request"]["said"] if content["job"].get(name) is not None
    ]
    lines = [*map(safe, command.splitlines()), ""] if command else []
    return _section("Job", [*lines, *_CONSOLE.wrap(said, 0)])


def _findings(content: Content) -> str:
    findings = [Finding(one["id"], one["severity"], one["message"], one["fix"]) for one in content["findings"]]
    lines = finding_lines(findings, _CONSOLE) or ["No problem was found."]
    doubts = [one for one in content["reasons"] if content["verdict"] == "unknown"]
    lines += _CONSOLE.row("Unknown", *(f"{one['reason']}. {one['next_step']}" for one in doubts))
    lines += _CONSOLE.row("Ignored", ", ".join(dict.fromkeys(one["id"] for one in content["ignored"])))
    skips = [Skip(one["id"], one["reason"]) for one in content["skipped"]]
    lines += _CONSOLE.row("Skipped", *skips_in_words(skips, [one["reason"] for one in doubts], "the JSON says which"))
    return _section("Findings", lines)


def _memory(content: Content) -> str:
    memory = content["memory"]
    if memory is None:
        return ""
    figures = {
        "Loading": memory["load_peak_mib"],
        "Peak tensors": memory["peak_allocated_mib"],
        "With overhead": memory["required_mib"],
        "Free": memory["available_mib"],
    }
    cells = ["unknown" if mib is None else size(mib) for mib in figures.values()]
    return "**Predicted memory**\n\n" + _table([*figures, "Fit"], [[*cells, memory["fit"]]])


def _run(content: Content) -> str:
    lines = []
    if rehearsal := content.get("rehearsal"):
        lines += _CONSOLE.row("Trial", listed(f"{stage['name']} {stage['outcome']}" for stage in rehearsal["stages"]))
    measured = content.get("measured") or (rehearsal and rehearsal["memory"])
    if measured and measured.get("peak_allocated_mib"):
        lines += _CONSOLE.row("Measured", f"{size(float(measured['peak_allocated_mib']))} of tensors at the peak")
    crash = content.get("crash") or {}
    if error := crash.get("error"):
        lines += _CONSOLE.row("Crash", f"{error.get('type')}: {error.get('message')}", str(error.get("place") or ""))
    for cause in filter(None, crash.get("causes") or ()):
        lines += _CONSOLE.row("  cause", f"{cause.get('cause')} ({cause.get('confidence')}) [{cause.get('id')}]")
    return _section("When it ran", lines)


def _machine(machine: Content) -> str:
    packages, gpus = machine.get("packages", {}), machine.get("gpus")
    system = [machine.get("os"), machine.get("arch"), *(name for name in ("wsl", "container") if machine.get(name))]
    cards = [_card(gpu) for gpu in gpus or ()]
    rows: dict[str, list[Any]] = {
        "System": system,
        "Python": [machine.get("python"), machine.get("installer")],
        "Libraries": [f"{name} {packages[name]}" for name in libraries_with("shown") if name in packages],
        "GPUs (assumed)" if machine.get("gpu_assumed") else "GPUs": (
            [f"{cards.count(card)} x {card}" for card in dict.fromkeys(cards)]
            or ["unknown" if gpus is None else "none"]
        ),
        "Driver": [machine.get("driver") or machine.get("nvml_fault")],
        "nvcc": [machine.get("nvcc")],
        "RAM": [machine.get("ram_mib") and size(machine["ram_mib"])],
        "Variables": [f"{name}={value}" for name, value in machine.get("env", {}).items()],
    }
    cells = {label: ", ".join([_code(text) for text in texts if text][:_MOST_CELLS]) for label, texts in rows.items()}
    return _table(["Machine", ""], [[label, cell] for label, cell in cells.items() if cell])


def _card(gpu: Content) -> str:
    name = gpu.get("name", "unnamed")
    return f"{name} ({size(gpu['total_mib'])})" if "total_mib" in gpu else str(name)


def _json(content: Content) -> str:
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in content.items()]
    fence = _fence("{" + ",\n".join(lines) + "}", "json")
    title = "JSON: save this comment as a file, and pass it to <code>preflight check --machine</code>"
    return f"<details>\n<summary>{title}</summary>\n\n{fence}\n\n</details>"


def _section(title: str, lines: list[str]) -> str:
    text = re.sub("`{100,}", "`...`", "\n".join(lines).strip("\n"))  # the fence would be as long again, twice
    if len(text) > _LONGEST_FENCE:
        text = text[:_LONGEST_FENCE] + "\n..."
    return f"**{title}**\n\n{_fence(text, 'text')}" if text else ""


def _fence(text: str, language: str) -> str:
    marks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{marks}{language}\n{text}\n{marks}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _code(text: str) -> str:
    text = _clipped(text)
    if "`" not in text and "|" not in text:
        return f"`{text}`"
    return (
        "<code>" + re.sub(r"[^A-Za-z0-9 ]", lambda mark: f"&#{ord(mark[0])};", text[: _LONGEST_CELL // 4]) + "</code>"
    )


def _clipped(text: str) -> str:
    text = safe(text)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
