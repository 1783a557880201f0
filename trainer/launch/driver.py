"""Runs Ray Train on the Ray that this process is connected to."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

import ray
import ray.train

from trainer.engine.events import Event, Started
from trainer.engine.runs import Run
from trainer.launch.placement import Placement
from trainer.launch.process_group import GroupConfig
from trainer.launch.ray_internals import Informer, Trainer
from trainer.launch.relay import Relay
from trainer.launch.reporting import PointerWriter
from trainer.launch.worker import Assignment, train_on_worker
from trainer.launch.worker_environment import WorkerEnvironment

_api: Any = ray.train  # mypy would take its configs for those of Ray Train's first version
# A Ray worker has many threads. By default malloc gives them up to eight arenas a core, and each keeps freed memory.
_FEW_ARENAS = {"MALLOC_ARENA_MAX": "2"}


def train_on_ray(run: Run, send: Callable[[Event], None], placement: Placement, home: str | None = None) -> None:
    """`home` is given on a private Ray: the user's own, which its workers get back."""
    settings, workers, is_private = run.recipe.settings, placement.workers, home is not None
    relay, name = Relay(send, placement, is_private), f"sdnet-{run.output.token}"
    is_one_machine = {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    with tempfile.TemporaryDirectory(prefix="sdnet-", ignore_cleanup_errors=True) as scratch:
        threads = max(1, int(placement.cpus))
        assignment = Assignment(run, relay.post, f"{scratch}/{name}", threads, WorkerEnvironment(home))
        trainer = Trainer(
            train_on_worker,
            train_loop_config={"assignment": assignment},
            torch_config=GroupConfig(
                "nccl" if placement.on_gpus else "gloo",
                stall_seconds=settings.stall_seconds,
                folder=scratch if is_one_machine else None,
                on_placed=functools.partial(relay.post, Started()),
            ),
            scaling_config=_api.ScalingConfig(
                num_workers=workers.least if workers.least == workers.most else (workers.least, workers.most),
                use_gpu=placement.on_gpus,
                resources_per_worker=placement.needs,
            ),
            # Workers resume from SDNet's checkpoints, so Ray's own storage holds only pointers to them.
            run_config=_api.RunConfig(
                name=name,
                storage_path=scratch,
                failure_config=_api.FailureConfig(max_failures=settings.max_restarts),
                checkpoint_config=_api.CheckpointConfig(num_to_keep=1),
                callbacks=[Informer(relay.post, settings.max_restarts), PointerWriter()],
                worker_runtime_env={"env_vars": _FEW_ARENAS},
            ),
        )
        trainer.is_private = is_private
        relay.during(trainer.fit)
