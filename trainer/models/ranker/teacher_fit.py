"""Fits the teacher's network on its own holdout, and measures what each input is worth to it."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sdnet_core.draws import uniform
from sdnet_core.evaluation.metrics import discounts
from sdnet_core.lists import Matrix
from sdnet_core.process.memory import release_free_memory
from trainer.data.event_log import EventLog, Floats
from trainer.data.histories import Histories
from trainer.engine.adam import Adam
from trainer.engine.runtime import Runtime
from trainer.features.reviews import Pairs
from trainer.kernels.candidate_features import Ints
from trainer.models.ranker.holdout import HoldoutFold, Task, folds
from trainer.models.ranker.teacher import CHUNK_HISTORIES, CONTEXT, Proposals, TeacherFeatures
from trainer.nn.candidate_scorer import CandidateScorer
from trainer.nn.keyed import seeded

# Among the candidates: for the task that known users are served by, for that task with fallback folds, and for another.
_ENOUGH_TARGETS, _LEAST_TARGETS, _OTHER_TARGETS = 5000, 500, 1000
_MOST_EXAMPLES, _USUAL_USERS, _MOST_USERS = 8192, 1 << 15, 1 << 19  # from one fold
_RELEASE_CHUNKS = 32
_SEARCHED_USERS, _SOURCE_FACTORS = 4096, (2.5, 0.4)
_BATCH, _LEAST_STEPS, _EPOCHS, _CHECKS, _LEARNING_RATE = 128, 100, 10, 5, 0.015
_TOTAL_DECAY = 250  # weight decay times steps, so that a network with fewer rows is held back more for each
_CHECKED_SHARE, _LIST_LENGTH = 0.12, 10

BuildFeatures = Callable[[EventLog, Pairs], TeacherFeatures]
"""From a fold's known events, and the pairs that it lacks."""


class Examples(NamedTuple):
    """Histories whose candidates hold a target."""

    features: Tensor
    """[histories, C, F], in float16."""
    gains: Tensor
    """[histories, C]: a target's gain, 0 for another candidate, and -1 for padding."""


class Holdout(NamedTuple):
    examples: Examples
    input_names: list[str]
    feature_names: list[str]
    """The input that each feature is from."""
    source_weights: Floats


def teacher_holdout(log: EventLog, tasks: Sequence[Task], build: BuildFeatures, seed: int, runtime: Runtime) -> Holdout:
    """Every worker must call it, and each gets the whole result."""
    found, names, source_weights = list[Examples](), list[str](), None
    for task in tasks:
        targets_found = 0
        for fold in folds(log, task, seed):
            is_top_up = fold.is_fallback and task == tasks[0]
            wanted = _LEAST_TARGETS if is_top_up else _ENOUGH_TARGETS if task == tasks[0] else _OTHER_TARGETS
            if targets_found >= wanted:
                break
            targets = log.only(fold.is_target & (log.gains > 0))
            if found and not len(targets):
                continue
            features = build(log.only(fold.is_known), _unknown_pairs(log, fold))
            users = np.flatnonzero(targets.lengths)
            users = users[np.argsort(uniform(users, seed, "teacher's users"), kind="stable")[:_MOST_USERS]]
            gains = targets.matrix(targets.gains)[users]
            histories = Histories.whole(features.log, users, fold.task.is_next)
            if source_weights is None:
                proposals = features.proposals(histories[:_SEARCHED_USERS], fold.task.is_now)
                source_weights = _source_weights(proposals, gains[:_SEARCHED_USERS], min(64, log.item_count))
            work = functools.partial(_examples, features, histories, gains, fold.task.is_now, source_weights)
            chunks = runtime.map(work, range(0, max(1, len(users)), CHUNK_HISTORIES))
            for examples, own_names in _enough(chunks, wanted - targets_found):
                if is_top_up:  # a fallback only makes up the number, or it would outweigh the real folds
                    examples = Examples(*(own[: max(0, wanted - targets_found)] for own in examples))
                found.append(examples)
                names, targets_found = own_names, targets_found + int((examples.gains > 0).sum())
            inputs = features.input_names
            del features, work, chunks  # before the next fold's are built
    assert source_weights is not None
    return Holdout(Examples(*map(torch.cat, zip(*found, strict=True))), inputs, names, source_weights)


def _unknown_pairs(log: EventLog, fold: HoldoutFold) -> Pairs:
    return log.users[~fold.is_known], log.items[~fold.is_known]


def _enough(chunks: Iterator[tuple[Examples, list[str]]], wanted: int) -> Iterator[tuple[Examples, list[str]]]:
    """Where few candidates are targets, more of this fold's users cost far less than another fold's features."""
    count = 0
    for number, (examples, names) in enumerate(chunks, 1):
        yield examples, names
        if number % _RELEASE_CHUNKS == 0:  # each chunk's few examples split the freed memory that the next would reuse
            release_free_memory()
        count, wanted = count + len(examples.gains), wanted - int((examples.gains > 0).sum())
        if count >= _MOST_EXAMPLES or (wanted <= 0 and number * CHUNK_HISTORIES >= _USUAL_USERS):
            return


def _gains_of(candidates: Ints, targets: Matrix) -> Floats:
    """[histories, C]. A target that comes twice counts by its greater gain."""
    gains, rows = (
        np.where(candidates < 0, np.float32(-1), 0),
        np.repeat(np.arange(len(candidates)), np.diff(targets.indptr)),
    )
    entries, columns = np.nonzero(candidates[rows] == targets.indices[:, None])
    np.maximum.at(gains, (rows[entries], columns), targets.data[entries])
    return gains


def _examples(
    features: TeacherFeatures, histories: Histories, targets: Matrix, is_now: bool, source_weights: Floats, start: int
) -> tuple[Examples, list[str]]:
    rows = slice(start, start + CHUNK_HISTORIES)
    candidates, values, names = features.features(histories[rows], is_now, source_weights)
    gains = torch.from_numpy(_gains_of(candidates, targets[rows]))
    has_target = (gains > 0).any(1)
    return Examples(values[has_target].half(), gains[has_target]), names


def _source_weights(proposals: Proposals, targets: Matrix, count: int) -> Floats:
    """The weight of each source of candidates. One is changed while that clearly makes more targets candidates."""
    weights = np.ones(len(proposals), np.float32)

    def found_with(trial: Floats) -> Floats:
        return np.asarray(_gains_of(proposals.best(trial, count), targets).clip(min=0).sum(1))

    best = found_with(weights)
    for source in range(len(weights)):
        for factor in _SOURCE_FACTORS:
            for _ in range(3):
                trial = weights * np.where(np.arange(len(weights)) == source, np.float32(factor), 1)
                change = (found := found_with(trial)) - best
                if change.sum() <= np.linalg.norm(change):
                    break
                weights, best = trial, found
            if weights[source] != 1:
                break
    return weights


def fit_scorer(holdout: Holdout, seed: int, device: torch.device) -> tuple[CandidateScorer, dict[str, float]]:
    """The network, and the share of its NDCG@10 that it loses when each input's features are held at their means.

    A part of the holdout is kept from the network, to stop it early and to measure that.
    """
    examples, random = holdout.examples, torch.Generator().manual_seed(seed)
    with seeded(seed):
        scorer = CandidateScorer(len(holdout.feature_names), len(holdout.source_weights))
    scorer.source_weights.copy_(torch.from_numpy(holdout.source_weights))
    order = torch.randperm(len(examples.gains), generator=random)
    sample = examples.features[order[:1024]][examples.gains[order[:1024]] >= 0].float()
    if len(sample):
        scorer.mean.copy_(sample.mean(0))
        scorer.spread.copy_(sample.std(0, correction=0).clamp(min=0.02))
    checked_rows, rows = order.tensor_split([int(_CHECKED_SHARE * len(order))])
    if not len(checked_rows):
        return scorer.to(device), {}
    checked = examples.features[checked_rows].to(device).float(), examples.gains[checked_rows].to(device)
    steps, alone = max(_LEAST_STEPS, _EPOCHS * len(rows) // _BATCH), Runtime(device, print)
    adam = Adam(dict(scorer.to(device).named_parameters()), _LEARNING_RATE, _TOTAL_DECAY / steps)
    best, least = scorer, torch.inf
    for step in range(steps + 1):
        if step % (steps // _CHECKS) == 0 or step == steps:
            with torch.no_grad():
                # A later network must only come near the best one, since it has been trained for longer.
                if (loss := float(_loss(scorer(checked[0]), checked[1]))) < least * 1.003:
                    best, least = copy.deepcopy(scorer), min(least, loss)
        batch = rows[torch.randint(len(rows), (min(_BATCH, len(rows)),), generator=random)]
        adam.set_learning_rate(_LEARNING_RATE * min((step + 1) / 10, 1 - step / steps))
        _loss(scorer(examples.features[batch].to(device).float()), examples.gains[batch].to(device)).backward()
        adam.step(alone)
    return best, _input_worth(best, *checked, holdout.feature_names)


def _loss(scores: Tensor, gains: Tensor) -> Tensor:
    chances, targets = scores.masked_fill(gains < 0, -1e4).log_softmax(1), gains.clamp(min=0)
    return -(chances * targets).sum() / targets.sum()


@torch.no_grad()
def _input_worth(scorer: CandidateScorer, features: Tensor, gains: Tensor, names: list[str]) -> dict[str, float]:
    def dcg(values: Tensor) -> float:
        best = scorer(values).masked_fill(gains < 0, -torch.inf).topk(min(_LIST_LENGTH, gains.shape[1])).indices
        return float((gains.gather(1, best).clamp(min=0).cpu().numpy() @ discounts(best.shape[1])).sum())

    whole, worth = dcg(features) or 1.0, {}
    for name in dict.fromkeys(name for name in names if name != CONTEXT):
        is_own = torch.tensor([own == name for own in names], device=features.device)
        worth[name] = round(1 - dcg(torch.where(is_own, scorer.mean, features)) / whole, 4)
    return worth
