"""Word vectors for the toy dataset, so that a backbone without text needs no download."""

import torch

from czsl_bench.data.toy import ATTRS, OBJS


def write_word_vectors(folder, width=7):
    """Return the file, as a setting, and its vectors by name."""
    names = dict.fromkeys(ATTRS + OBJS)
    rows = torch.randn(len(names), width, generator=torch.Generator().manual_seed(0))
    vectors = dict(zip(names, rows, strict=True))
    path = folder / "vectors.txt"
    path.write_text("".join(f"{n} {' '.join(map(str, v.tolist()))}\n" for n, v in vectors.items()))
    return str(path), vectors
