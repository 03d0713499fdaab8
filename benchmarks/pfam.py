"""A Pfam profile's Forward scores on a proteome, beside HMMER's vector code on one thread.

python -m benchmarks.pfam
"""

import sys
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyhmmer

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from pfam_search import compute_bit_scores, read_profiles

ROUND_COUNT = 5


def main():
    directory = files("pyhmmer") / "tests" / "data"
    (hmm,) = read_profiles(directory / "hmms" / "txt" / "PF02826.hmm")
    path = directory / "seqs" / "938293.PRJEB85.HG003687.faa"
    with pyhmmer.easel.SequenceFile(path, digital=True, alphabet=hmm.alphabet) as file:
        proteins = file.read_block()
    pipeline = pyhmmer.plan7.Pipeline(hmm.alphabet, F1=1, F2=1, bias_filter=False)
    calls = {
        "semiring_hmm": lambda: compute_bit_scores(hmm, proteins),
        "HMMER": lambda: pipeline.search_hmm(hmm, proteins),
    }
    seconds, results = dict.fromkeys(calls, np.inf), {}
    for _ in range(ROUND_COUNT):
        for name, call in calls.items():
            start = time.perf_counter()
            results[name] = call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    scores = dict(zip((protein.name for protein in proteins), results["semiring_hmm"], strict=True))
    hits = [hit for hit in results["HMMER"] if hit.included]
    np.testing.assert_allclose(
        [scores[hit.name] for hit in hits], [hit.pre_score for hit in hits], atol=0.01
    )
    print(f"{len(proteins):,} proteins, {hmm.M} columns; the scores of {len(hits)} hits agree")
    for name, value in seconds.items():
        print(f"{name}: {value * 1e3:.0f} ms")
    print(f"speed-up: {seconds['HMMER'] / seconds['semiring_hmm']:.2f}x")


if __name__ == "__main__":
    main()
