"""Wording that the messages about datasets share."""

from collections.abc import Sequence


def some_of(items: Sequence[str], shown: int = 5) -> str:
    """Name the first few of many things."""
    more = f"; and {len(items) - shown:,} more" if len(items) > shown else ""
    return "; ".join(items[:shown]) + more
