"""A device that computes on the CPU, and is as strict as CUDA about where tensors are.

Registering it changes torch for the whole process, so only a process of its own imports this.
"""

import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def device(self, index):
        return torch.device("cpu")


backend_registration._setup_privateuseone_for_python_backend("fake", Backend())
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("fake:0")

# CUDA takes indices from the CPU, and waits while it copies them.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their result, or its shape, depends on the values.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.unique_dim, aten.bincount}
WAITING |= {aten.masked_select, aten.equal, aten._linalg_check_errors}

waits = []  # where the CPU would have waited for a GPU


def note_wait(cause):
    own = [frame for frame in traceback.extract_stack() if "czsl_bench" in frame.filename]
    waits.append(f"{cause} in {own[-1].filename if own else '?'}")


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        tensor.held = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["held"])

    def tolist(self):
        return self.cpu().tolist()


def is_left_behind(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, OnDevice) and value.ndim > 0


def check_devices(func, args, kwargs):
    kind, leaves = func.overloadpacket, tree_leaves((args, kwargs))
    if kind in (aten._to_copy, aten.copy_):
        source = args[kind is aten.copy_]
        target = args[0].device if kind is aten.copy_ else kwargs.get("device", source.device)
        crosses = source.device.type != torch.device(target).type
        if crosses and not (kwargs.get("non_blocking") or args[2:] == (True,)):
            note_wait("a copy")
        return
    if kind in INDEXING and isinstance(args[0], OnDevice):
        indices = [index for index in args[1] if index is not None]
        if any(is_left_behind(index) or index.dtype == torch.bool for index in indices):
            note_wait("an index")
        leaves = args[2:]
    if kind in WAITING:
        note_wait(str(kind))
    if any(map(is_left_behind, leaves)) and "device" not in kwargs:
        raise RuntimeError(f"{func} expects all tensors on one device, and one is on the CPU")


def run(func, args, kwargs):
    check_devices(func, args, kwargs)
    stays = torch.device(kwargs.get("device") or DEVICE).type == DEVICE.type
    plain_args, plain_kwargs = tree_map(
        lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs)
    )
    if "device" in kwargs:
        plain_kwargs["device"] = torch.device("cpu")
    result = func(*plain_args, **plain_kwargs)
    if not stays or (func is aten.copy_.default and not isinstance(args[0], OnDevice)):
        return result
    wrapped = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, result)
    return return_and_correct_aliasing(func, args, kwargs, wrapped)


class Factories(TorchDispatchMode):
    """Catches what makes a tensor on the device, or copies one to it."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        makes_one = torch.device(kwargs.get("device") or "cpu").type == DEVICE.type
        if makes_one or any(isinstance(x, OnDevice) for x in tree_leaves((args, kwargs))):
            return run(func, args, kwargs)
        return func(*args, **kwargs)


class PythonValues(TorchFunctionMode):
    """Catches what turns Python's numbers into a tensor on the device, which skips dispatch."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            return func(*args, **(kwargs | {"device": None})).to(kwargs["device"])
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = (args[0], *map(as_tensors, args[1:]))
            if func is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
                args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return func(*args, **kwargs)


def as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(as_tensors, index))
    return torch.tensor(index) if isinstance(index, list) and index else index
