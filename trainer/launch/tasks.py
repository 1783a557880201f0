"""Runs independent jobs, such as a search's trials, side by side on Ray."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray

from sdnet_core.errors import SDNetError
from trainer.launch.placement import Placement
from trainer.launch.relay import last_line
from trainer.launch.surroundings import Surroundings

T = TypeVar("T")


def map_on_ray(function: Callable[[Any], T], jobs: Sequence[Any], placement: Placement, home: str | None) -> list[T]:
    """Ray runs a job again if its worker dies."""
    needs: Any = {"num_cpus": placement.cpus, "num_gpus": int(placement.on_gpus)}
    started = [ray.remote(**needs)(lambda: None).remote()]
    try:
        # Ray keeps a task that has no room waiting for ever, so an empty one goes first.
        if not ray.wait(started, timeout=placement.wait_seconds)[0]:
            raise placement.timed_out()
        task: Any = ray.remote(**needs)(_run)
        started = [task.remote(function, job, Surroundings(home)) for job in jobs]
        return ray.get(started)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        raise cause if isinstance(cause, SDNetError) else SDNetError(f"Failed on Ray: {last_line(error)}") from None
    finally:
        for result in started:  # the others would run on, in a connection that the user keeps open
            ray.cancel(result)


def _run(function: Callable[[Any], T], job: Any, surroundings: Surroundings) -> T:
    surroundings.enter()
    return function(job)
