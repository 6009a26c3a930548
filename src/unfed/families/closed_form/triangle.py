"""A symmetric matrix as panels: a few lines each, from the diagonal on.

That takes half the memory of a square, and a panel is a piece of work for one core.
"""

from functools import partial

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from unfed.runtime.parallel import spread

Panels = dict[int, Tensor]
"""By their first line. What lies below the diagonal is never read."""


def zeros(size: int, lines: int, device: torch.device) -> Panels:
    return {
        start: torch.zeros((min(lines, size - start), size - start), dtype=torch.float64, device=device)
        for start in range(0, size, lines)
    }


def add_products(panels: Panels, rows: Tensor, factor: float = 1.0) -> None:
    """Add `factor` times rowsᵀ rows. If `rows` is narrower than the matrix, then to its last lines and columns."""
    spread(partial(_add_products, rows, factor), [*panels.values()], together=rows.is_cpu)


def _add_products(rows: Tensor, factor: float, panel: Tensor) -> None:
    if (start := rows.shape[1] - panel.shape[1]) >= 0:
        panel.addmm_(rows[:, start : start + len(panel)].T, rows[:, start:], alpha=factor)


def factorise(panels: Panels) -> bool:
    """Replace the matrix by its Cholesky factor U, where UᵀU is the matrix. False if there is none."""
    for panel in panels.values():
        corner, rest = panel.tensor_split([len(panel)], 1)
        factor, failed = cholesky_ex(corner, upper=True)
        if failed:
            return False
        corner.copy_(factor)
        rest.copy_(solve_triangular(factor.T, rest, upper=False))
        add_products(panels, rest, -1)
    return True


def solve(factor: Panels, right: Tensor) -> Tensor:
    """x, where UᵀU x is `right`."""
    x, pieces = right.clone(), []
    for start, panel in factor.items():
        corner, rest = panel.tensor_split([len(panel)], 1)
        own, later = x[start:].tensor_split([len(panel)])
        own.copy_(solve_triangular(corner.T, own, upper=False))
        later.addmm_(rest.T, own, alpha=-1)
        pieces.append((corner, rest, own, later))
    for corner, rest, own, later in reversed(pieces):
        own.copy_(solve_triangular(corner, own - rest @ later, upper=True))
    return x
