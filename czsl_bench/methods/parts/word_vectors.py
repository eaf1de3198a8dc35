"""A vector for each attribute and object, from where `method.word_vectors` says."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import Backbone, Task, portable_name, read_word_vectors, require, user_path

FROM_BACKBONE = "backbone"
_NORM = 3.0  # about that of word2vec's vectors, which the papers' rates were chosen for


class WordVectors(NamedTuple):
    attrs: Tensor  # [A, W]
    objs: Tensor  # [O, W]
    side_information: tuple[str, ...]


def require_word_vectors(source: str) -> None:
    """Refuse a source that is not there; call it from a config's `__post_init__`."""
    found = source == FROM_BACKBONE or user_path(source).is_file()
    require(found, "method.word_vectors", source, f"{FROM_BACKBONE}, or a text file of vectors")


def load_word_vectors(source: str, backbone: Backbone, task: Task) -> WordVectors:
    """Read a file's vectors as they are, or have the pristine text tower encode the names."""
    names = task.attrs + task.objs
    if source == FROM_BACKBONE:
        vectors = backbone.name_vectors(names)
        # Text features crowd into a narrow cone; only their differences tell names apart.
        vectors = _NORM * F.normalize(vectors - vectors.mean(dim=0), dim=1)
        origin = f"text tower of {portable_name(backbone.name_reader)}"
    else:
        path = user_path(source).absolute()
        vectors, origin = read_word_vectors(path, names), portable_name(str(path))
    attrs, objs = vectors.split([task.num_attrs, task.num_objs])
    return WordVectors(attrs, objs, (f"word vectors: {origin}",))
