"""Timing, memory, and results as JSON with the hardware and versions."""

import json
import platform
import re
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from sdnet_core.environment import usable_cores

PACKAGES = ("torch", "numba", "pyarrow", "pyspark", "ray", "torchrec", "triton")


def median_seconds(work, repeats=5):
    """After one warm-up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*words):
    """Run `sdnet`: its wall time, and the peak resident memory of each kind of process under it, in MB."""
    import psutil

    peaks, start = {}, time.perf_counter()
    process = psutil.Popen([sys.executable, "-m", "sdnet", *map(str, words)], stdout=sys.stderr)
    while process.poll() is None:
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error, OSError, TypeError):
                kind = "driver" if member is process else _kind(" ".join(member.cmdline()))
                peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{member.pid}/status").read_text())[1])
                # A child that has forked and not yet become its own program shows its parent's memory.
                if member is process or member.cmdline() != member.parent().cmdline() or kind == "spark python":
                    peaks[kind] = max(peaks.get(kind, 0), round(peak * 1024 / 1e6))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    if process.returncode:
        sys.exit(f"sdnet {words[0]} failed")
    return {"seconds": round(time.perf_counter() - start, 1), "peak_mb": peaks}


def _kind(command_line):
    kinds = {"SparkSubmit": "spark jvm", "pyspark.worker": "spark python", "RayTrainWorker": "ray worker"}
    return next((kind for word, kind in kinds.items() if word in command_line), "other")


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
