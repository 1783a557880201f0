"""One worker's whole job, the same in one process and under Ray: fit and export each head, then commit the model.

A head has up to three fits, each from the same start. The first learns from training rows, and validation picks its
best epoch and its choices. A refit adds the validation rows, and the final fit has every row; both keep to what the
first one chose. The last fit is served, and the last one that held out the evaluated rows is kept beside it.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sdnet_core.errors import SDNetError
from sdnet_core.formats.model import HELD_OUT, Fit, Head, HeldOutFit, ModelManifest
from sdnet_core.formats.trained import overlap
from sdnet_core.pairs import PairSet
from sdnet_core.storage.manifest import PartsByTable
from trainer.engine.checkpoints import Checkpoints
from trainer.engine.events import Message
from trainer.engine.export import export_head, export_ids, export_pairs
from trainer.engine.job import Job
from trainer.engine.loop import fit
from trainer.engine.runs import CHECKPOINTS, FINAL, REFIT, Run
from trainer.engine.runtime import Runtime
from trainer.engine.settings import held_out_fit
from trainer.engine.teacher_files import FIRST_FIT, VOCABULARY, teacher_file
from trainer.engine.tensors import write_tensors
from trainer.engine.validation import metric_of
from trainer.kernels.back_ends import allowing_triton
from trainer.models.base import Model

_LARGE_ROWS = 100_000


@dataclass(frozen=True)
class _Learnt:
    head: Head
    held_out_head: Head
    fit: Fit
    tables: PartsByTable
    teacher: dict[str, Tensor]
    first_teacher: dict[str, Tensor]
    """Of the fit on training rows alone."""


@contextmanager
def _plain_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has a class for this on a GPU alone.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise SDNetError(
            f"Training ran out of {'GPU ' * isinstance(error, torch.OutOfMemoryError)}memory. Lower --batch-size or "
            "the model's dimensions, or share the tables among more --workers."
        ) from error


def work(run: Run, runtime: Runtime) -> None:
    with _plain_memory_errors(), allowing_triton(run.recipe.settings.triton):
        _fit_and_commit(run, runtime)


def _fit_and_commit(run: Run, runtime: Runtime) -> None:
    dataset = run.dataset.manifest
    job = Job(
        run.dataset, run.recipe.settings, runtime, ("train",), _left_out(run, runtime), run.features, run.ancestor
    )
    if message := _validation_message(job):
        runtime.report(Message(message))
    learnt: dict[str, _Learnt] = {}
    for name, kind in run.recipe.learners(run.dataset).items():
        learnt[name] = _learn(
            name, kind, run, replace(job, teachers={n: own.first_teacher for n, own in learnt.items()})
        )
    tables, first_ids = export_ids(run.dataset, run.output, runtime)
    tables |= export_pairs(run.dataset, run.ancestor, run.output, runtime)
    if runtime.rank:
        return
    fits = job.settings.fits(run.dataset)
    held_out = HeldOutFit(held_out_fit(fits, run.dataset), {name: own.held_out_head for name, own in learnt.items()})
    manifest = ModelManifest(
        source=dataset.fingerprint,
        settings=run.recipe.settings.as_dict(),
        tables=tables | {table: parts for own in learnt.values() for table, parts in own.tables.items()},
        model=run.recipe.model,
        heads={name: own.head for name, own in learnt.items()},
        ratings=dataset.ratings,
        id_part_rows=dataset.id_part_rows,
        first_ids=first_ids,
        run=run.name,
        training={name: own.fit for name, own in learnt.items()},
        splits=fits[-1],
        held_out=held_out if run.dataset.held_out_split else None,
        ancestor=run.ancestor.manifest.fingerprint if run.ancestor else "",
        event_types=run.dataset.event_types,
        repeats=dataset.repeats,
    )
    run.output.check_held()
    teachers = {f"{name}.{key}": tensor for name, own in learnt.items() for key, tensor in own.teacher.items()}
    write_tensors(run.folder, teacher_file(manifest), teachers)
    (run.folder / VOCABULARY).write(run.dataset.read_bytes(dataset.tables["vocabulary"][0]))
    run.output.commit(manifest, run.superseded(manifest))


def _left_out(run: Run, runtime: Runtime) -> PairSet:
    """The validation pairs that an update's starting point, the ancestor's fit on training rows, has learnt from."""
    if not run.ancestor:
        return PairSet()
    return overlap(run.ancestor, ["train"], run.dataset, "validation", runtime.map).pairs


def _validation_message(job: Job[Any]) -> str | None:
    if not (rows := job.dataset.manifest.rows("validation")):
        return (
            f"The dataset has no validation rows to stop on, so training runs {job.settings.epochs} epochs "
            "(--epochs sets that) and reports no figure."
        )
    if not job.validation:
        return (
            f"The earlier model has trained on most of the {rows:,} validation rows, and too few are left to choose "
            "on. Its choices are kept, and no validation figure is reported."
        )
    if left_out := rows - job.validation.count:
        return (
            f"Validating on {job.validation.count:,} rows; {left_out:,} that an earlier model trained on are left out."
        )
    return None


def _inherited_choices(name: str, run: Run) -> dict[str, Any] | None:
    """A format-1 model's choices may have other names and meanings, so only its warm start brings them."""
    manifest = run.ancestor.manifest if run.ancestor else None
    return (
        manifest.training[name].choices if manifest and name in manifest.training and not manifest.is_format_1 else None
    )


def _learn(name: str, kind: type[Model[Any]], run: Run, job: Job[Any]) -> _Learnt:
    runtime, metric, fits = job.runtime, metric_of(kind, name, run.dataset), job.settings.fits(run.dataset)
    model, folder = _built(kind, job), f"{CHECKPOINTS}/{name}"
    checkpoints = Checkpoints(run.folder / folder, run.output, runtime, run.in_use)
    progress = fit(model, checkpoints, run.warm_start(name), None if job.validates else _inherited_choices(name, run))
    best, epoch, first_teacher = progress.history[progress.best_epoch - 1], progress.best_epoch, model.teacher()
    if best.validation is not None:
        runtime.report(Message(f"Best epoch: {epoch}, validation {metric} {best.validation:.4f}"))
    served = chosen = f"{folder}/{progress.best_checkpoint}"
    held_out_head, tables = None, PartsByTable()
    for splits in fits[1:]:
        if model.job.splits == held_out_fit(fits, run.dataset):
            with torch.no_grad():
                held_out_head, tables = model.head(), export_head(model, run.output, HELD_OUT)
        del model
        model, folder = (
            _built(kind, replace(job, splits=splits)),
            f"{FINAL if 'test' in splits else REFIT}{epoch}/{name}",
        )
        checkpoints = Checkpoints(run.folder / folder, run.output, runtime)
        served = f"{folder}/{fit(model, checkpoints, run.warm_start(name), best.choices, epoch).best_checkpoint}"
    left_out = run.dataset.manifest.rows("validation") - (job.validation.count if job.validation else 0)
    done = Fit(
        metric, len(progress.history), epoch, best.validation, len(fits) > 1, chosen, served, progress.history, left_out
    )
    with torch.no_grad():
        head, tables = model.head(), tables | export_head(model, run.output)
        kept = {key: tensor for key, tensor in first_teacher.items() if key.startswith(f"{FIRST_FIT}.")}
        return _Learnt(head, held_out_head or head, done, tables, model.teacher() | kept, first_teacher)


def _built(kind: type[Model[Any]], job: Job[Any]) -> Model[Any]:
    if job.rows > _LARGE_ROWS:
        gc.collect()  # the last model's tables are held by cycles, and must go before the next ones come
    return kind(job)
