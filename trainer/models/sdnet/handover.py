"""Hands what the rating head's teacher has learnt to the ranking head."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sdnet_core.lists import matrix_of
from trainer.engine.job import Job
from trainer.features.reviews import Means, Pairs, ReviewChunk, Reviews, ReviewVectors
from trainer.models.sdnet.teachers import WORD_TEACHERS, load_word_teacher

_BATCH_ROWS = 2048


def teacher_item_means(job: Job[Any], reviews: Reviews, without: Pairs | None = None) -> Means | None:
    """For each item, the mean over its reviews of the teacher's shared and private features, [items, 4 * dim].

    None unless this run has trained a rating head whose teacher reads words.
    """
    manifest, device = job.dataset.manifest, job.runtime.device
    if "rating" not in job.teachers or job.settings.teacher not in WORD_TEACHERS or not manifest.reviewed:
        return None
    weights = job.teachers["rating"]
    teacher = load_word_teacher(weights, job.settings).to(device)

    @torch.no_grad()
    def features_of(chunk: ReviewChunk) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        features, has_words = np.zeros((len(chunk.row), width), np.float32), np.zeros(len(chunk.row), bool)
        for start in range(0, len(chunk.row), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            packed = matrix_of(chunk.tokens[rows], None, len(teacher.words))
            tokens, offsets = (torch.from_numpy(array).to(device) for array in (packed.indices, packed.indptr))
            features[rows] = torch.cat(teacher.process(tokens, offsets), 1).cpu().numpy()
            has_words[rows] = np.diff(packed.indptr) > 0
        return features * has_words[:, None], has_words

    width, key = 4 * job.settings.dim, [tensor.cpu().numpy() for tensor in weights.values()]
    return reviews.means("items", ReviewVectors("teacher-features", key, width, features_of, is_costly=True), without)
