"""A vector for each attribute and object, from the source in `method.word_vectors`."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from czsl_bench.api import Backbone, Task, portable_name, read_word_vectors, require, user_path

FROM_BACKBONE = "backbone"
_NORM = 3.0  # about the norm of word2vec's vectors, for which the papers chose their learning rates


class WordVectors(NamedTuple):
    attrs: Tensor  # [A, W]
    objs: Tensor  # [O, W]
    side_information: tuple[str, ...]


def require_word_vectors(source: str) -> None:
    """Raise unless `source` is "backbone" or a file. Call it from a config's `__post_init__`."""
    found = source == FROM_BACKBONE or user_path(source).is_file()
    require(found, "method.word_vectors", source, f"{FROM_BACKBONE}, or a text file of vectors")


def load_word_vectors(source: str, backbone: Backbone, task: Task) -> WordVectors:
    """Read a file's vectors as they are, or encode the names with the pretrained text tower."""
    names = task.attrs + task.objs
    if source == FROM_BACKBONE:
        vectors = backbone.name_vectors(names)
        # All text features point in nearly one direction, so their mean is subtracted.
        vectors = _NORM * F.normalize(vectors - vectors.mean(dim=0), dim=1)
        origin = f"text tower of {portable_name(backbone.name_reader)}"
    else:
        path = user_path(source).absolute()
        vectors, origin = read_word_vectors(path, names), portable_name(str(path))
    attrs, objs = vectors.split([task.num_attrs, task.num_objs])
    return WordVectors(attrs, objs, (f"word vectors: {origin}",))


def random_vectors(width: int, task: Task) -> WordVectors:
    """Return vectors that know no words, as placeholders for a checkpoint's."""
    attrs, objs = (torch.randn(count, width) for count in (task.num_attrs, task.num_objs))
    return WordVectors(attrs, objs, ())
