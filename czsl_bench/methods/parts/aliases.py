"""`method.aliases`: a list of "label=words", which gives some labels other words in prompts."""

from collections.abc import Sequence
from dataclasses import replace

from czsl_bench.api import ConfigError, Task, did_you_mean, require

SIDE_INFORMATION = ("renamed labels",)


def require_aliases(aliases: Sequence[str]) -> None:
    """Refuse an alias that lacks its label or its words."""
    written = all(label and words for label, words in _by_label(aliases).items())
    require(written, "method.aliases", aliases, "a list like ['Faux.Fur=fake fur']")


def renamed(task: Task, aliases: Sequence[str]) -> Task:
    """Return the task with each alias in place of its label."""
    labels, words = task.attrs + task.objs, _by_label(aliases)
    if unknown := [label for label in words if label not in labels]:
        raise ConfigError(
            f"method.aliases renames {unknown[0]!r}, which is no attribute or object of the "
            f"dataset.{did_you_mean(unknown[0], labels)} Correct it, or set method.aliases=[]."
        )
    names = tuple(words.get(label, label) for label in labels)
    return replace(task, attrs=names[: task.num_attrs], objs=names[task.num_attrs :])


def _by_label(aliases: Sequence[str]) -> dict[str, str]:
    parts = (alias.partition("=") for alias in aliases)
    return {label.strip(): words.strip() for label, _, words in parts}
