"""Carries events from workers to the driver."""

from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class Mailbox:
    """An actor on the driver's node, so that it outlives any worker's."""

    def __init__(self) -> None:
        # A local class is sent by value, and letters as bytes, so the actor imports neither SDNet nor torch.
        class Letters:
            def __init__(self) -> None:
                self._letters: list[bytes] = []

            def post(self, letter: bytes) -> None:
                self._letters.append(letter)

            def collect(self) -> list[bytes]:
                letters, self._letters = self._letters, []
                return letters

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._actor: Any = ray.remote(Letters).options(num_cpus=0, scheduling_strategy=here).remote()

    def post(self, letter: object) -> Any:
        """Returns at once, with a receipt to wait for. One sender's letters arrive in order."""
        return self._actor.post.remote(cloudpickle.dumps(letter))

    def collect(self) -> list[Any]:
        return [cloudpickle.loads(letter) for letter in ray.get(self._actor.collect.remote())]

    def close(self) -> None:
        ray.kill(self._actor)
