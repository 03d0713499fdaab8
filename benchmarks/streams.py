"""Streams fed one symbol a call, beside a NumPy filter loop.

python -m benchmarks.streams
"""

import time

import numpy as np

import semiring_hmm as sh

STATE_COUNT, SYMBOL_COUNT, LENGTH, ROUND_COUNT = 8, 20, 5000, 5


def run_loop(start, transitions, emissions, symbols):
    belief, log_likelihood = start, 0.0
    for symbol in symbols:
        joint = belief * emissions[symbol]
        total = joint.sum()
        log_likelihood += np.log(total)
        belief = (joint / total) @ transitions
    return log_likelihood


def feed_each(stream, chunks, read=None):
    for chunk in chunks:
        stream.feed(chunk)
        if read:
            read(stream)
    return stream


def main():
    rng = np.random.default_rng(0)
    start, transitions = (rng.dirichlet(np.ones(STATE_COUNT), n) for n in (None, STATE_COUNT))
    emissions = rng.dirichlet(np.ones(SYMBOL_COUNT), STATE_COUNT)
    model, symbols = (
        sh.HMM.from_arrays(start, transitions, emissions),
        rng.integers(SYMBOL_COUNT, size=LENGTH),
    )
    chunks, by_symbol = list(symbols[:, None]), emissions.T.copy()
    calls = {
        "NumPy loop": lambda: run_loop(start, transitions, by_symbol, symbols),
        "Filter": lambda: feed_each(sh.Filter(model), chunks).log_likelihood(),
        "Filter, read each time": lambda: feed_each(
            sh.Filter(model), chunks, sh.Filter.probabilities
        ),
        "OnlineViterbi": lambda: feed_each(sh.OnlineViterbi(model), chunks),
        "FixedLagSmoother, lag 5": lambda: feed_each(sh.FixedLagSmoother(model, 5), chunks),
    }
    np.testing.assert_allclose(calls["Filter"](), calls["NumPy loop"](), rtol=1e-9)
    seconds = dict.fromkeys(calls, np.inf)
    for _ in range(ROUND_COUNT):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    for name, value in seconds.items():
        speedup = seconds["NumPy loop"] / value
        print(f"{name}: {value / LENGTH * 1e6:.1f} µs a symbol, {speedup:.2f}x the loop's speed")


if __name__ == "__main__":
    main()
