"""Checks that a method's scores can be trusted; `assert_passes` is for a plugin's own tests."""

from czsl_bench.checks.report import Finding, Report
from czsl_bench.checks.runner import assert_passes, check

__all__ = ["Finding", "Report", "assert_passes", "check"]
