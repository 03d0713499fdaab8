"""Segments a genome by GC content: Baum-Welch learns two kinds of DNA and Viterbi finds them.

    python examples/gc_segments.py genome.fa.gz > segments.bed

Writes BED rows (name, start from 0, end, kind). Case is ignored, so soft-masked bases count as
usual. N and other ambiguous bases count as missing. With no file, a genome is simulated.
"""

import argparse
import sys

import numpy as np
from entry_point import run_main
from fasta import read_fasta
from pyhmmer.easel import Alphabet

import semiring_hmm as sh

INITIAL_MODEL = sh.HMM(
    transitions={
        sh.START: {"AT-rich": 0.5, "GC-rich": 0.5},
        "AT-rich": {"AT-rich": 0.999, "GC-rich": 0.001},
        "GC-rich": {"AT-rich": 0.001, "GC-rich": 0.999},
    },
    emissions={
        "AT-rich": {"A": 0.3, "C": 0.2, "G": 0.2, "T": 0.3},
        "GC-rich": {"A": 0.2, "C": 0.3, "G": 0.3, "T": 0.2},
    },
)


def read_genome(path):
    """Return the name of each sequence, and its bases."""
    dna = Alphabet.dna()
    symbols = np.array([base if base in "ACGT" else sh.MISSING for base in dna.symbols])
    records = read_fasta(path, dna)
    return [r.name for r in records], [symbols[np.asarray(r.sequence)] for r in records]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("genome", nargs="?", help="a FASTA file, plain or .gz (default: simulated)")
    parser.add_argument("--steps", type=int, default=10, help="of Baum-Welch (default: 10)")
    options = parser.parse_args(arguments)
    if options.steps < 0:
        parser.error(f"--steps is {options.steps}; expected at least 0")

    if options.genome is None:
        names, sequences = ["simulated"], [INITIAL_MODEL.sample(20_000, seed=0).observations]
    else:
        names, sequences = read_genome(options.genome)
    fit = sh.baum_welch(INITIAL_MODEL, sequences, max_iter=options.steps, tol=None)
    paths = sh.viterbi(fit.model.batch(sequences))

    print(f"log-likelihood after {fit.n_iter} steps: {fit.log_likelihood:.4f}", file=sys.stderr)
    for state, row in fit.model.emissions.items():
        print(f"{state}: {row['G'] + row['C']:.1%} GC", file=sys.stderr)
    for name, path in zip(names, paths, strict=True):
        for state, start, end in path.segments():
            print(name, start, end, state, sep="\t")


if __name__ == "__main__":
    run_main(main)
