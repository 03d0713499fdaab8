"""Ready-made semirings. Each uses only what a user's own can use."""

from .basic import COUNT, EXACT, FLOAT_SCALING, LOG, MAX_PLUS, MAX_TIMES, PROBABILITY
from .combinators import lexicographic, opposite, product
from .counts import Counts, expected_counts
from .derivations import VITERBI, Derivation, k_best, with_path
from .elementary import (
    BOOLEAN,
    BOTTLENECK,
    MIN_PLUS,
    SIGNED_LOG,
    Signed,
    signed,
    signed_log,
    tempered,
)
from .expectations import Expectation, Moment, Spread, expectation, expectation_over, second_order
from .free import ALL_PATHS, Step, Word, all_paths
from .information import ENTROPY, Divergence, Entropy, divergence, divergence_from, look_up
from .rows import k_best_over, polynomial
from .ties import BEST_WITH_TIES, Ties

__all__ = [
    "ALL_PATHS",
    "BEST_WITH_TIES",
    "BOOLEAN",
    "BOTTLENECK",
    "COUNT",
    "ENTROPY",
    "EXACT",
    "FLOAT_SCALING",
    "LOG",
    "MAX_PLUS",
    "MAX_TIMES",
    "MIN_PLUS",
    "PROBABILITY",
    "SIGNED_LOG",
    "VITERBI",
    "Counts",
    "Derivation",
    "Divergence",
    "Entropy",
    "Expectation",
    "Moment",
    "Signed",
    "Spread",
    "Step",
    "Ties",
    "Word",
    "all_paths",
    "divergence",
    "divergence_from",
    "expectation",
    "expectation_over",
    "expected_counts",
    "k_best",
    "k_best_over",
    "lexicographic",
    "look_up",
    "opposite",
    "polynomial",
    "product",
    "second_order",
    "signed",
    "signed_log",
    "tempered",
    "with_path",
]
