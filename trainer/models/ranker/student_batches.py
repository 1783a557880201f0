"""The student's training data: histories, each with a distribution over a few items.

Training goes in rounds. A round's histories are labelled once, by all workers, and then drawn from for many steps.
Everything depends on the seed and the step alone, so a run resumes exactly, and on any number of workers.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sdnet_core.process.memory import release_free_memory
from trainer.data.event_log import EventLog, Floats
from trainer.data.histories import Histories, TrueItems
from trainer.engine.job import Job
from trainer.kernels.candidate_features import Ints
from trainer.models.ranker.holdout import Task
from trainer.models.ranker.settings import RankerSettings
from trainer.models.ranker.teacher import Labels

_LEAST_STEPS, _USUAL_STEPS, _EVENTS_A_HISTORY = 8, 64, 8  # an epoch has at least one history for this many events
_ROUND_HISTORIES, _USES, _MOST_USES = 1 << 18, 4, 12
_CHUNK_HISTORIES = 4096
_MOST_SUBSETS, _SERVED_TASK_SHARE = 32, 0.7


@dataclass(frozen=True)
class StudentBatch:
    histories: Histories
    items: Ints
    """[histories, K + T], padded with -1: the teacher's list, and then the true items that are not on it."""
    true: Floats
    """[histories, K + T]: the true items' shares of the target."""
    soft: Floats
    """[histories, K]: the teacher's."""

    def __getitem__(self, rows: NDArray[np.int64] | slice) -> "StudentBatch":
        return StudentBatch(self.histories[rows], self.items[rows], self.true[rows], self.soft[rows])


class StudentBatches:
    """Half of a batch is users' whole histories, which is what will be served. The rest are partial ones.

    Partial histories teach the student to serve users that it has not seen, and they have a true item as well.
    """

    def __init__(
        self,
        job: Job[RankerSettings],
        log: EventLog,
        tasks: Sequence[Task],
        users: NDArray[np.int64],
        label: Callable[[], Callable[[Histories], Labels]],
    ) -> None:
        """`users` are those to serve. All workers call `label` together, and it gives the teacher."""
        self._job, self._log, self._tasks, self._label, settings = job, log, tasks, label, job.settings
        self._users = np.random.default_rng([settings.seed, 0]).permutation(users)
        self._possible = [TrueItems.possible(log, task.is_next) for task in tasks]
        self.batch_size = settings.batch_size or min(max(128, 1 << (len(log) // 64).bit_length()), 1024)
        steps = min(max(_LEAST_STEPS, 2 * len(log) // self.batch_size), _USUAL_STEPS)
        self.epoch_steps = max(steps, len(log) // (_EVENTS_A_HISTORY * self.batch_size))
        self.steps = self.epoch_steps * settings.preference_epochs
        self._round_steps = math.ceil(self.steps / math.ceil(self.steps * self.batch_size / _ROUND_HISTORIES))
        self._round = functools.lru_cache(1)(self._labelled_round)
        self.whole_uses = self.steps * self._whole_rows / max(1, len(users))
        """How often the student sees each user's whole history."""

    @property
    def _whole_rows(self) -> int:
        """Of a batch. With few users, partial histories take more, or the student would learn those by heart."""
        if not self._job.settings.distils and any(map(len, self._possible)):
            return 0
        return min(math.ceil(self.batch_size / 2), math.ceil(_MOST_USES * len(self._users) / self.steps))

    def batch(self, step: int) -> StudentBatch:
        number, within = divmod(step, self._round_steps)
        batch, whole_count = self._round(number)
        pools = (0, whole_count, self._whole_rows), (whole_count, len(batch.items), self.batch_size - self._whole_rows)
        return batch[np.concatenate([_walk(within, *pool) for pool in pools])]

    def _labelled_round(self, number: int) -> tuple[StudentBatch, int]:
        """Whole histories first, and their number."""
        self._round.cache_clear()  # the last round's memory goes before the next one's comes
        release_free_memory()
        log, settings = self._log, self._job.settings
        count = min(len(self._users), math.ceil(self._round_steps * self._whole_rows / 2))
        users = self._users[np.arange(number * count, (number + 1) * count) % max(1, len(self._users))]
        none = TrueItems(np.zeros((count, 0), np.int32), np.zeros((count, 0), np.float32))
        random = np.random.default_rng([settings.seed, 1, number])
        pieces = [(Histories.whole(log, users, self._tasks[0].is_next), none), *self._partial(random)]
        width = max(true.items.shape[1] for _, true in pieces)
        order = np.append(np.arange(count), count + random.permutation(sum(len(own) for own, _ in pieces[1:])))
        histories = Histories.joined([own for own, _ in pieces])[order]
        items, gains = (
            np.concatenate([_widened(true[column], width, padding) for _, true in pieces])[order]
            for column, padding in enumerate((-1, 0))
        )
        teacher = self._label() if settings.distils else _no_labels

        def mixed(start: int) -> tuple[Ints, Floats, Floats]:
            rows = slice(start, start + _CHUNK_HISTORIES)
            return self._mixed(teacher(histories[rows]), TrueItems(items[rows], gains[rows]))

        starts, columns = range(0, len(histories), _CHUNK_HISTORIES), list[NDArray[Any]]()
        for start, found in zip(starts, self._job.runtime.map(mixed, starts), strict=True):
            columns = columns or [np.empty((len(histories), own.shape[1]), own.dtype) for own in found]
            for column, own in zip(columns, found, strict=True):  # joining them at the end would hold each twice
                column[start : start + _CHUNK_HISTORIES] = own
        return StudentBatch(histories, *columns), count

    def _partial(self, random: np.random.Generator) -> Iterator[tuple[Histories, TrueItems]]:
        """A label costs several times what a step spends on a history, so each labelled one is used several times.

        A run of one round would then see few of its prefixes, and serve new users worse, so it labels twice as many,
        unless a refit will take its place. An update labels half as many, since its ancestor has seen the like.
        """
        ancestor = self._job.ancestor
        is_short = self._round_steps == self.steps and self._tasks[0].is_next and self._job.is_exported
        is_warm = ancestor and "preference" in ancestor.manifest.heads and not ancestor.manifest.is_format_1
        uses = 2 * _USES if is_warm else _USES // 2 if is_short else _USES
        total = self._round_steps * self.batch_size // (uses if self._job.settings.distils else 1)
        for task, possible in zip(self._tasks, self._possible, strict=True):
            share = (
                1 if len(self._tasks) == 1 else _SERVED_TASK_SHARE if task == self._tasks[0] else 1 - _SERVED_TASK_SHARE
            )
            count = min(math.ceil(share * total), len(possible) * (1 if task.is_next else _MOST_SUBSETS))
            if count:
                yield TrueItems.drawn(self._log, possible, task.is_next, count, random)

    def _mixed(self, labels: Labels, true: TrueItems) -> tuple[Ints, Floats, Floats]:
        """The teacher's distribution, beside the true items."""
        settings, total_gains = self._job.settings, true.gains.sum(1, keepdims=True)
        share = self._tasks[0].settings(settings).soft_label_weight
        scores = np.nan_to_num(labels.scores / settings.label_temperature, neginf=-1e30)
        soft = special.softmax(scores, 1) * (labels.items >= 0) * np.where(total_gains, share, 1)
        hard = (1 - share) * true.gains / total_gains.clip(min=1)
        is_listed = labels.items[:, :, None] == true.items[:, None]
        is_new = ~is_listed.any(1)
        items = np.hstack([labels.items, np.where(is_new, true.items, -1)]).astype(np.int32)
        return (
            items,
            np.hstack([(is_listed * hard[:, None]).sum(2), hard * is_new], dtype=np.float32),
            soft.astype(np.float32),
        )


def _widened(values: NDArray[Any], width: int, padding: int) -> NDArray[Any]:
    return np.pad(values, ((0, 0), (0, width - values.shape[1])), constant_values=padding)


def _no_labels(histories: Histories) -> Labels:
    return Labels(np.full((len(histories), 1), -1, np.int32), np.zeros((len(histories), 1), np.float32))


def _walk(step: int, start: int, stop: int, rows: int) -> NDArray[np.int64]:
    """The next `rows` places of a pool that is in random order already, round and round."""
    places = np.arange(step * rows, (step + 1) * rows) if stop > start else np.zeros(0, np.int64)
    return start + places % max(1, stop - start)
