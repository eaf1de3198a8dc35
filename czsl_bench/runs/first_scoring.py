"""Keeps a model's closed-world figures when the model is scored again.

Another release or machine rounds otherwise, which on a small split can move a figure by points.
"""

import shutil
from contextlib import suppress
from typing import NamedTuple

from czsl_bench.errors import DataError
from czsl_bench.records import Record, RunRecord
from czsl_bench.runs.finding import is_made_by, locate
from czsl_bench.runs.folder import RunFolder
from czsl_bench.runs.plan import RunPlan
from czsl_bench.runtime.files import atomic_path

_BY_WORLD = ("worlds", "validation", "selection", "curves", "groups")


class FirstScoring(NamedTuple):
    folder: RunFolder
    record: Record

    def kept_in(self, record: Record) -> RunRecord:
        """Return `record` with this closed world, and with the search that chose its settings."""
        first, fields = self.record.as_dict(), record.as_dict()
        for key in _BY_WORLD:
            if first.get(key):
                fields[key]["closed"] = first[key]["closed"]
        if self.record.tuning:
            fields.setdefault("tuning", first["tuning"])
        return RunRecord.model_validate(fields)

    def copy_images(self, folder: RunFolder) -> None:
        with atomic_path(folder.images("closed")) as temporary:
            shutil.copyfile(self.folder.images("closed"), temporary)


def first_scoring(plan: RunPlan, record: Record, world: str | None) -> FirstScoring | None:
    """Return the run that has scored the closed world of a model which was not trained again.

    That is the plan's own, or the one that its command made under the earlier default mask.
    `world` is None unless the method trains once per world.
    """
    earlier = plan.identity.with_earlier_mask().spellings()
    for folder in [plan.folder, *(locate(plan.out, form) for form in earlier)]:
        with suppress(DataError):
            first = folder.record()
            if not first or "closed" not in first.worlds or not folder.images("closed").exists():
                continue
            has_model = not first.trained_parameters or folder.model(world).checkpoint.exists()
            is_alike = (
                is_made_by(first, plan.identity) and first.transductive == record.transductive
            )
            if has_model and is_alike:
                return FirstScoring(folder, first)
    return None
