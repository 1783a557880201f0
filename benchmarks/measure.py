"""Timing, memory, and results as JSON with the hardware and versions."""

import json
import platform
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from sdnet_core.process.environment import usable_cores

PACKAGES = ("torch", "numba", "pyarrow", "pyspark", "ray", "torchrec", "triton")
SDNET = [sys.executable, "-m", "sdnet"]
KINDS = {
    "SparkSubmit": "spark jvm",
    "pyspark.worker": "spark python",
    "RayTrainWorker": "ray worker",
    "-m sdnet": "driver",
    "sdnet_job.py": "driver",
}


def median_seconds(work, repeats=5):
    """After one warm-up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))


def medians_in_turn(works, repeats=5):
    """The median seconds of each of a dict of works. They run in turn, to meet the same load, after one warm-up."""

    def after_a_pause(work):
        time.sleep(0.2)  # the threads of OpenBLAS and OpenMP spin for a while, and would slow the next work
        return seconds(work)

    rounds = [[after_a_pause(work) for work in works.values()] for _ in range(1 + repeats)]
    return dict(zip(works, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*words):
    """Run `sdnet`, watched."""
    return watched(lambda: subprocess.run([*SDNET, *map(str, words)], stdout=sys.stderr, check=True))


def watched(work):
    """Its wall time, and the peak resident memory of each kind of process under this one, in MB."""
    import psutil

    peaks = {}
    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(seconds, work)
        while wait([timing], 0.25).not_done:
            for member in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, TypeError):
                    kind = _kind(" ".join(member.cmdline()))
                    # A child that has forked and not yet become its own program shows its parent's memory.
                    if member.cmdline() != member.parent().cmdline() or kind == "spark python":
                        peaks[kind] = max(peaks.get(kind, 0), peak_mb(member.pid))
    return {"seconds": round(timing.result(), 1), "peak_mb": peaks}


def peak_mb(pid="self"):
    return round(int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6)


def _kind(command_line):
    return next((kind for word, kind in KINDS.items() if word in command_line), "other")


def report(results):
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    cpu = re.search(r"Model name:\s*(.*)", subprocess.run(["lscpu"], capture_output=True, text=True).stdout)
    hardware = {"cpu": cpu and cpu[1], "cores": usable_cores()}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        hardware["gpu"] = torch.cuda.get_device_name()
    print(json.dumps({"results": results, "hardware": hardware, "versions": versions}, indent=2))
