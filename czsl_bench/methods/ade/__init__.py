"""ADE (Hao, Han and Wong, 2023): attention between images disentangles their primitives."""
