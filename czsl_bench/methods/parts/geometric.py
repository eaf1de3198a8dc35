"""What the graph takes from torch_geometric, which is slow to import and so loads on first use."""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # from torch_geometric
    from torch_geometric.nn import SimpleConv
    from torch_geometric.utils import scatter, softmax, to_torch_csr_tensor

__all__ = ["scatter", "softmax", "to_torch_csr_tensor", "weighted_sum"]

weighted_sum = SimpleConv("sum")  # built once: construction is slow, and it has no parameters
