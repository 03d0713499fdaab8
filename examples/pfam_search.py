"""Scores proteins against a Pfam profile with silent delete states, beside HMMER's scores.

    python examples/pfam_search.py PF02826.hmm proteome.faa.gz

The graph is HMMER's for local, multi-hit search. Its weights are not normalised and depend on a
protein's length, so each sequence of the batch has its own. With no
files, it reads the LuxC profile and proteins that pyhmmer ships.
"""

import argparse
import itertools
import math
import sys
from importlib.resources import files

import numpy as np
import pyhmmer
from entry_point import run_main
from fasta import read_fasta
from scipy.special import xlogy
from tabulate import tabulate

import semiring_hmm as sh

MM, MI, MD, IM, II, DM, DD = range(7)  # the columns of a profile's transitions
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
AMBIGUOUS = {"B": "DN", "J": "IL", "Z": "EQ", "O": "K", "U": "C", "X": RESIDUES}
GROUP_SIZE = 4096  # each protein has its own row of arc weights, so this bounds the memory


def make_core_arcs(hmm):
    """Return the arcs from B to E through the match, insert and delete states of columns 1 to M."""
    t, last = np.array(hmm.transition_probabilities, float), hmm.M
    occupancies = {1: t[0, MM] + t[0, MI]}
    for k in range(1, last):
        occupancies[k + 1] = (
            occupancies[k] * (t[k, MM] + t[k, MI]) + (1 - occupancies[k]) * t[k, DM]
        )
    total = sum(occupancy * (last - k + 1) for k, occupancy in occupancies.items())
    rows = {"B": {f"M{k}": occupancy / total for k, occupancy in occupancies.items()}}
    for k in range(1, last):
        match, insert, delete = f"M{k + 1}", f"I{k}", f"D{k + 1}"
        rows[f"M{k}"] = {match: t[k, MM], insert: t[k, MI], delete: t[k, MD], "E": 1}
        rows[f"I{k}"] = {match: t[k, IM], insert: t[k, II]}
        rows[f"D{k}"] = {match: t[k, DM], delete: t[k, DD], "E": 1}
    return rows | {f"M{last}": {"E": 1}, f"D{last}": {"E": 1}}


def make_flank_arcs(length):
    """N before the hits, J between them and C after. Each emits by a cycle through n, j or c."""
    rows = {sh.START: {"N": 1}, "E": {"J": 0.5, "C": 0.5}}
    for flank, successor in ("N", "B"), ("J", "B"), ("C", sh.END):
        rows[flank] = {flank.lower(): length / (length + 3), successor: 3 / (length + 3)}
        rows[flank.lower()] = {flank: 1}
    return rows


def compute_log_odds(hmm):
    """Return a row for each residue code, with a column for each emitting state."""
    background = np.array(pyhmmer.plan7.Background(hmm.alphabet).residue_frequencies, float)
    with np.errstate(divide="ignore"):
        matches = np.log(np.array(hmm.match_emissions, float)[1:] / background)
    table = np.zeros((len(hmm.alphabet.symbols), 2 * hmm.M + 2))
    for row, symbol in zip(table, hmm.alphabet.symbols, strict=True):
        residue_indices = [i for i, r in enumerate(RESIDUES) if r in AMBIGUOUS.get(symbol, symbol)]
        if residue_indices:
            row[: hmm.M] = np.average(
                matches[:, residue_indices], axis=1, weights=background[residue_indices]
            )
        else:  # a stop (*) or a gap, which insert states and flanks emit, as in HMMER
            row[: hmm.M] = -np.inf
    return table


def make_model(graph, log_odds):
    """Return a model that holds the odds as a table of symbols, and the log of their scale.

    A model is normalised, so the odds are divided by that scale, and an extra symbol takes the
    rest. Its arc weights are placeholders.
    """
    odds = np.exp(log_odds.T)
    scale = 2 * odds.sum(axis=1).max()
    table = np.column_stack([odds / scale, 1 - odds.sum(axis=1) / scale])
    uniform = graph.with_weights(1 / np.bincount(graph.sources)[graph.sources])
    return sh.HMM.from_graph(uniform, sh.Categorical(table)), math.log(scale)


def compute_bit_scores(hmm, proteins):
    """Return each protein's Forward score over the null model's."""
    emitting = [f"M{k + 1}" for k in range(hmm.M)] + [f"I{k}" for k in range(1, hmm.M)] + [*"njc"]
    graph = sh.Graph(make_core_arcs(hmm) | make_flank_arcs(1), emitting)
    model, log_scale = make_model(graph, compute_log_odds(hmm))
    scores = []
    for group in itertools.batched(proteins, GROUP_SIZE, strict=False):
        lengths = np.array([len(protein) for protein in group])
        weights = np.tile(graph.weights, (len(group), 1))
        for source, row in make_flank_arcs(lengths).items():
            for target, weight in row.items():
                weights[:, graph.arc_index(source, target)] = weight
        batch = model.batch([np.asarray(protein.sequence) for protein in group])
        null_scores = xlogy(lengths, lengths / (lengths + 1)) - np.log1p(lengths)
        totals = sh.log_likelihood(batch.with_transitions(weights)) + lengths * log_scale
        scores += ((totals - null_scores) / math.log(2)).tolist()
    return scores


def read_profiles(path):
    try:
        with pyhmmer.plan7.HMMFile(path) as file:
            profiles = list(file)
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"cannot read {path} as a HMMER profile: {error}")
    if not profiles or not all(hmm.alphabet.is_amino() for hmm in profiles):
        sys.exit(f"{path} is not a file of protein profiles, in HMMER3's format")
    return profiles


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("profile", nargs="?", help="a HMMER3 .hmm file, as Pfam gives them")
    parser.add_argument("proteins", nargs="?", help="a FASTA file, plain or .gz")
    parser.add_argument("--bits", type=float, default=10, help="minimum score shown (default: 10)")
    options = parser.parse_args(arguments)
    if options.profile is None:
        data_directory = files("pyhmmer") / "tests" / "data"
        options.profile = data_directory / "hmms" / "txt" / "LuxC.hmm"
        options.proteins = data_directory / "seqs" / "LuxC.faa"
    elif options.proteins is None:
        parser.error("expected a FASTA file of proteins after the profile")

    profiles = read_profiles(options.profile)
    proteins = read_fasta(options.proteins, pyhmmer.easel.Alphabet.amino())
    names = [protein.name for protein in proteins]
    for index, protein in enumerate(proteins):
        protein.name = str(index)  # names may repeat
    for hmm in profiles:
        # pre_score is HMMER's score before its correction for biased composition.
        hits = pyhmmer.plan7.Pipeline(hmm.alphabet).search_hmm(hmm, proteins)
        reference = {int(hit.name): hit.pre_score for hit in hits}
        ranked = sorted(enumerate(compute_bit_scores(hmm, proteins)), key=lambda pair: -pair[1])
        rows = [(names[i], bits, reference.get(i)) for i, bits in ranked if bits >= options.bits]
        print(f"{hmm.name}: {len(rows)} of {len(names)} proteins score {options.bits:g} or more")
        if rows:
            headers = ["protein", "bits", "HMMER"]
            print(tabulate(rows, headers, floatfmt=".3f", missingval="-", disable_numparse=[0]))


if __name__ == "__main__":
    run_main(main)
