"""A stand-in for a GPU. Tensors stay on the CPU, but those that were put on it are held to a real device's rules."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

# These take tensors of the CPU beside those of a device.
_MIXING = {"copy_", "__setitem__", "__set__", "_has_compatible_shallow_copy_type", "__getitem__"}


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_on_stand_in", False)


def _tensors(values):
    return [each for each in tree_leaves(values) if torch.is_tensor(each)]


class StandInDevice(TorchFunctionMode):
    """It holds for the thread that enters it."""

    def __init__(self, kind):
        super().__init__()
        self._device = torch.device(kind)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "_parse_to" or (name == "device" and not _tensors(args)):
            return function(*args, **kwargs)
        given = _tensors((args, kwargs))
        is_there = any(map(_is_there, given))
        if function == torch.Tensor.device.__get__ and is_there:
            return self._device
        if is_there and name in ("numpy", "__array__"):
            raise TypeError(f"{name} of a tensor on {self._device}")
        is_index_there = name == "__getitem__" and is_there and not _is_there(args[0])
        if is_index_there or (name not in _MIXING and is_there and any(t.ndim and not _is_there(t) for t in given)):
            raise RuntimeError(f"{name} got tensors on {self._device} and on the CPU")

        named = [kwargs.get("device"), *(args[1:2] if name == "to" else ()), *["cpu"] * (name == "cpu")]
        target = next((torch.device(each).type for each in named if isinstance(each, str | torch.device)), None)
        args, kwargs = tree_map(self._as_cpu, (args, kwargs))
        result = function(*args, **kwargs)
        if target and torch.is_tensor(result) and _is_there(result) != (target == self._device.type):
            result = result.clone()
        if name != "copy_" and (target == self._device.type or (is_there and not target)):
            for tensor in _tensors(result):
                if tensor.dtype == torch.float64 and self._device.type == "mps":
                    raise TypeError(f"{name} gives float64, which MPS lacks")
                tensor.untyped_storage().is_on_stand_in = True
        return result

    def _as_cpu(self, value):
        is_device = isinstance(value, str | torch.device) and str(value) == self._device.type
        return "cpu" if is_device else value
