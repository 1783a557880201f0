"""Finds an operation's fast path. Triton is imported only where there is a GPU."""

import importlib
from typing import Any

import torch


def back_end(operation: str, device: torch.device) -> Any:
    """A module with `forward` and `backward`."""
    return importlib.import_module(f"trainer.kernels.{operation}_{'triton' if device.type == 'cuda' else 'cpu'}")
