"""A CUDA device for a machine that has none, which refuses tensors on the wrong device.

Fake tensors have a device but no values, and training needs values. So the values stay on the CPU,
marked with their device, and fake tensors decide whether an operation may mix the two devices.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from ccr_ray.method.trainers.graph import GraphTrainer

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_PROPERTIES = {
    torch.Tensor.device.__get__: GPU,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
}
_ONLY_ON_A_CPU = {"numpy", "__array__"}
_ANY_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = torch.device(device).type == "cuda"
        return generator

    def __init__(self, device="cpu"):
        pass


def _on_gpu(tensor):
    """The mark is on the storage, which views and parameters share."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _check_indexing(tensor, index, value=None):
    """Fake tensors do not check this. CPU indices go with any tensor, and a slice copies."""
    indices = [part for part in _tensors(index) if part.dim()]
    others = [part for part in indices if _on_gpu(part)]
    others += [part for part in _tensors(value) if indices and part.dim()]
    if any(_on_gpu(part) != _on_gpu(tensor) for part in others):
        raise RuntimeError("An index or a value is on another device than the indexed tensor.")


def _check_mixing(func, args, kwargs):
    def fake(x):
        if not isinstance(x, torch.Tensor):
            return x
        return torch.empty(x.shape, dtype=x.dtype, device=GPU if _on_gpu(x) else CPU)

    if func.__name__ in ("__getitem__", "__setitem__"):
        _check_indexing(*args)
        return
    with FakeTensorMode():
        func(*tree_map(fake, args), **tree_map(fake, kwargs))


class _SimulatedGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if func in _PROPERTIES and _on_gpu(args[0]):
            return _PROPERTIES[func]
        if name in ("to", "cpu", "cuda"):
            return _moved(name, *args, **kwargs)
        given = _tensors((args, kwargs))
        places = {_on_gpu(tensor) for tensor in given}
        if name in _ONLY_ON_A_CPU and True in places:
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        if len(places) > 1 and name not in _ANY_DEVICES:
            _check_mixing(func, args, kwargs)
        on_gpu = True in places
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            if name in ("as_tensor", "asarray"):
                return _moved("to", func(*args, **kwargs), GPU if on_gpu else CPU)
        if (generator := kwargs.get("generator")) and generator.on_gpu != on_gpu:
            raise RuntimeError("The generator is on another device than the tensor.")
        result = func(*args, **kwargs)
        old = {id(tensor.untyped_storage()) for tensor in given}
        for tensor in _tensors(result):
            if on_gpu and id(tensor.untyped_storage()) not in old:
                tensor.untyped_storage().on_gpu = True
        return result


def _moved(method, tensor, *args, copy=False, **kwargs):
    device, dtype, *_ = torch._C._nn._parse_to(*(args if method == "to" else [method]), **kwargs)
    if args and isinstance(args[0], torch.Tensor):
        on_gpu = _on_gpu(args[0])
    else:
        on_gpu = _on_gpu(tensor) if device is None else device.type == "cuda"
    result = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != _on_gpu(tensor))
    result.untyped_storage().on_gpu = on_gpu
    return result


@contextmanager
def simulated_gpu():
    """Yields the device. In place of a CUDA graph, the step runs each time."""
    with pytest.MonkeyPatch.context() as patch, _SimulatedGpu():
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
        patch.setattr(GraphTrainer, "_capture", lambda self: SimpleNamespace(replay=self._step))
        yield GPU
