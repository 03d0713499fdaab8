"""Measures the test kit's power, and its false positives, over many seeds.

Run `python -m benchmarks.counterexamples` from the repository's root. The exit status is 1 if a
false claim passes or a true one is refuted.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

from tabulate import tabulate

from semiring_hmm import testing
from tests.testing.catalogue import CATALOGUE, USER_DEFINED, get_comparison_key
from tests.testing.claims import FALSE_CLAIMS, TRUE_CLAIMS


def run_claim(claim: Callable[..., None], seeds: range) -> tuple[list[int], float]:
    """Return the seeds on which `claim` is refuted, and the longest run in seconds."""
    refuting_seeds, max_seconds = [], 0.0
    for seed in seeds:
        start_time = time.perf_counter()
        try:
            claim(seed=seed)
        except testing.Counterexample:
            refuting_seeds.append(seed)
        max_seconds = max(max_seconds, time.perf_counter() - start_time)
    return refuting_seeds, max_seconds


def list_true_claims() -> list[tuple[str, Callable[..., None]]]:
    claims = list(TRUE_CLAIMS.items())
    for semiring in (*CATALOGUE, *USER_DEFINED):
        key = get_comparison_key(semiring)
        claims += [
            (f"laws of {semiring.name}", partial(testing.check_laws, semiring)),
            (
                f"totals in {semiring.name}",
                partial(testing.check_against_enumeration, semiring, key=key),
            ),
        ]
    return claims


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="the number of seeds (default: 20)")
    seeds = range(parser.parse_args().seeds)
    error_count = 0
    for is_true, claims in ((False, FALSE_CLAIMS.items()), (True, list_true_claims())):
        rows = []
        for name, claim in claims:
            refuting_seeds, max_seconds = run_claim(claim, seeds)
            wrong_seeds = [seed for seed in seeds if (seed in refuting_seeds) == is_true]
            error_count += len(wrong_seeds)
            rows.append((name, len(refuting_seeds), max_seconds, wrong_seeds or ""))
        headers = (f"{is_true} claim", "refutations", "max seconds", "wrong on seeds")
        print(tabulate(rows, headers, floatfmt=".1f"), end="\n\n", flush=True)
    print(f"{error_count} wrong verdicts on {len(seeds)} seeds")
    return int(error_count > 0)


if __name__ == "__main__":
    sys.exit(main())
