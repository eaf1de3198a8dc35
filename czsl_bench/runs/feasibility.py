"""Gets the open world's feasibility scores from the source that `eval.feasibility` names."""

from pathlib import Path

from torch import Tensor

from czsl_bench.backbones.towers import Backbone
from czsl_bench.config import FEASIBILITIES
from czsl_bench.data.layout import Dataset
from czsl_bench.data.limits import check_open_world
from czsl_bench.data.word_vectors import read_word_vectors
from czsl_bench.errors import ConfigError, DataError, did_you_mean
from czsl_bench.evaluation.feasibility import feasibility_from_vectors, load_feasibility
from czsl_bench.evaluation.feasibility_files import SUFFIXES as SCORE_SUFFIXES
from czsl_bench.runtime.files import cache_root, portable_name, shipped_folder, user_path

GLOVE_FILE = "glove.6B.300d.txt"


def feasibility_file(source: str, dataset: Dataset) -> Path | None:
    """Return the file that `source` reads, if it reads one."""
    if source == "glove":
        shipped = shipped_folder("_cards", "datasets") / f"files/{dataset.name}-feasibility.json"
        if shipped.is_file():
            return shipped
        folders = (dataset.folder.parent, dataset.folder.parent / "glove", cache_root() / "glove")
        for folder in folders:
            if (folder / GLOVE_FILE).is_file():
                return folder / GLOVE_FILE
        raise DataError(
            f"The open world of {dataset.name} needs the GloVe vectors, and {GLOVE_FILE} is not in "
            f"{' or '.join(map(str, folders))}. Fetch it with `czsl-bench data download glove "
            f"--data-root {dataset.folder.parent}`, give another file as eval.feasibility=FILE, "
            "or use eval.feasibility=backbone or --worlds closed."
        )
    if source in FEASIBILITIES:
        return None
    if not (path := user_path(source)).is_file():
        raise ConfigError(
            f"eval.feasibility={source} is no file.{did_you_mean(source, FEASIBILITIES)} "
            f"Set it to {', '.join(FEASIBILITIES)}, or a file of scores or word vectors."
        )
    return path


def load_source(
    source: str, dataset: Dataset, backbone: Backbone
) -> tuple[Tensor | None, dict[str, str | None]]:
    """Return feasibility [A, O], and what the record says of it. `backbone` must be pristine."""
    if source == "none":
        return None, {"source": "none", "name": None}
    check_open_world(len(dataset.attrs), len(dataset.objs), dataset.name)
    shape, seen = (len(dataset.attrs), len(dataset.objs)), dataset.train.pairs
    names, path = dataset.attrs + dataset.objs, feasibility_file(source, dataset)
    name = portable_name(str(path) if path else backbone.name_reader)
    if path and path.suffix.lower() in SCORE_SUFFIXES:
        scores = load_feasibility(path, *shape, seen, dataset.attrs, dataset.objs)
        kind = "scores"
    else:
        vectors = read_word_vectors(path, names) if path else backbone.name_vectors(names)
        attr_vectors, obj_vectors = vectors.split(shape)
        scores, kind = feasibility_from_vectors(attr_vectors, obj_vectors, seen), "vectors"
    return scores.view(shape), {"source": source if source in FEASIBILITIES else kind, "name": name}
