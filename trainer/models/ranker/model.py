"""The ranking head's training step and export."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sdnet_core.formats.model import SIDES, Head, Sequential, Side
from sdnet_core.lists import Matrix, friends
from trainer.data.event_log import EventLog
from trainer.data.histories import MOST_EVENTS, Histories
from trainer.data.prefetch import prefetched
from trainer.engine.adam import Adam
from trainer.engine.job import Job
from trainer.engine.teacher_files import FIRST_FIT
from trainer.engine.warm_start import WarmStart
from trainer.features.trend import popularity_now
from trainer.models.base import ColdStartable, Model, SelfTuning, Step, WarmStartable
from trainer.models.ranker import cold_start
from trainer.models.ranker.content import ItemContent
from trainer.models.ranker.events import event_type_weights
from trainer.models.ranker.fitted_scorer import SERVED_FIT
from trainer.models.ranker.holdout import Task
from trainer.models.ranker.settings import RankerSettings
from trainer.models.ranker.student import ItemRows, Student
from trainer.models.ranker.student_batches import StudentBatch, StudentBatches
from trainer.models.ranker.teaching import RankingTeacher
from trainer.models.sdnet import losses
from trainer.models.softmax import StepItems

_WARM_UP_STEPS, _LEAST_RATE, _FALLING_SHARE = 5, 0.02, 0.4
_ITEMS_AT_ONCE, _USERS_AT_ONCE = 16_384, 4096
_STEPS_AHEAD = 2
_LEAST_USES = 4  # a user's private vector needs this many steps to be worth its memory
# The last factor of a user who has a history. The item's has the part of its bias that is not popularity now, so a
# user with no history, whose factors are zero, gets what is popular now.
_BIAS_FACTOR = 16.0


class Ranker(Model[RankerSettings], WarmStartable, ColdStartable, SelfTuning):
    SETTINGS = RankerSettings
    head_name = "preference"
    cold_start = staticmethod(cold_start.new_item_rows)

    def __init__(self, job: Job[RankerSettings]) -> None:
        super().__init__(job)
        settings, dataset = job.settings, job.dataset
        self._type_weights, self.tasks = event_type_weights(dataset, settings), Task.of(job)
        self.log = EventLog.read(dataset, job.splits, list(self._type_weights.values()), self._least_liking)
        self._content = ItemContent(job)
        self.ranking_teacher = RankingTeacher(job, self.log, self.tasks, self._content)
        has_friends = dataset.manifest.links > 0 and "friends" not in settings.left_out_inputs
        self._is_served = self.log.lengths > 0
        if has_friends:
            self._is_served |= np.concatenate([np.diff(part.indptr) > 0 for part in friends(dataset)])
        self._batches = StudentBatches(
            job, self.log, self.tasks, np.flatnonzero(self._is_served), self.ranking_teacher.labeller
        )
        # Friends and a user's own reviews are all that the teacher knows of a user besides their history.
        has_user_table = (has_friends or self._content.has_reviews) and self._batches.whole_uses >= _LEAST_USES
        if not has_user_table:
            self._is_served = self.log.lengths > 0
        # The teacher comes first, so that the memory that building it takes is free again before the tables come.
        if settings.distils:
            self.ranking_teacher.labeller()
        self._item_features = self.ranking_teacher.item_features()
        self.student = Student(job, self.log, self.tasks[0], self._batches.batch_size, has_user_table)
        self.tables = self.student.tables
        self._adam = Adam(dict(self.student.nets.named_parameters()), settings.preference_learning_rate)
        self._popular_now = torch.from_numpy(np.log(popularity_now(self.log))).to(job.runtime.device)

    def start(self) -> None:
        self.student.tables.initialise(self.settings.seed)
        ids, shared = self.student.tables.local_rows("item_shared")
        for start in range(0, len(ids), _ITEMS_AT_ONCE):
            rows = slice(start, start + _ITEMS_AT_ONCE)
            shared[rows] += self._features(np.asarray(ids[rows], np.int64))

    @torch.no_grad()
    def warm_start(self, previous: WarmStart) -> None:
        """Today's features have axes of their own, so new items start from them once turned to yesterday's."""
        nets, tables, count = self.student.nets, self.student.tables, self.log.item_count
        if "rotation" in previous.dense:
            tables.initialise(self.settings.seed)
            previous.copy_learnt(nets, tables)
            sample = np.arange(0, count, 1 + count // _ITEMS_AT_ONCE)
            left, _, right = torch.linalg.svd(self._features(sample).T @ self.student.item_rows(sample).shared)
            nets.rotation.copy_(left @ right)  # the orthogonal Procrustes solution
            self.runtime.broadcast(nets.rotation)
        self.start()
        if "rotation" in previous.dense:
            previous.copy_learnt(nets, tables)

    def _features(self, items: NDArray[np.int64]) -> Tensor:
        rotation = self.student.nets.rotation
        return torch.from_numpy(self._item_features[items]).to(rotation) @ rotation[: self._item_features.shape[1]]

    def steps_per_epoch(self) -> int:
        return self._batches.epoch_steps

    def steps(self, epoch: int, first: int) -> Iterator[Step]:
        settings, per_epoch = self.settings, self.steps_per_epoch()
        batches = self._prepared(range(epoch * per_epoch + first, (epoch + 1) * per_epoch))
        for step, rows, batch, items in self.student.tables.prefetching(batches, lambda own: {"item": own[-1].ids}):
            rate = min(1.0, max(_LEAST_RATE, (1 - step / self._batches.steps) / _FALLING_SHARE))
            self.student.tables.set_learning_rate(rate * settings.preference_table_learning_rate)
            self._adam.set_learning_rate(min(rate, (step + 1) / _WARM_UP_STEPS) * settings.preference_learning_rate)
            errors, negatives, drawn = self.student.cross_entropy(batch, items, step)
            terms = {"softmax": self.runtime.share(rows).scale * errors.sum()} | self._regularisers(drawn, negatives)
            weights = [1.0, *(getattr(settings, f"preference_{name}_weight") for name in list(terms)[1:])]
            torch.stack([weight * term for weight, term in zip(weights, terms.values(), strict=True)]).sum().backward()
            self._adam.step(self.runtime)
            yield Step(rows, {name: term.detach() for name, term in terms.items()})

    def _prepared(self, steps: range) -> Iterator[tuple[int, int, StudentBatch, StepItems]]:
        """Each step's number and its histories over all workers; and this worker's share of them, with its items."""

        def own_share(numbered: tuple[int, StudentBatch]) -> tuple[int, int, StudentBatch, StepItems]:
            step, batch = numbered
            own = batch[self.runtime.share(len(batch.items)).rows]
            return step, len(batch.items), own, self.student.step_items(own, step)

        # Drawing a batch may label a round, which all workers do together, so that stays in this thread.
        return prefetched(own_share, zip(steps, map(self._batches.batch, steps), strict=True), _STEPS_AHEAD)

    def _regularisers(self, rows: ItemRows, items: NDArray[np.int64]) -> dict[str, Tensor]:
        """Equation 24's other terms, over the step's negatives, which are a sample of the catalogue."""
        settings, features = self.settings, self._features(items)
        terms, is_known = {}, features.any(1)
        if settings.preference_link_weight:
            terms["link"] = (is_known * losses.link(features, rows.shared, "l2")).mean()
        if settings.preference_gan_weight:
            terms["gan"] = (
                is_known * losses.adversarial(self.student.nets.discriminator, features, rows.shared)
            ).mean()
        if settings.preference_orthogonality_weight:
            both = (losses.orthogonality(rows.shared, private) for private in (rows.private_input, rows.private_output))
            terms["orthogonality"] = torch.add(*both).mean()
        return terms

    def state(self) -> dict[str, Tensor]:
        return self.student.nets.state_dict() | self._adam.state()

    def choices(self) -> dict[str, Any]:
        worth = self.ranking_teacher.input_worth if self.settings.distils else {}
        return {"target": "next" if self.tasks[0].is_next else "any", "input_worth": worth}

    def adopt(self, choices: dict[str, Any]) -> None:
        """Nothing is chosen on validation rows: each fit's teacher makes its own holdout."""

    @torch.no_grad()
    def head(self) -> Head:
        tower, task, rank = self.student.nets.tower, int(self.tasks[-1].is_next), self.settings.preference_dim + 1
        rule = Sequential(
            place_weights=tower.log_place_weights[task].exp().tolist(),
            constant=tower.constants[task].tolist(),
            scale=float(tower.log_scale.exp()),
            last_factor=_BIAS_FACTOR,
            dislike_weight=self._least_liking,
            event_weights={name: weight**0.5 for name, weight in self._type_weights.items()},
        )
        unknown = {"users": [0.0] * (1 + rank), "items": [float(self._popular_now.min())] + [0.0] * rank}
        return Head(0.0, rank, {side: unknown[side] for side in SIDES}, fold_in=rule, item_columns=["users-history"])

    @property
    def _least_liking(self) -> float:
        return 1.0 if "ratings" in self.settings.left_out_inputs else self.settings.dislike_weight

    def head_rows(self, side: Side, ids: Tensor) -> Tensor:
        if side == "items":
            return torch.cat([self._served_items(some) for some in ids.split(_ITEMS_AT_ONCE)])
        numbers = ids.cpu().numpy()
        histories = Histories.whole(self.log, numbers, self.tasks[0].is_next)
        starts = range(0, max(1, len(numbers)), _USERS_AT_ONCE)
        users = torch.cat([self.student.user_vectors(histories[start : start + _USERS_AT_ONCE]) for start in starts])
        users = functional.pad(functional.pad(users, (0, 1), value=_BIAS_FACTOR), (1, 0))
        return users * torch.from_numpy(self._is_served[numbers]).to(users)[:, None]

    def _served_items(self, ids: Tensor) -> Tensor:
        return self.student.item_rows(ids.cpu().numpy()).served(self._popular_now[ids], _BIAS_FACTOR)

    def extra_rows(self, side: Side, ids: Tensor) -> Mapping[str, Tensor | Matrix]:
        """What folds a history in: items' input vectors, and each user's latest events, oldest first."""
        if side == "items":
            return {"input": self.student.item_rows(ids.cpu().numpy()).inputs}
        histories = Histories.whole(self.log, ids.cpu().numpy(), is_next=True)
        events, offsets = histories.events[histories.oldest_first(MOST_EVENTS)[0]], histories.offsets
        weights = self.student.nets.tower.event_weights(*self.student.event_weights(events)).cpu().numpy()
        return {"history": Matrix((weights, self.log.items[events], offsets), (len(ids), self.log.item_count))}

    @torch.no_grad()
    def teacher(self) -> dict[str, Tensor]:
        scorer = self.ranking_teacher.fitted.tensors() if self.settings.distils else {}
        self.ranking_teacher.release_inputs()  # training is over, and the export needs the memory
        references = cold_start.reference_items(self._content, self.student, self._popular_now, _BIAS_FACTOR)
        fits = FIRST_FIT, SERVED_FIT
        return references | {f"{fit}.{name}": tensor.clone() for fit in fits for name, tensor in scorer.items()}
