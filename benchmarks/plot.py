"""Draws each speed-up of the CPU suite beside its target.

python -m benchmarks.plot FOLDER/cpu.json docs/speed.svg
"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROWS = {
    "CNN epoch, against padded Conv1d": (8, ["cnn", "speed_up"]),
    "LSTM epoch, against padded nn.LSTM": (2, ["lstm", "speed_up"]),
    "top-10, rating head, against faiss": (3, ["top_k", "trained rating", "speed_up"]),
    "top-10, preference head, against faiss": (5, ["top_k", "trained preference", "speed_up"]),
    "top-10, random rank 128, against faiss": (1.2, ["top_k", "random, rank 128", "speed_up"]),
    "top-10 job, against Spark ALS": (15, ["spark_scoring", "top_k", "speed_up"]),
    "server, against FastAPI with implicit": (3, ["server", "workers=1", "speed_up"]),
    "prepare, against a job in the JVM": (0.77, ["prepare", "speed_up"]),
    "CTR iteration, against Cornac": (30, ["ctr", "speed-up"]),
    "predict, against DeepCoNN for each pair": (1000, ["predict", "speed-up", "Python lists", "deepconn, Conv1d"]),
}
PEERS = {
    "sdnet": "SDNet",
    "rectools": "RecTools SASRec,\nfirst epoch only",
    "pctm": "PCTM",
    "item-knn": "item-kNN",
    "ials": "iALS (implicit)",
    "sasrec": "SASRec (ours)",
}
BEST_PUBLISHED = 0.0635  # Petrov, Chandar, Bennett, Bouchard and Lalmas, RecSys 2026


def plot(suite, file):
    rows = {}
    for label, (target, (name, *keys)) in ROWS.items():
        if found := suite.get(name, {}).get("results"):
            for key in keys:
                found = found[key]
            rows[label] = found, target
    found, targets = zip(*rows.values(), strict=True)
    axes = Figure((8, 3.6), layout="constrained").subplots()
    bars = axes.barh(list(rows), [own - 1 for own in found], left=1, height=0.6, color="#6baed6", label="measured")
    axes.bar_label(bars, [f"{own:,.0f}x" if own >= 10 else f"{own:.1f}x" for own in found], padding=6)
    axes.plot(targets, list(rows), "k|", markersize=14, label="target")
    axes.set(xscale="log", xlim=(1, 4 * max(found)), xlabel="times as fast as the baseline")
    axes.invert_yaxis()
    axes.legend(frameon=False)
    save(axes, file)


def plot_accuracy(results, file):
    """`results` are those of `benchmarks.peers`."""
    axes = Figure((7, 3.6), layout="constrained").subplots()
    for name, own in results.items():
        place, colour = (own["CPU-s"], own["ndcg@10"]), "#d95f02" if name == "sdnet" else "#3182bd"
        axes.scatter(*place, s=60, color=colour, zorder=3)
        offset = 0, 8 if name in ("sdnet", "rectools") else -15
        axes.annotate(PEERS[name], place, offset, textcoords="offset points", ha="center")
    axes.axhline(BEST_PUBLISHED, color="grey", linestyle="--", label="best published result")
    axes.set(xscale="log", ylim=(0, 0.1), xlabel="training time, in CPU seconds", ylabel="test NDCG@10")
    axes.set_title("Next-item lists on Amazon Beauty")
    axes.margins(x=0.15)
    axes.legend(frameon=False, loc="upper left")
    save(axes, file)


def save(axes, file):
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sdnet"}):
        axes.figure.savefig(file, metadata={"Date": None})


if __name__ == "__main__":
    plot(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
