"""The weights that read text, and their vocabulary. They are kept in a run's folder, which scoring never reads."""

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
from torch import Tensor

from sdnet_core.errors import SDNetError
from sdnet_core.formats.checkpoint import Checkpoint
from sdnet_core.formats.model import ModelManifest, StoredModel
from sdnet_core.storage.location import Location
from sdnet_core.storage.manifest import corrupt

TEACHER, VOCABULARY = "teacher-", "vocabulary.parquet"
FIRST_FIT = "first"
"""A teacher's tensors under this name are stored as the fit on training rows had them, since updates start from it."""


def teacher_file(manifest: ModelManifest) -> str:
    """Named for its model, so that a run that goes on leaves the served model's teacher as it is."""
    return f"{TEACHER}{manifest.fingerprint}.safetensors"


def require_training(model: StoredModel) -> Location:
    if not (model.run_folder / VOCABULARY).exists():
        raise SDNetError(
            f"The teacher and the checkpoints are kept in {model.run_folder}, which is missing. "
            "Use a copy of the model that has it."
        )
    return model.run_folder


def read_checkpoint(model: StoredModel, name: str) -> Checkpoint:
    if not (require_training(model) / name).exists():
        raise SDNetError(f"{model.location} has no checkpoints. Use the model that `train` or `update` wrote.")
    return Checkpoint.open(model.run_folder / name)


def read_vocabulary(model: StoredModel) -> pa.Array:
    file = require_training(model) / VOCABULARY
    try:
        return pq.ParquetFile(file.read_buffer()).read()["word"].combine_chunks()
    except (pa.ArrowException, OSError) as error:
        raise corrupt(file, str(error)) from None


def read_teacher(model: StoredModel, head: str) -> dict[str, Tensor]:
    file = require_training(model) / teacher_file(model.manifest)
    try:
        return within(safetensors.torch.load(file.read()), head)
    except safetensors.SafetensorError as error:
        raise corrupt(file, str(error)) from None


def within(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items() if key.startswith(f"{name}.")}
