"""Places a new item among the items whose text is most like its own."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sdnet_core.draws import uniform
from sdnet_core.formats.model import Sequential, StoredModel
from sdnet_core.scoring.rows import HeadRows
from trainer.engine.teacher_files import read_teacher
from trainer.features.topics import Topics, term_frequencies
from trainer.models.base import NewItems, NewRows
from trainer.models.ranker.content import ItemContent
from trainer.models.ranker.student import Student
from trainer.models.two_tower import projected_rows

_REFERENCE_ITEMS, _NEIGHBOURS, _SHARPNESS, _CHUNK_ITEMS = 32_768, 20, 12.0, 2048


def reference_items(
    content: ItemContent, student: Student, popular_now: Tensor, bias_factor: float
) -> dict[str, Tensor]:
    """The topics and the learnt rows of a sample of items, with the word vectors that give a new text its topics."""
    text = content.text
    if not (text.has_item_text or text.has_review_words):
        return {}
    items = np.sort(np.argsort(uniform(np.arange(len(popular_now)), "reference"), kind="stable")[:_REFERENCE_ITEMS])
    topics = torch.from_numpy(text.topics.place(text.item_frequencies(items)))
    rows, has_text = student.item_rows(items), topics.any(1)
    served = rows.served(popular_now[items], bias_factor)
    found = {"topics": topics.half(), "rows": served.cpu(), "inputs": rows.inputs.cpu()}
    basis = {name: torch.from_numpy(values) for name, values in text.topics._asdict().items()}
    return basis | {f"reference.{name}": values[has_text] for name, values in found.items()}


def new_item_rows(model: StoredModel, head: str, items: NewItems) -> NewRows | None:
    """A weighted mean of its neighbours' rows, biases included, so that it competes with them on equal terms."""
    teacher = read_teacher(model, head)
    if not isinstance(model.manifest.heads[head].fold_in, Sequential):  # in format 1, the head was a two-tower network
        projected = projected_rows(teacher, items)
        return None if projected is None else NewRows(HeadRows(projected))
    if not len(teacher.get("reference.topics", ())):
        return None
    basis = Topics(teacher["idf"].numpy(), teacher["words"].numpy())
    own = torch.from_numpy(basis.place(items.inputs_of @ term_frequencies(items.word_counts)))
    theirs = teacher["reference.topics"].float()
    centre = theirs.sum(0) / (len(theirs) + 1)
    theirs, both = (
        functional.normalize(theirs - centre),
        torch.cat([teacher["reference.rows"], teacher["reference.inputs"]], 1),
    )
    means = []
    for chunk in functional.normalize(own - centre).split(_CHUNK_ITEMS):
        cosines, nearest = (chunk @ theirs.T).topk(min(_NEIGHBOURS, len(theirs)))
        means.append(((_SHARPNESS * cosines).softmax(1)[:, None] @ both[nearest])[:, 0])
    rows, inputs = (torch.cat(means) * own.any(1, keepdim=True)).tensor_split([model.manifest.heads[head].width], 1)
    rows[:, 1:-1] = functional.normalize(rows[:, 1:-1])
    rows[~own.any(1)] = torch.tensor(model.manifest.heads[head].unknown["items"])
    return NewRows(HeadRows(rows.contiguous().numpy()), {"input": inputs.contiguous().numpy()})
