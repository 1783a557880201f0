"""The whole job in one call. Run again, it keeps what is finished and resumes what is not."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from sdnet import api
from sdnet_core.errors import NothingHeldOutError, SDNetError
from sdnet_core.process.console import say
from sdnet_core.process.openmp import short_spin

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sdnet_core.scoring.scorer import Scorer
    from sdnet_core.storage.location import PathLike
    from spark_jobs.readers.source import Input

_TOP_K = 10


@short_spin()
def run(
    inputs: Input,
    out: PathLike,
    *,
    prepare: Mapping[str, Any] | None = None,
    train: Mapping[str, Any] | None = None,
    score: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    mlflow: str | None = None,
    spark: SparkSession | None = None,
    master: str | None = None,
    conf: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> dict[str, api.Summary]:
    """Prepare, train, evaluate and score into `out`/dataset, model and scores, and write report.html.

    `prepare`, `train` and `score` hold the keyword arguments of those functions. Scores default to the top 10.
    The model ends with a fit on every row, unless `train` has `final_fit=False`.
    """
    from sdnet.report import REPORT, write_run_report
    from sdnet.tracking import Tracker
    from sdnet_core.formats.dataset import Dataset, DatasetManifest
    from sdnet_core.formats.model import ModelManifest, StoredModel
    from sdnet_core.formats.scores import Scores, ScoresManifest
    from sdnet_core.storage.location import Location
    from sdnet_core.storage.manifest import stored_kind
    from sdnet_core.storage.output import check_output
    from spark_jobs.prepare.request import Request
    from spark_jobs.readers.catalog import options_with_tables, with_tables
    from spark_jobs.score import request as scoring
    from spark_jobs.session import spark_when_needed

    prepare, train, score = dict(prepare or {}), dict(train or {}), dict(score or {})
    if not score.get("all_pairs") and all(score.get(mode) is None for mode in ("top_k", "pairs", *scoring.ITEM_MODES)):
        score["top_k"] = _TOP_K
    dataset, model, scores = (Location.of(out) / name for name in ("dataset", "model", "scores"))

    with spark_when_needed(spark, master=master, conf=conf, verbose=verbose) as session:
        prepare, score = options_with_tables(prepare, session), options_with_tables(score, session)
        # Refuse a mistake in any stage's options now, not after the stages before it have run.
        raw = Request.of(with_tables(inputs, session), prepare)
        train = _checked_training(train, raw.rated, verbose)
        wanted = scoring.ScoreOptions.of(
            {name: value for name, value in score.items() if name not in ("yes", "device")}
        )
        is_prepared = not overwrite and stored_kind(dataset) and raw.has_made(Dataset.open(dataset).manifest)
        if is_prepared and raw.split == "time" and Dataset.open(dataset).manifest.is_format_1:
            raise SDNetError(
                f"{dataset} is in format 1, whose time split put some later rows into training, so its figures are too "
                "good. Pass --overwrite to prepare it anew."
            )
        check_output(dataset, DatasetManifest.KIND, overwrite=overwrite or bool(is_prepared))
        check_output(model, ModelManifest.KIND, overwrite=True)
        check_output(scores, ScoresManifest.KIND, overwrite=True)
        tracker = Tracker(mlflow) if mlflow else None

        if not is_prepared:
            say(f"Preparing {dataset}")
            api.prepare(raw, dataset.uri, overwrite=overwrite, spark=session(), verbose=verbose)
        elif Dataset.open(dataset).manifest.is_format_1:
            say(f"{dataset} is in format 1, which has no times or events. It is kept; --overwrite prepares it anew.")
        results = {"dataset": api.info(dataset.uri)}
        say(f"Training {model}")
        results["model"] = api.train(dataset.uri, model.uri, overwrite=overwrite, verbose=verbose, **train)
        try:
            results["evaluation"] = api.evaluate(model.uri, dataset.uri)
        except NothingHeldOutError as error:
            say(f"There are no figures. {error}")

        request = scoring.Request.of(StoredModel.open(model), wanted)
        earlier = Scores.open(scores).manifest if not overwrite and stored_kind(scores) else None
        if earlier is None or earlier.source != request.fingerprint:
            say(f"Scoring into {scores}")
            # The same scores of a model or a table that has changed are this run's own to bring up to date.
            is_stale = earlier is not None and earlier.settings == request.description
            api.score(
                model.uri,
                scores.uri,
                overwrite=overwrite or is_stale,
                spark=session(),
                verbose=verbose,
                **score,
            )
    results["scores"] = api.info(scores.uri)
    write_run_report(Location.of(out), results)
    if tracker:
        tracker.log_model(results["model"], results["dataset"], results.get("evaluation"), Location.of(out) / REPORT)
    return results


@short_spin()
def fit(
    inputs: Input,
    out: PathLike | None = None,
    *,
    prepare: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    spark: SparkSession | None = None,
    verbose: bool = False,
    **train: Any,
) -> Scorer:
    """Prepare and train, and give a model that is ready to `recommend`, as `load` does.

    `inputs` is a pandas, polars, Arrow or Spark table, or files. `prepare` holds that function's keyword arguments, and
    the others are those of `train`. The model ends with a fit on every row, unless `final_fit=False`. No test rows are
    set aside, unless `prepare` names a split. The dataset and the model are kept in `out`/dataset and `out`/model; with
    no `out`, nothing stays on disk.
    """
    from sdnet_core.formats.dataset import DatasetManifest
    from sdnet_core.formats.model import ModelManifest
    from sdnet_core.storage.location import Location
    from sdnet_core.storage.output import check_output
    from spark_jobs.prepare.request import Request
    from spark_jobs.readers.catalog import options_with_tables, with_tables
    from spark_jobs.session import spark_when_needed

    with ExitStack() as stack:
        folder = Location.of(stack.enter_context(tempfile.TemporaryDirectory(prefix="sdnet-")) if out is None else out)
        dataset, model = folder / "dataset", folder / "model"
        with spark_when_needed(spark, verbose=verbose) as session:
            prepare = options_with_tables(prepare or {}, session)
            if all(prepare.get(name) is None for name in ("split", "cutoffs", "validation", "test")):
                prepare["split"] = "none"
            raw = Request.of(with_tables(inputs, session), prepare)
            train = _checked_training(train, raw.rated, verbose)
            for location, kind in ((dataset, DatasetManifest.KIND), (model, ModelManifest.KIND)):
                check_output(location, kind, overwrite=overwrite)
            api.prepare(raw, dataset.uri, overwrite=overwrite, spark=session(), verbose=verbose)
        api.train(dataset.uri, model.uri, overwrite=overwrite, verbose=verbose, **train)
        return api.load(model.uri)


def _checked_training(train: Mapping[str, Any], rated: bool, verbose: bool) -> dict[str, Any]:
    """The keyword arguments of `train`, with a final fit unless they say otherwise. Wrong ones are refused."""
    from trainer.engine.recipe import Recipe, usual_model
    from trainer.engine.start import Launch

    options = dict(train)
    Launch.of(options.pop("workers", None), options.pop("address", None), verbose)
    model, preset, config = (options.pop(name, None) for name in ("model", "preset", "config"))
    refusals = []
    for ordered in (True, False):  # only the dataset will tell which model is the default, so either may take them
        try:
            recipe = Recipe.of(
                model, preset, options, config, usual_model(rated=rated, ordered=ordered, has_item_text=True)
            )
        except SDNetError as error:
            refusals.append(error)
        else:
            return dict(train) if "final_fit" in recipe.given else {**train, "final_fit": True}
    raise refusals[0]
