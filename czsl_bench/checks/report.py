"""What the checks found."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

Status = Literal["passed", "failed", "does not apply", "skipped"]


class Fault(Exception):
    """Raised by a check: what it saw, and the likely cause."""

    def __init__(self, seen: str, cause: str) -> None:
        super().__init__(f"{seen} {cause}")
        self.seen, self.cause = seen, cause


@dataclass(frozen=True)
class Finding:
    """One check of one method on one backbone."""

    method: str
    origin: str  # names the plugin
    backbone: str
    world: str | None  # of a method that trains per world
    check: str
    status: Status
    seen: str = ""
    cause: str = ""

    @property
    def heading(self) -> str:
        world = f", {self.world} world" if self.world else ""
        return f"Method {self.method!r} of {self.origin} on {self.backbone}{world}"


@dataclass(frozen=True)
class Report:
    """All findings. It is true if no check failed, and prints as the command does."""

    findings: tuple[Finding, ...]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "failed"]

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        lines = []
        for heading, group in groupby(self.findings, lambda finding: finding.heading):
            lines.append(heading)
            findings = list(group)
            for status in ("passed", "does not apply", "skipped"):
                if names := [f.check for f in findings if f.status == status]:
                    why = " until the failure is mended" if status == "skipped" else ""
                    lines.append(f"  {status}{why}: {', '.join(names)}")
            for f in findings:
                if f.status == "failed":
                    lines += [f"  FAILED {f.check}: {f.seen}", f"    Likely cause: {f.cause}"]
        passed = sum(finding.status == "passed" for finding in self.findings)
        return "\n".join([*lines, f"{passed} passed, {len(self.failures)} failed."])


def some(names: Collection[str], most: int = 4) -> str:
    """List names for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more
