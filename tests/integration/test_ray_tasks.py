"""Jobs side by side on a real Ray, in a driver whose connection outlives them."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from sdnet_core.errors import SDNetError
from tests.support import wait_for
from trainer.launch.placement import Placement, Workers
from trainer.launch.private import on_private_ray
from trainer.launch.tasks import map_on_ray

TWO = Placement(Workers(2, 2), cpus=1, on_gpus=False, wait_seconds=60)


def round_after_round(send, home):
    """To cancel a task that has just ended can abort the driver. That is a race, so this takes many rounds."""
    send(sum(sum(map_on_ray(abs, [-n, 1], TWO, home)) for n in range(1000)))


def one_job_fails(send, home):
    def job(file):
        if not file:
            raise SDNetError("bad settings")
        time.sleep(0.5)
        file.touch()

    with pytest.raises(SDNetError, match=r"^bad settings$"):
        map_on_ray(job, [None, file := Path("finished")], TWO, home)
    send(file.exists())


def no_room(send, home):
    with pytest.raises(SDNetError, match="Timed out") as caught:
        map_on_ray(abs, [1], replace(TWO, cpus=3, wait_seconds=0.5), home)
    send(str(caught.value).split(" waiting")[0])


def interrupted(send, home):
    """The jobs would hold both CPUs for ever."""
    driver = os.getpid()

    def job(number):
        Path(f"started-{number}").touch()
        if number:
            wait_for(Path("started-0").exists)
            time.sleep(2)  # so that the driver is waiting, not still submitting
            os.kill(driver, signal.SIGINT)
        while True:
            time.sleep(0.02)

    with pytest.raises(KeyboardInterrupt):
        map_on_ray(job, [0, 1], TWO, home)
    send(map_on_ray(abs, [-1], replace(TWO, cpus=2), home))


def in_turn(send, home):
    for case in (round_after_round, one_job_fails, no_room, interrupted):
        case(send, home)


@pytest.mark.slow
def test_the_driver_outlives_successes_errors_timeouts_and_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = []
    on_private_ray(in_turn, found.append, TWO, verbose=False)
    assert found == [sum(range(1001)), True, "Timed out after 0.5 s", [1]]
