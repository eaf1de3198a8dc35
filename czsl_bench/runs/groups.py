"""The accuracy on test images, by whether training showed their pair, attribute and object."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from czsl_bench.data.layout import Dataset
from czsl_bench.evaluation import Evaluation


def group_fields(dataset: Dataset, tests: Mapping[str, Evaluation]) -> dict[str, Any]:
    """Return a record's `groups` by world, or nothing if training shows every name."""
    attr_idx, obj_idx = dataset.train.labels.unbind(dim=1)
    if (len(attr_idx.unique()), len(obj_idx.unique())) == (len(dataset.attrs), len(dataset.objs)):
        return {}
    return {"groups": {world: _accuracies(dataset, test) for world, test in tests.items()}}


def _accuracies(dataset: Dataset, test: Evaluation) -> dict[str, float]:
    """Return the accuracy of each group that has images, at the bias of the best `exact` H."""
    bias, labels, trained = test.bias["exact"], dataset.test.labels, dataset.train.labels
    is_right = np.where(test.seen, bias < test.breakpoints, bias > test.breakpoints)
    attr_seen, obj_seen = (np.isin(labels[:, i], trained[:, i]) for i in (0, 1))
    groups = {
        "seen": test.seen,
        "unseen_pair": ~test.seen & attr_seen & obj_seen,
        "unseen_attr": ~test.seen & ~attr_seen & obj_seen,
        "unseen_obj": ~test.seen & attr_seen & ~obj_seen,
        "unseen_both": ~test.seen & ~attr_seen & ~obj_seen,
    }
    return {name: float(is_right[rows].mean()) for name, rows in groups.items() if rows.any()}
