"""Training on a GPU, where a small batch's step spends its time on launching kernels, not on running them."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]

# A graph's memory goes back to its pool only while another graph holds that pool.
_latest: deque[torch.cuda.CUDAGraph] = deque(maxlen=1)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """So that a resumed run and a retrain give the same bits. Graphs also need a stream of their own."""
    if device.type != "cuda":
        yield
        return
    stream, _ = _lane(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield
    stream.synchronize()


def replayed(step: Step, device: torch.device) -> Step:
    """`step`, recorded as a CUDA graph once for each shape of batch that recurs."""
    graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    seen: Counter[torch.Size] = Counter()

    def run(inputs: Tensor, loss: Tensor) -> None:
        seen[shape := inputs.shape] += 1
        if seen[shape] == 1:  # libraries set themselves up on a first call, which can't be recorded
            return step(inputs, loss)
        if shape not in graphs:
            graphs[shape] = graph, *buffers = torch.cuda.CUDAGraph(), inputs.clone(), loss.clone()
            graph.capture_begin(_lane(device)[1], "thread_local")
            try:
                step(*buffers)
            finally:
                graph.capture_end()
            _latest.append(graph)
        graph, input_buffer, loss_buffer = graphs[shape]
        input_buffer.copy_(inputs)
        loss_buffer.copy_(loss)
        return graph.replay()

    return run


@cache
def _lane(device: torch.device) -> tuple[torch.cuda.Stream, "torch.cuda._POOL_HANDLE"]:
    return torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
