"""One fit: the data that it learns from, its settings, and where it runs."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from sdnet_core.formats.dataset import Dataset
from sdnet_core.formats.model import StoredModel
from sdnet_core.pairs import PairSet, has_enough_left
from sdnet_core.storage.location import Location
from trainer.data.validation_rows import ValidationRows
from trainer.engine.runtime import Runtime
from trainer.engine.settings import TrainSettings, held_out_fit
from trainer.features.store import FeatureStore


@dataclass(frozen=True)
class Job[S: TrainSettings]:
    dataset: Dataset
    settings: S
    runtime: Runtime
    splits: tuple[str, ...] = ("train",)
    """What the fit learns from. A refit adds validation, and the final fit has all three, with their text."""
    left_out: PairSet = field(default_factory=PairSet)
    """The validation pairs that an ancestor of the model has trained on."""
    feature_folder: Location | None = None
    ancestor: StoredModel | None = None
    """The model that an update starts from."""
    teachers: Mapping[str, Mapping[str, Tensor]] = field(default_factory=dict)
    """For each head that was learnt before this one, the `teacher()` of its fit on training rows."""

    @property
    def features(self) -> FeatureStore:
        return FeatureStore(self.feature_folder, self.dataset, self.runtime)

    @property
    def rows(self) -> int:
        return sum(map(self.dataset.manifest.rows, self.splits))

    @property
    def batch_size(self) -> int:
        """Unless set, as large as leaves an epoch 100 steps: a larger batch is faster for each review."""
        fitting = 1 << (self.dataset.manifest.rows("train") // 200).bit_length()
        return self.settings.batch_size or min(max(fitting, 256), 4096)

    @property
    def refit(self) -> bool:
        """Whether this fit learns from held-out rows too."""
        return len(self.splits) > 1

    @property
    def is_exported(self) -> bool:
        """Whether this fit is served or evaluated. Otherwise it only makes the choices for a refit."""
        fits = self.settings.fits(self.dataset)
        return self.splits in (fits[-1], held_out_fit(fits, self.dataset))

    @functools.cached_property
    def validation(self) -> ValidationRows | None:
        """The rows to choose on. None in a refit, or with too few: the model then keeps the choices it adopted."""
        if self.refit:
            return None
        rows = ValidationRows(self.dataset, self.runtime, self.left_out)
        return rows if has_enough_left(rows.count, self.dataset.manifest.rows("validation")) else None

    @property
    def validates(self) -> bool:
        return self.validation is not None

    @property
    def inherits_choices(self) -> bool:
        """True for every fit of an update that has no rows to validate on. It keeps all that its ancestor chose."""
        return bool(self.settings.start_from) and not replace(self, splits=("train",)).validates
