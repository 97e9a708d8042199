"""What one finding id means. `check`, `explain` and docs/rules.md all take its words from here."""

from __future__ import annotations

from typing import NamedTuple

from preflight.base.findings import Finding, Severity, Skip

ASSUMED_SETTINGS = "the assumed settings are the real ones"
THAT_REVISION = "the job downloads such a revision of the model"


class Problem(NamedTuple):
    """It declares one finding id.

    The cause and the fix are general: they must read well under a crash log, where the job is unknown.
    """

    id: str
    cause: str
    fix: str = ""  # empty for a note that needs no action
    log_advice: str = ""  # `explain` adds it to the fix, for what a check would have ruled out or worked out
    sources: tuple[str, ...] = ()

    def finding(
        self,
        severity: Severity,
        message: str | None = None,
        fix: str | None = None,
        *,
        sources: tuple[str, ...] | None = None,
        wants: tuple[str, ...] = (),
        fails_if: str = "",
    ) -> Finding:
        """Return a finding with the declared cause, fix and sources, except where more exact ones are given.

        With `wants` the fix stays empty, and the judge fills in the install command. `fails_if` is for a failure
        that is certain if a guess is right. It counts only on a warning, which then keeps the verdict from being go.
        """
        if fix is None:
            fix = "" if wants else self.fix
        fails_if = fails_if if severity == "warning" else ""
        return Finding(self.id, severity, message or self.cause, fix, sources or self.sources, wants, fails_if)

    def skip(self, reason: str) -> Skip:
        return Skip(self.id, reason)
