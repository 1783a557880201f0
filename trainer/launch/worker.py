"""The function that Ray Train runs on each worker."""

import os
from dataclasses import dataclass

import ray
import ray.train
import ray.train.torch
import torch

from sdnet_core.collector import resume_collection
from sdnet_core.errors import RemoteStorageError, SDNetError
from sdnet_core.output import require_visible
from sdnet_core.stored import MANIFEST
from trainer.distributed import DistributedRuntime
from trainer.events import Message, Started
from trainer.launch.mailbox import Mailbox
from trainer.launch.surroundings import Surroundings
from trainer.runs import Run
from trainer.work import work


@dataclass(frozen=True)
class Assignment:
    run: Run
    mailbox: Mailbox
    threads: int
    surroundings: Surroundings


def train_on_worker(config: dict[str, Assignment]) -> None:
    assignment = config["assignment"]
    post = assignment.mailbox.post
    assignment.surroundings.enter()
    resume_collection()
    torch.set_num_threads(assignment.threads)
    runtime = DistributedRuntime(ray.train.torch.get_device(), post)
    try:
        post(Started())
        assignment.run.output.check_held()
        require_visible(assignment.run.dataset.location / MANIFEST)
        pids = ", ".join(map(str, runtime.gather(os.getpid())))
        runtime.report(Message(f"Workers: {runtime.workers} on {runtime.device.type}, process ids {pids}"))
        work(assignment.run, runtime)
        ray.get(post(None))  # so that every event is in before this worker goes
    except RemoteStorageError:
        raise  # Ray restarts the workers
    except SDNetError as error:
        ray.get(post(error))  # the driver ends the run: a restart would meet the same fault
        raise
