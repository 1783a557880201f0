"""The ranking student: SDNet's shared and private tables, under a user tower."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from embeddings.tables import Ids, TableSpec
from sdnet_core.draws import uniform
from trainer.data.event_log import EventLog
from trainer.data.histories import MOST_EVENTS, Histories
from trainer.data.negatives import Negatives
from trainer.engine.job import Job
from trainer.models.ranker.holdout import Task
from trainer.models.ranker.settings import RankerSettings
from trainer.models.ranker.student_batches import StudentBatch
from trainer.models.softmax import StepItems
from trainer.nn.keyed import keyed_dropout, seeded
from trainer.nn.towers import HistoryBatch, UserTower, direction

_SHARED_INIT, _BIAS_UNIT = 0.02, 0.5


class ItemRows(NamedTuple):
    shared: Tensor
    private_input: Tensor
    private_output: Tensor
    biases: Tensor

    @property
    def inputs(self) -> Tensor:
        """What an item adds to the vector of a user who has it."""
        return self.shared + self.private_input

    @property
    def outputs(self) -> Tensor:
        """What a user's vector is compared with."""
        return direction(self.shared + self.private_output)

    def served(self, popular_now: Tensor, bias_factor: float) -> Tensor:
        """The head's rows: log popularity now, the output vector, and the rest of the bias over `bias_factor`."""
        return torch.column_stack([popular_now, self.outputs, (self.biases - popular_now) / bias_factor])


class StudentNetworks(nn.Module):
    def __init__(self, settings: RankerSettings) -> None:
        super().__init__()
        self.tower = UserTower(settings.preference_dim, MOST_EVENTS, settings.temperature)
        self.popularity_weight = nn.Parameter(torch.tensor(0.3))
        self.discriminator = nn.Linear(settings.preference_dim, 1)
        self.rotation = nn.Buffer(torch.eye(settings.preference_dim))
        """Turns the teacher's features toward the shared vectors of the model that a warm start began from."""


class Student:
    """A score is a scaled cosine between the user's vector and the item's output vector, plus the item's bias."""

    def __init__(
        self, job: Job[RankerSettings], log: EventLog, task: Task, batch_size: int, has_user_table: bool
    ) -> None:
        self._log, self._settings, self._device = log, job.settings, job.runtime.device
        settings, dim, items = job.settings, job.settings.preference_dim, log.item_count
        with seeded(settings.seed):
            self.nets = StudentNetworks(settings).to(self._device)
        specs = [TableSpec("item_shared", "item", items, dim, init=_SHARED_INIT)]
        specs += [TableSpec(f"item_{name}", "item", items, dim) for name in ("input", "output")]
        specs += [TableSpec("item_bias", "item", items, 1)]
        specs += [TableSpec("user_private", "user", log.user_count, dim)] * has_user_table
        rate = settings.preference_table_learning_rate
        self.tables = job.runtime.tables(specs, rate, settings.sharding, 16 * batch_size)
        own = task.settings(settings)
        self._negatives, self._user_dropout = Negatives(log.popularity, own.negatives), own.user_dropout
        self._has_user_table, self._log_popularity = has_user_table, self._tensor(np.log1p(log.popularity))

    def item_rows(self, items: Ids) -> ItemRows:
        rows = self.tables.lookup({"item": items})
        biases = _BIAS_UNIT * rows["item_bias"][:, 0] + self.nets.popularity_weight * self._log_popularity[items]
        return ItemRows(rows["item_shared"], rows["item_input"], rows["item_output"], biases)

    def user_vectors(self, histories: Histories) -> Tensor:
        items, places = np.unique(self._log.items[histories.events], return_inverse=True)
        return self._users(histories, self._tensor(places), self.item_rows(items).inputs)

    def event_weights(self, events: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        """Strengths and liking, as the tower takes them."""
        return self._tensor(np.sqrt(self._log.strengths[events])), self._tensor(self._log.liking[events])

    def step_items(self, batch: StudentBatch, step: int) -> StepItems:
        """They depend on no weight, so they can be found ahead of the step."""
        random = np.random.default_rng([self._settings.seed, 2, step])
        return StepItems(self._log, batch.histories, batch.items, self._negatives, random, self._device)

    def cross_entropy(
        self, batch: StudentBatch, at: StepItems, step: int
    ) -> tuple[Tensor, NDArray[np.int64], ItemRows]:
        """Each history's loss; and the step's negatives, which are the same on every worker, with their rows."""
        settings, histories = self._settings, batch.histories
        rows = self._dropped(self.item_rows(at.ids), at.items, step)
        users = self._users(histories, at.history_items, rows.inputs)
        if self._user_dropout:
            users = keyed_dropout(users, self._user_dropout, histories.users, settings.seed, step)
        losses = at.cross_entropy(users, rows.outputs, rows.biases, self._tensor(batch.true), self._tensor(batch.soft))
        return losses, at.negatives, ItemRows(*(values.index_select(0, at.drawn) for values in rows))

    def _users(self, histories: Histories, places: Tensor, inputs: Tensor) -> Tensor:
        """A user's private vector belongs to their whole history: a partial one stands for a user who has none."""
        offsets, first, stop = map(self._tensor, (histories.offsets, *histories.places(self._log)))
        tasks, private = self._tensor(histories.is_next.astype(np.int64)), None
        batch = HistoryBatch(offsets, places, first, stop, *self.event_weights(histories.events), tasks)
        if self._has_user_table:
            ids = np.where(histories.is_partial, -1, histories.users)
            private = self.tables.lookup_sequences("user", ids)["user_private"]
        users: Tensor = self.nets.tower(batch, inputs, private)
        return users

    def _dropped(self, rows: ItemRows, items: NDArray[np.int64], step: int) -> ItemRows:
        if not (share := self._settings.id_dropout):
            return rows
        kept = self._tensor(uniform(items, step, "id") >= share)[:, None] / (1 - share)
        return rows._replace(private_input=rows.private_input * kept, private_output=rows.private_output * kept)

    def _tensor(self, values: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)
