"""`sdnet.train` and `sdnet.evaluate` with the default recipe, on a GPU and on the same machine's CPU.

    python -m benchmarks.whole_fit FOLDER [--reviews 500000]

Two epochs of each head, timed once, after a small fit has compiled the kernels.
"""

import argparse
import functools
from pathlib import Path

import sdnet
from benchmarks.corpus import corpus
from benchmarks.measure import report, seconds


def fit(dataset, out, device):
    data = str(dataset.location)
    train = seconds(functools.partial(sdnet.train, data, out, device=device, epochs=2, overwrite=True))
    heads = {
        head: {"second_epoch_seconds": round(own["history"][-1]["seconds"], 2), "validation": own["validation"]}
        for head, own in sdnet.info(out)["training"].items()
    }
    evaluate = seconds(functools.partial(sdnet.evaluate, out, data, device=device))
    return {"train_seconds": round(train, 1), "evaluate_seconds": round(evaluate, 1), **heads}


def run(folder, reviews):
    results = {"reviews": reviews}
    for device in ("cuda", "cpu"):
        fit(corpus(folder, 10_000), folder / "whole_fit", device)
        results[device] = fit(corpus(folder, reviews), folder / "whole_fit", device)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reviews", type=int, default=500_000)
    report(run(**vars(parser.parse_args())))
