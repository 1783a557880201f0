"""Builds and fits the ranking teacher for one fit, when the student first needs it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdnet_core.process.memory import release_free_memory
from sdnet_core.storage.manifest import fingerprint
from trainer.data.event_log import EventLog
from trainer.data.histories import Histories
from trainer.engine.events import Message
from trainer.engine.job import Job
from trainer.engine.teacher_files import FIRST_FIT, read_teacher, within
from trainer.features.reviews import Pairs
from trainer.models.ranker.behaviour import item_factors
from trainer.models.ranker.content import ItemContent, principal_components
from trainer.models.ranker.fitted_scorer import SERVED_FIT, FittedScorer
from trainer.models.ranker.holdout import Task, always_known
from trainer.models.ranker.inputs import Inputs
from trainer.models.ranker.networks import has_long_histories, sequence_input
from trainer.models.ranker.settings import RankerSettings
from trainer.models.ranker.teacher import CONTEXT, Labels, TeacherFeatures, label
from trainer.models.ranker.teacher_fit import fit_scorer, teacher_holdout


class RankingTeacher:
    """Every worker must use it alike, and each then holds the whole teacher."""

    def __init__(self, job: Job[RankerSettings], log: EventLog, tasks: Sequence[Task], content: ItemContent) -> None:
        self._job, self._log, self._tasks, self._content = job, log, tasks, content

    @functools.cached_property
    def fitted(self) -> FittedScorer:
        """The network is a stored feature, so resumes and trials fit it once. An update keeps its ancestor's."""
        if kept := self._ancestors_scorer():
            return kept
        job, settings, runtime = self._job, self._job.settings, self._job.runtime
        heads = [tensor.cpu().numpy() for own in job.teachers.values() for tensor in own.values()]
        vectors = settings.vectors and self._content.text.row_vectors.key
        key = [job.splits, self._tasks, self._settings, vectors, heads]
        if job.features.lacks("ranking-scorer", key):
            runtime.report(Message("Fitting the ranking teacher"))
            holdout = teacher_holdout(self._log, self._tasks, self._build, settings.seed, runtime)

        def compute() -> dict[str, Any]:
            scorer, worth = fit_scorer(holdout, settings.seed, runtime.device)
            fitted = FittedScorer(
                scorer.state_dict(), [*worth.values()], self._layout(holdout.input_names), len(self._log)
            )
            return {name: tensor.cpu().numpy() for name, tensor in fitted.tensors().items()}

        return FittedScorer.of(job.features.get("ranking-scorer", key, compute))

    def _ancestors_scorer(self) -> FittedScorer | None:
        """The served fit's network is the more recent, but it may have seen the rows that this fit is measured on."""
        job = self._job
        name = SERVED_FIT if job.dataset.held_out_split in job.splits else FIRST_FIT
        if not job.ancestor or not (stored := within(read_teacher(job.ancestor, "preference"), name)):
            return None
        if not (scorer := FittedScorer.of(stored)).is_fresh(len(self._log)):
            return None
        if scorer.layout == self._layout(self._features.input_names):
            return replace(scorer, updates=scorer.updates + 1)
        self.release_inputs()  # the folds' features need their memory
        return None

    @property
    def _settings(self) -> list[Any]:
        return [getattr(self._job.settings, name) for name in self._job.settings.TEACHER_SETTINGS]

    def _layout(self, input_names: list[str]) -> int:
        return int(fingerprint([input_names, self._tasks, self._settings]), 16) >> 1

    @functools.cached_property
    def input_worth(self) -> dict[str, float]:
        names = dict.fromkeys(name for name in self._features.input_names if name != CONTEXT)
        return dict(zip(names, self.fitted.worth, strict=False))

    @functools.cached_property
    def _features(self) -> TeacherFeatures:
        return self._build(self._log)

    def release_inputs(self) -> None:
        """Give their memory back, once the student needs no more labels. A later label would build them again."""
        vars(self).pop("_features", None)
        release_free_memory()

    def labeller(self, count: int | None = None) -> Callable[[Histories], Labels]:
        """The result needs no other worker."""
        scorer = self.fitted.network(self._job.runtime.device)
        return functools.partial(
            label,
            self._features,
            scorer,
            is_now=self._tasks[-1].is_now,
            count=count or self._tasks[0].settings(self._job.settings).soft_labels,
        )

    @functools.cached_property
    def _sequence_inputs(self) -> Inputs:
        job, log = self._job, self._log
        is_wanted = self._tasks[0].is_next and "sequence-network" not in job.settings.left_out_inputs
        if not is_wanted or not has_long_histories(log):
            return []
        return [("sequence-network", sequence_input(job, log.only(always_known(log, self._tasks[0]))))]

    def _build(self, log: EventLog, without: Pairs | None = None) -> TeacherFeatures:
        release_free_memory()
        features = TeacherFeatures(self._job, self._content, log, self._tasks[0], without, self._sequence_inputs)
        release_free_memory()
        return features

    def item_features(self) -> NDArray[np.float16]:
        """[items, at most dim]: what the student's shared vectors start from and are tied to.

        They are the teacher's view of each item's content; with no content, its factors.
        """
        settings, blocks = self._job.settings, self._content.blocks()
        blocks = blocks or [item_factors(self._log, settings.seed)]
        count = min(settings.preference_dim, sum(block.shape[1] for block in blocks))
        return principal_components(blocks, count, settings.seed).astype(np.float16)
