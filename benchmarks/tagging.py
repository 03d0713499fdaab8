"""The taggers beside NLTK's TnT and CRFsuite: accuracy, training time and words a second.

Each round trains every tagger again, so the first pass over the text meets every unknown word
for the first time. The second pass shows the caches of both TnT and this tagger. Times are the
best of the rounds, and exclude imports and compilation.
"""

import math
from collections import defaultdict
from contextlib import closing
from functools import partial

import numpy as np
from tabulate import tabulate

from semiring_hmm.tagging import read_tagged

from .environments import BASELINE, OURS, Environments, make_parser
from .libraries import Peer
from .taggers import Perceptron, make_tagger_calls, train_ours, train_tnt
from .worker import ROOT

DATA_DIRECTORY = ROOT.parent / "shared" / "data" / "ud"
DEFAULT, TNT, CRFSUITE = "lexicalised trigram (default)", "NLTK TnT", "CRFsuite perceptron"
VARIANTS = {
    "bigram": {"order": 2, "lexicalized": False},
    "trigram": {"lexicalized": False},
    DEFAULT: {},
    "default, no beam": {"exact": True},
    "default, every tag open": {"candidate_floor": 0},
}
PEERS = {
    TNT: Peer(partial(make_tagger_calls, train_tnt), "nltk"),
    CRFSUITE: Peer(partial(make_tagger_calls, Perceptron), "python-crfsuite"),
}
MODES = ("tag_sents", "tag")
PASSES = (*MODES, *(f"{mode} again" for mode in MODES))


def load_taggers(environments, case):
    """Return the worker of each tagger, with its calls loaded under its name."""
    taggers = {
        name if checkout == OURS else f"{name}, {checkout}": (
            worker,
            partial(make_tagger_calls, partial(train_ours, **options)),
        )
        for name, options in VARIANTS.items()
        for checkout, worker in environments.checkouts.items()
    }
    for name, peer in PEERS.items():
        if worker := environments.get_worker(peer):
            taggers[name] = worker, peer.make_calls
    for name, (worker, make_calls) in taggers.items():
        worker.request("load", name, make_calls, case)
        if name != CRFSUITE:
            for operation in ("train", *MODES):  # imports and compiles
                worker.request("time_call", name, operation)
    return {name: worker for name, (worker, _) in taggers.items()}


def measure_taggers(workers, round_count):
    """Return the best seconds by (tagger, pass), and each tagger's tags."""
    seconds, predicted_tags = defaultdict(lambda: math.inf), {}
    for round_index in range(round_count):
        for name, worker in workers.items():
            if name == CRFSUITE and round_index:
                continue  # Slow to train, and here for its accuracy.
            for mode in MODES:
                for step in ("train", mode, f"{mode} again"):
                    worker.request("time_call", name, "collect")
                    elapsed = worker.request("time_call", name, step.removesuffix(" again"))
                    seconds[name, step] = min(seconds[name, step], elapsed)
            predicted_tags[name] = worker.request("read_result")
    return seconds, predicted_tags


def print_comparison(environments, training_sentences, gold, round_count):
    text = [[word for word, _ in sentence] for sentence in gold]
    vocabulary = {word for sentence in training_sentences for word, _ in sentence}
    gold_tags = np.array([tag for sentence in gold for _, tag in sentence])
    is_unknown = np.array([word not in vocabulary for words in text for word in words])
    workers = load_taggers(environments, (training_sentences, text))
    seconds, predicted_tags = measure_taggers(workers, round_count)
    rows = [
        [
            name,
            100 * np.mean(tags == gold_tags),
            100 * np.mean((tags == gold_tags)[is_unknown]),
            seconds[name, "train"],
            *(int(round(len(tags) / seconds[name, step], -3)) for step in PASSES),
        ]
        for name, tags in predicted_tags.items()
    ]
    headers = ["tagger", "accuracy", "unknown", "train (s)", *PASSES]
    print(tabulate(rows, headers, "github", floatfmt=".2f", intfmt=","))
    for other in filter(workers.get, (TNT, f"{DEFAULT}, {BASELINE}")):
        ratios = (f"{s} {seconds[other, s] / seconds[DEFAULT, s]:.2f}x" for s in ("train", *PASSES))
        print(f"\nThe default's speed over {other}:", ", ".join(ratios))


def main():
    parser = make_parser("benchmarks.tagging", __doc__)
    parser.add_argument("train", nargs="?", default=DATA_DIRECTORY / "en_ewt-train.conllu.gz")
    parser.add_argument("dev", nargs="?", default=DATA_DIRECTORY / "en_ewt-dev.conllu.gz")
    parser.add_argument("--columns", nargs="+", default=["upos", "xpos"])
    options = parser.parse_args()
    stride, round_count = (10, 1) if options.quick else (1, options.rounds)
    with closing(Environments(options)) as environments:
        for column in options.columns:
            print(f"\n{column.upper()}; speeds in words a second\n")
            corpora = (list(read_tagged(p, column=column)) for p in (options.train, options.dev))
            print_comparison(environments, *(corpus[::stride] for corpus in corpora), round_count)
        print(f"\n{environments.describe()}.")


if __name__ == "__main__":
    main()
