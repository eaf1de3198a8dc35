"""Grouping and intersection that keep the order of the input."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items, keeping the order in which keys and items first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def in_all(groups: Iterable[Collection[T]]) -> list[T]:
    """Return the items that every group has, in the order of the first."""
    first, *others = groups
    return [item for item in first if all(item in group for group in others)]
