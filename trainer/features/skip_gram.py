"""Skip-gram with negative sampling (Mikolov et al., 2013), on one thread so that a seed repeats."""

import numpy as np
from numpy.typing import NDArray

from sdnet_core.jit import compiled

_WINDOW, _NEGATIVES = 5, 5
_FIRST_RATE, _LAST_RATE = 0.025, 0.0001
_COMMON_SHARE = 1e-4  # words with more than this share of the tokens are subsampled
_NOISE_ENTRIES = 1 << 20


def skip_gram(offsets: NDArray[np.int32], tokens: NDArray[np.int32], dim: int, passes: int) -> NDArray[np.float32]:
    """[largest token + 1, dim]. Text n is `tokens[offsets[n]:offsets[n + 1]]`."""
    random, counts = np.random.default_rng(0), np.bincount(tokens)
    rarity = _COMMON_SHARE * len(tokens) / counts.clip(min=1)
    noise = random.choice(len(counts), _NOISE_ENTRIES, p=counts**0.75 / (counts**0.75).sum()).astype(np.int32)
    inputs = (random.uniform(-1, 1, (len(counts), dim)) / dim).astype(np.float32)
    outputs, rates = np.zeros_like(inputs), np.linspace(_FIRST_RATE, _LAST_RATE, passes + 1)
    for number in range(passes):
        is_kept = random.random(len(tokens), np.float32) < (np.sqrt(rarity) + rarity)[tokens]
        kept, kept_offsets = tokens[is_kept], np.append(0, is_kept.cumsum())[offsets]
        reaches, noise_starts = (random.integers(*bounds, len(kept)) for bounds in ((1, _WINDOW + 1), (0, len(noise))))
        word_rates = np.linspace(rates[number], rates[number + 1], len(kept), dtype=np.float32)
        _one_pass(inputs, outputs, kept_offsets, kept, reaches, word_rates, noise, noise_starts)
    return inputs


@compiled(fastmath=True)
def _one_pass(
    inputs: NDArray[np.float32],
    outputs: NDArray[np.float32],
    offsets: NDArray[np.int64],
    tokens: NDArray[np.int32],
    reaches: NDArray[np.int64],
    rates: NDArray[np.float32],
    noise: NDArray[np.int32],
    noise_starts: NDArray[np.int64],
) -> None:
    """Each word within a token's reach learns to tell that token from the next few words of `noise`."""
    one, change = np.float32(1), np.empty(inputs.shape[1], np.float32)
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            drawn = noise_starts[at]
            for near in range(max(offsets[text], at - reaches[at]), min(offsets[text + 1], at + reaches[at] + 1)):
                if near == at:
                    continue
                word, change[:] = tokens[near], 0
                for number in range(1 + _NEGATIVES):
                    drawn += 1
                    target = noise[drawn % _NOISE_ENTRIES] if number else tokens[at]
                    if number and target == tokens[at]:
                        continue
                    logit = np.float32(0)
                    for n in range(len(change)):
                        logit += inputs[word, n] * outputs[target, n]
                    step = rates[at] * (np.float32(number == 0) - one / (one + np.exp(min(-logit, np.float32(30)))))
                    for n in range(len(change)):
                        change[n] += step * outputs[target, n]
                    for n in range(len(change)):
                        outputs[target, n] += step * inputs[word, n]
                for n in range(len(change)):
                    inputs[word, n] += change[n]
