"""Building a user's own network or encoder from its import path."""

import importlib
from collections.abc import Callable

import torch
from torch import nn

from unfed.errors import InputError

type Builder = Callable[..., object]


def find_builder(path: str | None) -> Builder | None:
    """The function that `package.module:function` names in the project that is open."""
    if path is None:
        return None
    module_name, _, function = path.partition(":")
    try:
        builder: Builder = getattr(importlib.import_module(module_name), function)
    except Exception as error:
        raise InputError(
            f"Can't build the model {path}: {error}. It must be importable from the project's folder."
        ) from error
    return builder


def build_own(path: str, builder: Builder, input_shape: tuple[int, ...], **more: int) -> nn.Module:
    call = f"{path.partition(':')[2]}({', '.join(['input_shape', *more])})"
    try:
        module = builder(input_shape, *more.values())
    except Exception as error:
        raise InputError(
            f"Can't build the model {path}: {error}. {call} must return an nn.Module."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"In {path}, {call} must return an nn.Module, not a {type(module).__name__}.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        with torch.no_grad():
            module.eval()(torch.zeros(2, *input_shape))
    return module.float().cpu()
