"""Tables in sharded `EmbeddingBagCollection`s, with optimizers fused into backward.

A collection exchanges rows of all its tables at once, and zeros for those that were not asked for. So a model that
looks up all its keys together wants one collection, and a model that takes them one by one wants one for each key.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from embeddings.sharded.plan import Hardware, describe_plan, make_plan, meta_collection
from embeddings.tables import ADAGRAD_EPS, Shard, Sharding, Tables, TableSpec


class ShardedTables(Tables):
    def __init__(
        self,
        specs: Sequence[TableSpec],
        learning_rate: float,
        device: torch.device,
        sharding: Sharding,
        hardware: Hardware,
        batch_size: int,
        by_key: bool,
    ) -> None:
        super().__init__(specs, hardware.workers)
        plan = make_plan(_with_optimizers(specs, learning_rate, hardware), sharding, hardware, batch_size)
        self.description = describe_plan(plan, specs, hardware.workers)
        groups: dict[str, list[TableSpec]] = {}
        for spec in specs:
            groups.setdefault(spec.key if by_key else "", []).append(spec)
        sharder, world = EmbeddingBagCollectionSharder(), ShardingEnv.from_process_group(dist.group.WORLD)
        self._collections = [
            _Collection(
                own, sharder.shard(_with_optimizers(own, learning_rate, hardware), plan.plan[""], world, device)
            )
            for own in groups.values()
        ]
        self._shards = [shard for collection in self._collections for shard in collection.shards()]

    def lookup(self, ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: rows for collection in self._collections for name, rows in collection.lookup(ids).items()}

    def shards(self) -> list[Shard]:
        return self._shards


@dataclass(frozen=True)
class _Collection:
    specs: list[TableSpec]
    module: Any

    def lookup(self, ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every table takes part: with a bag of one id for each row, or with empty bags if it was not asked for."""
        if not (wanted := [spec for spec in self.specs if spec.key in ids]):
            return {}
        jagged = KeyedJaggedTensor(
            [spec.name for spec in self.specs],
            torch.cat([ids[spec.key] for spec in wanted]),
            lengths=torch.cat([torch.full_like(ids[wanted[0].key], spec.key in ids) for spec in self.specs]),
        )
        rows = self.module(jagged).wait()
        return {spec.name: rows[spec.name][:, : spec.dim] for spec in wanted}

    def shards(self) -> Iterator[Shard]:
        """Without the rows and columns that only pad a table for FBGEMM."""
        weights, optimizer = self.module.state_dict(), self.module.fused_optimizer.state_dict()["state"]
        for spec in self.specs:
            name = f"embedding_bags.{spec.name}.weight"
            local = _local(weights[name])
            if local is not None and (start := local.metadata.shard_offsets[0]) < spec.rows:
                tensors = {"weights": local.tensor.detach()[: spec.rows - start, : spec.dim]}
                if spec.learnt:
                    tensors["squares"] = _local(optimizer[name][f"{spec.name}.momentum1"]).tensor[: spec.rows - start]
                yield Shard(spec, start, tensors)


def _with_optimizers(specs: Sequence[TableSpec], learning_rate: float, hardware: Hardware) -> Any:
    collection = meta_collection(specs, hardware.workers)
    for spec in specs:
        weights = collection.embedding_bags[spec.name].parameters()
        if spec.learnt:
            apply_optimizer_in_backward(RowWiseAdagrad, weights, {"lr": learning_rate, "eps": ADAGRAD_EPS})
        else:
            apply_optimizer_in_backward(torch.optim.SGD, weights, {"lr": 1.0})
    return collection


def _local(sharded: Any) -> Any:
    return next((shard for shard in sharded.local_shards() if shard.tensor.numel()), None)
