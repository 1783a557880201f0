"""The ranking teacher's fitted network, as it is stored, and as one update hands it to the next."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.nn.candidate_scorer import CandidateScorer

SERVED_FIT = "served"
"""The name of the served fit's network among a teacher's tensors. The first fit's is under `FIRST_FIT`."""
_MOST_UPDATES, _MOST_GROWTH = 6, 1 / 5


@dataclass(frozen=True)
class FittedScorer:
    weights: dict[str, Tensor]
    worth: list[float]
    """What each of the teacher's inputs is worth, in their order. Empty if there were too few rows to tell."""
    layout: int
    """A hash of all that gives the network's features their meaning."""
    events: int
    """The size of the log that it was fitted on."""
    updates: int = 0
    """How many updates have kept it since."""

    def tensors(self) -> dict[str, Tensor]:
        facts = torch.tensor([self.layout, self.events, self.updates])
        return self.weights | {"worth": torch.tensor(self.worth, dtype=torch.float64), "facts": facts}

    @classmethod
    def of(cls, stored: dict[str, Tensor] | dict[str, NDArray[np.generic]]) -> Self:
        weights = {name: torch.as_tensor(values) for name, values in stored.items()}
        worth, facts = weights.pop("worth").tolist(), weights.pop("facts").tolist()
        return cls(weights, worth, *facts)

    def network(self, device: torch.device) -> CandidateScorer:
        with torch.random.fork_rng([]):
            scorer = CandidateScorer(len(self.weights["mean"]), len(self.weights["source_weights"]))
        scorer.load_state_dict(self.weights)
        return scorer.to(device)

    def is_fresh(self, events: int) -> bool:
        """Whether an update to a log of this size may keep it. How to weigh the inputs changes more slowly than
        the inputs do, and learning it takes several folds, each with all features built anew.
        """
        return self.updates < _MOST_UPDATES and abs(events - self.events) <= _MOST_GROWTH * events
