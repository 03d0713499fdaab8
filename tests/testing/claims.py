"""Claims that the kit must refute or accept with its default settings. Each takes `seed=`."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

import semiring_hmm as sh
from semiring_hmm import decoders, testing
from semiring_hmm import semirings as sr


def get_log_prob(trellis, path):
    return path.log_prob


def claim_equivalent(first, second):
    return partial(testing.check_equivalent, first, second)


def claim_most_probable(decoder):
    return partial(testing.check_optimal, decoder, get_log_prob)


def claim_lawful(semiring, **changes):
    return partial(testing.check_laws, replace(semiring, **changes))


def claim_matches_enumeration(semiring, **changes):
    return partial(testing.check_against_enumeration, replace(semiring, **changes))


def decode_with_rounded_scores(trellis):
    return sh.viterbi(trellis.with_scores(trellis.scores.round(2)))


def decode_with_score_floor(trellis):
    scores = np.maximum(trellis.scores, math.log(1e-5))
    return sh.viterbi(trellis.with_scores(scores, keep_zeros=True))


def decode_without_fifth_score(trellis):
    scores = trellis.scores
    scores[4:5] = 0
    return sh.viterbi(trellis.with_scores(scores, keep_zeros=True))


def decode_among_top_posteriors(trellis):
    """Viterbi over the three states of highest posterior at each position."""
    ranks = np.argsort(np.argsort(-sh.posteriors(trellis), axis=1), axis=1)
    restricted = trellis.allow(ranks < 3)
    return sh.viterbi(restricted if sh.log_likelihood(restricted) > -math.inf else trellis)


def sum_top_paths(trellis):
    return np.logaddexp.reduce([path.log_prob for path in sh.k_best(trellis, 100)])


def get_log_likelihood(trellis):
    sh.viterbi(trellis)  # raises NoPathError where sum_top_paths does
    return sh.log_likelihood(trellis)


def divide_unguarded(a):
    return 1 / (1 - a)


def star_with_early_guard(a):
    if a > 0.9:
        raise sh.DivergenceError(f"a is {a}; expected at most 0.9")
    return 1 / (1 - a)


def star_without_entropy(a):
    return sr.Entropy(sr.ENTROPY.star(a)[0], a[1])


def add_logs_with_cutoff(a, b):
    return max(a, b) if abs(a - b) > 20 else sr.LOG.plus(a, b)


FALSE_CLAIMS = {
    "posterior equals posterior_viterbi": claim_equivalent(
        decoders.posterior, decoders.posterior_viterbi
    ),
    "posterior_viterbi equals max_accuracy": claim_equivalent(
        decoders.posterior_viterbi, decoders.max_accuracy
    ),
    "viterbi equals hybrid(0.5)": claim_equivalent(sh.viterbi, partial(decoders.hybrid, alpha=0.5)),
    "a beam of width 2 is optimal": claim_most_probable(partial(decoders.beam, width=2)),
    "star = 1 + a matches enumeration": claim_matches_enumeration(
        sr.PROBABILITY, star=lambda a: 1 + a
    ),
    "unguarded 1 / (1 - a) is lawful": claim_lawful(sr.PROBABILITY, star=divide_unguarded),
    "unguarded 1 / (1 - a) matches enumeration": claim_matches_enumeration(
        sr.PROBABILITY, star=divide_unguarded
    ),
    "a beam of width 3 is optimal": claim_most_probable(partial(decoders.beam, width=3)),
    "a beam of threshold 5 is optimal": claim_most_probable(partial(decoders.beam, threshold=5)),
    "viterbi equals hybrid(0.9)": claim_equivalent(sh.viterbi, partial(decoders.hybrid, alpha=0.9)),
    "posterior equals max_accuracy": claim_equivalent(decoders.posterior, decoders.max_accuracy),
    "scores rounded to 0.01 are optimal": claim_most_probable(decode_with_rounded_scores),
    "emissions floored at 1e-5 are optimal": claim_most_probable(decode_with_score_floor),
    "ignoring the fifth symbol is optimal": claim_most_probable(decode_without_fifth_score),
    "the top 3 posteriors hold the best path": claim_most_probable(decode_among_top_posteriors),
    "100 paths sum to the likelihood": claim_equivalent(sum_top_paths, get_log_likelihood),
    "star of 100 terms matches enumeration": claim_matches_enumeration(
        sr.PROBABILITY, star=lambda a: sr.PROBABILITY.star(a) * (1 - a**100)
    ),
    "star may diverge above 0.9": claim_matches_enumeration(
        sr.PROBABILITY, star=star_with_early_guard
    ),
    "max-plus star is always one": claim_matches_enumeration(sr.MAX_PLUS, star=lambda a: 0.0),
    "star may omit the cycle count's entropy": claim_matches_enumeration(
        sr.ENTROPY, star=star_without_entropy
    ),
    "log-add may skip terms 20 nats down": claim_lawful(
        sr.LOG, plus=add_logs_with_cutoff, star=None
    ),
    "products may flush 1e-20 to zero": claim_lawful(
        sr.PROBABILITY,
        times=lambda a, b: a * b if a * b > 1e-20 else 0.0,
        scaling=None,
        star=None,
        cancellative=False,
    ),
}


TRUE_CLAIMS = {
    "viterbi is optimal": claim_most_probable(sh.viterbi),
    "viterbi equals hybrid(1)": claim_equivalent(sh.viterbi, partial(decoders.hybrid, alpha=1)),
    "log_likelihood equals LOG": claim_equivalent(sh.log_likelihood, lambda t: t.total(sr.LOG)),
    "LOG on cycles": partial(testing.check_against_enumeration, sr.LOG, max_factors=12),
}
