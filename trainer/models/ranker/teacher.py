"""The ranking teacher. Its inputs propose candidates for a history, and a small network scores them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sdnet_core.lists import friends
from sdnet_core.process.memory import release_free_memory
from trainer.data.event_log import EventLog, Floats
from trainer.data.histories import Histories
from trainer.data.prefetch import prefetched
from trainer.engine.job import Job
from trainer.features.reviews import Pairs
from trainer.features.trend import Trend
from trainer.kernels.candidate_features import Ints, best_candidates
from trainer.models.ranker import behaviour
from trainer.models.ranker.content import ItemContent, principal_components
from trainer.models.ranker.holdout import Task
from trainer.models.ranker.inputs import InputResult, Inputs, Query, history_bags, vector_input
from trainer.models.ranker.networks import two_tower_input
from trainer.models.ranker.settings import RankerSettings
from trainer.nn.candidate_scorer import CandidateScorer

CHUNK_HISTORIES = 512
CONTEXT = "context"
"""The name of the features that every teacher has: the candidate's popularity, and facts about the history."""
_PRIOR_WEIGHT, _LEAST_TOWER_DIM = 0.25, 64


class Labels(NamedTuple):
    """For each history, the teacher's best items, best first. A short list ends in -1, with minus infinity."""

    items: Ints
    scores: Floats


class Proposals:
    """What the inputs propose for a batch of histories, to be merged with any weights."""

    def __init__(self, teacher: "TeacherFeatures", query: Query, results: list[InputResult]) -> None:
        self._sources = [own.proposals for own in results if own.proposals is not None]
        hidden, popularity = query.histories.hidden(teacher.log), teacher.popularity
        self._hidden, self._priors, self._periods = hidden, popularity.priors, popularity.period_of(query)
        ends = np.concatenate([np.diff(source.indptr) for source in self._sources]).cumsum()
        self._offsets = np.append(0, ends).astype(np.int32)
        self._items = np.concatenate([source.indices for source in self._sources], dtype=np.int32)

    def __len__(self) -> int:
        """The number of sources. The first is popularity, whose weight is that of the prior."""
        return len(self._sources)

    def best(self, weights: NDArray[np.floating], count: int) -> Ints:
        scaled = [source.data * weight for source, weight in zip(self._sources, weights.tolist(), strict=False)]
        proposals = self._offsets, self._items, np.concatenate(scaled, dtype=np.float32)
        hidden = self._hidden.indptr.astype(np.int32), self._hidden.indices.astype(np.int32)
        prior = _PRIOR_WEIGHT * float(weights[0])
        return best_candidates(proposals, hidden, self._priors, self._periods, prior, count)


class TeacherFeatures:
    """All the inputs, built from one log: the fit's whole log, or the known events of a fold."""

    def __init__(
        self,
        job: Job[RankerSettings],
        content: ItemContent,
        log: EventLog,
        task: Task,
        without: Pairs | None,
        more: Inputs,
    ) -> None:
        """`without` are the fit's pairs that the log lacks. `more` are inputs that were built elsewhere."""
        manifest, left_out = job.dataset.manifest, job.settings.left_out_inputs
        self.log, self._is_ordered = log, manifest.is_ordered
        self._has_ratings = manifest.rated and "ratings" not in left_out
        self._count = min(task.settings(job.settings).teacher_candidates, log.item_count)
        has_trend = manifest.is_dated and "trend" not in left_out
        self.popularity = behaviour.PopularityInputs(log, Trend(log) if has_trend else None)
        inputs: Inputs = [(CONTEXT, self.popularity.overall)]
        if has_trend:
            inputs.append(("trend", self.popularity.trend))
        if has_trend and task.is_now:
            words = content.text.own_words().rows if content.has_item_text else None
            inputs.append(("trend", behaviour.life_cycle_input(log, words)))
        if "transitions" not in left_out:
            inputs.append(("transitions", behaviour.transition_input(log, task.is_now)))
        if "similar-users" not in left_out:
            inputs.append(("similar-users", behaviour.similar_users_input(log, task.is_now)))
        if "factors" not in left_out:
            inputs.append(("factors", vector_input(behaviour.item_factors(log, job.settings.seed))))
        if manifest.links and "friends" not in left_out:
            inputs.append(("friends", behaviour.friends_input(log, friends(job.dataset).whole())))
        if manifest.repeats or not all(kind.is_owning for kind in job.dataset.event_types):
            inputs.append(("events", behaviour.own_items_input(log)))
        if self._has_ratings:
            inputs.append(("ratings", behaviour.rating_input(log)))
        if content.has_item_text and not manifest.is_ordered:
            inputs.append(("item-text", behaviour.word_profile_input(log, content.text.own_words().rows)))
        inputs += [(name, vector_input(behaviour.cooccurrence_vectors(log, own))) for name, own in content.vectors[:1]]
        if not task.is_next and "two-tower" not in left_out:
            inputs.append(("two-tower", two_tower_input(job, log, _tower_features(job, content, without))))
        release_free_memory()
        self._inputs = inputs + content.fixed_inputs + content.review_inputs(without) + more
        self._end = float(log.clock.max(initial=0)), float(log.days.max(initial=0))

    @property
    def input_names(self) -> list[str]:
        return [name for name, _ in self._inputs]

    def proposals(self, histories: Histories, is_now: bool) -> Proposals:
        query = self._query(histories, is_now)
        return Proposals(self, query, [own(query) for _, own in self._inputs])

    def features(self, histories: Histories, is_now: bool, source_weights: Floats) -> tuple[Ints, Tensor, list[str]]:
        """Candidates [histories, C], their features [histories, C, F], and the input that each feature is from."""
        query = self._query(histories, is_now)
        results = [own(query) for _, own in self._inputs]
        candidates = Proposals(self, query, results).best(source_weights, self._count)
        context = torch.from_numpy(self._context(query, is_now))[:, None].expand(*candidates.shape, -1).contiguous()
        blocks = [*(torch.from_numpy(own.features(candidates)) for own in results), context]
        named = zip([*self.input_names, CONTEXT], blocks, strict=True)
        names = [name for name, block in named for _ in range(block.shape[2])]
        return candidates, torch.cat(blocks, 2), names  # NumPy takes four times as long to join such narrow blocks

    def _query(self, histories: Histories, is_now: bool) -> Query:
        latest = histories.newest(self.log.clock, self._end[0])
        moments = np.where(histories.is_next & is_now, self._end[0], latest).astype(np.float32)
        return Query(histories, history_bags(self.log, histories, self._is_ordered, self._has_ratings), moments)

    def _context(self, query: Query, is_now: bool) -> Floats:
        histories, log, bags = query.histories, self.log, query.items
        is_for_now = histories.is_next & is_now
        idle_days = is_for_now * (self._end[1] - histories.newest(log.days, self._end[1]))
        popularity = np.bincount(histories.rows, bags.weights * np.log1p(log.popularity[bags.ids]), len(histories))
        totals = [np.bincount(histories.rows, own, len(histories)) for own in (bags.weights, *bags.pools.T)]
        columns = [popularity / totals[0].clip(min=1e-6), query.moments / max(self._end[0], 1e-9)]
        columns += [histories.is_next, is_for_now, *np.log1p([idle_days, histories.lengths, *totals[1:]])]
        return np.column_stack(columns).astype(np.float32)


def _tower_features(job: Job[RankerSettings], content: ItemContent, without: Pairs | None) -> Floats:
    blocks = content.blocks(without) or [np.zeros((job.dataset.manifest.rows("items"), 1), np.float32)]
    dim = min(job.settings.preference_dim, max(content.width, _LEAST_TOWER_DIM))
    return principal_components(blocks, dim, job.settings.seed)


@torch.no_grad()
def label(features: TeacherFeatures, scorer: CandidateScorer, histories: Histories, is_now: bool, count: int) -> Labels:
    """The teacher's `count` best items for each history."""
    found, source_weights = [], scorer.source_weights.cpu().numpy()

    def features_from(start: int) -> tuple[Ints, Tensor]:
        candidates, values, _ = features.features(histories[start : start + CHUNK_HISTORIES], is_now, source_weights)
        return candidates, values.to(scorer.mean.device)

    starts = range(0, max(1, len(histories)), CHUNK_HISTORIES)
    for candidates, inputs in prefetched(features_from, starts, torch.get_num_threads()):
        scores = torch.cat([scorer(some) for some in inputs.split(len(inputs) if inputs.is_cuda else 32)]).cpu()
        best = scores.masked_fill(torch.from_numpy(candidates < 0), -torch.inf).topk(min(count, scores.shape[1]))
        found.append((np.take_along_axis(candidates, best.indices.numpy(), 1), best.values.numpy()))
    return Labels(*map(np.concatenate, zip(*found, strict=True)))
