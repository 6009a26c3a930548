"""Determinism: fixing every setting of the process that can change the last bits of a result.

A sum that is shared between threads is rounded differently for each number of threads. So every
operation runs on one thread, and `parallel.spread` fills the cores with whole pieces of work.
"""

# ruff: noqa: NPY002

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_counting = threading.Lock()
_users = 0
_callers_settings = ExitStack()
# Initial weights and dropout masks come from generators that all threads share.
_generators = threading.RLock()


@contextmanager
def pinned() -> Iterator[None]:
    """Single precision on one thread, whatever the caller has set. The caller's settings come back afterwards."""
    global _users
    with _counting:
        if not _users:
            _pin_process(_callers_settings)
        _users += 1
    try:
        with ExitStack() as undo:
            _pin_thread(undo)
            yield
    finally:
        with _counting:
            _users -= 1
            if not _users:  # until then, another thread still relies on the pinned ones
                _callers_settings.close()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python, since a user's module may draw from any."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _generators, pinned(), torch.random.fork_rng(devices=gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


def generator_states() -> tuple[object, ...]:
    """Equal before and after any work that drew no random number."""
    numpy = [np.asarray(part).tolist() for part in np.random.get_state()]
    return torch.get_rng_state().tolist(), numpy, random.getstate()


def _pin_process(undo: ExitStack) -> None:
    backends: Any = torch.backends
    _change(undo, torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
    _change(undo, partial(setattr, backends.mkldnn, "enabled"), backends.mkldnn.enabled, True)
    undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
    _pin_precision(undo)
    if torch.cuda.is_available():
        _pin_gpu(undo)


def _pin_gpu(undo: ExitStack) -> None:
    """Kernels that add in a fixed order, in full single precision. PyTorch warns of an operation that has none."""
    backends: Any = torch.backends
    cudnn, tf32 = backends.cudnn, True
    with suppress(RuntimeError):  # raised if the caller has made it disagree with the tree of precisions
        tf32 = cudnn.allow_tf32
    for node in (cudnn, cudnn.conv, cudnn.rnn):
        undo.callback(setattr, node, "fp32_precision", node.fp32_precision)
        node.fp32_precision = "none"
    # Through this older setting, which `torch.export` reads and holds against the tree.
    cudnn.allow_tf32 = False
    undo.callback(setattr, cudnn, "allow_tf32", tf32)
    _change(undo, partial(setattr, cudnn, "benchmark"), cudnn.benchmark, False)
    _change(undo, partial(setattr, cudnn, "deterministic"), cudnn.deterministic, True)
    # The backward pass of this kind of attention adds in any order. The other fused kinds take no float32.
    _change(undo, backends.cuda.enable_mem_efficient_sdp, backends.cuda.mem_efficient_sdp_enabled(), False)
    if not torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True, warn_only=True)
        undo.callback(torch.use_deterministic_algorithms, False)


def _pin_precision(undo: ExitStack) -> None:
    """PyTorch has a tree of float32 precisions, and a single matmul setting that writes to it."""
    backends: Any = torch.backends
    matmul = "highest"
    with suppress(RuntimeError):  # raised if the caller has made the two disagree
        matmul = torch.get_float32_matmul_precision()
    mkldnn = backends.mkldnn
    # The root comes first, so that what inherits from it goes on doing so afterwards.
    for node in (backends, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
        undo.callback(setattr, node, "fp32_precision", node.fp32_precision)
        node.fp32_precision = "none"
    _change(undo, torch.set_float32_matmul_precision, matmul, "highest")


def _pin_thread(undo: ExitStack) -> None:
    _change(undo, torch.set_num_threads, torch.get_num_threads(), 1)
    _change(undo, torch.set_flush_denormal, sys.float_info.min / 2 == 0, False)
    undo.enter_context(torch.inference_mode(False))
    undo.enter_context(torch.enable_grad())
    for device in ("cpu", "cuda"):
        _change(undo, partial(torch.set_autocast_enabled, device), torch.is_autocast_enabled(device), False)
    if torch.get_default_device().type != "cpu":
        undo.enter_context(torch.device("cpu"))


def _change(undo: ExitStack, setter: Callable[[Any], object], current: object, wanted: object) -> None:
    if current != wanted:
        setter(wanted)
        undo.callback(setter, current)


@cache
def _libraries() -> ThreadpoolController:
    """Cached, as it takes milliseconds to find NumPy's BLAS among the loaded libraries."""
    return ThreadpoolController()
