"""Where a site's models run."""

import torch

from unfed.errors import InputError


def choose_device(setting: str) -> torch.device:
    count = torch.cuda.device_count() if setting != "cpu" and torch.cuda.is_available() else 0
    device = torch.device(setting if setting != "auto" else "cuda" if count else "cpu")
    if device.type == "cuda" and (device.index or 0) >= count:
        raise InputError(
            f"device = {setting!r}, but PyTorch finds {count} CUDA device(s). Use 'auto' or 'cpu'."
        )
    return device
