"""Replays a whole training step from a CUDA graph: one launch in place of hundreds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainer.batches import Batch
from trainer.streams import stream

Terms = dict[str, Tensor]
TrainStep = Callable[[Batch], Terms]


class Replay:
    """A step, for batches of one width. It must change tensors in place, and never wait for the device."""

    def __init__(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._batch: Batch | None = None

    def __call__(self, step: TrainStep, batch: Batch) -> Terms:
        if self._batch is None:
            terms = step(batch)  # compiles kernels and makes handles, which a capture may not
            self._batch = self._capture(step, batch)
            return terms
        for name, tensor in _tensors(batch).items():
            room = getattr(self._batch, name)
            (room[: len(tensor)] if name == "tokens" else room).copy_(tensor)
        self._graph.replay()
        return dict(zip(self._names, self._values.clone(), strict=True))

    def _capture(self, step: TrainStep, batch: Batch) -> Batch:
        """A graph needs one shape. Kernels read tokens by `offsets`, so the spare room costs nothing."""
        tensors = {name: tensor.clone() for name, tensor in _tensors(batch).items()}
        tensors["tokens"] = batch.tokens.new_zeros(len(batch.row) * batch.most_tokens)
        fixed, own = dataclasses.replace(batch, **tensors), stream("capture", batch.row.device)
        with torch.cuda.graph(self._graph, stream=own, capture_error_mode="thread_local"):  # the loader goes on
            terms = step(fixed)
            self._names, self._values = list(terms), torch.stack(list(terms.values()))
        return fixed


def _tensors(batch: Batch) -> dict[str, Any]:
    return {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
