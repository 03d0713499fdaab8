"""Decoders: plain functions from a trellis to a path, or from a batch to a list of paths."""

from ..inference.algorithms import viterbi
from .arrays import best_columns, floored_logs
from .ctc import CTCOutput, ctc_prefix_search
from .diverse import diverse_m_best
from .labelling import best_labelling, labelling_log_prob
from .pointwise import log_posteriors, max_accuracy, posterior, stacked_posteriors
from .risks import hybrid, posterior_viterbi, risk
from .search import beam, minimum_risk, sample, samples
from .segments import k_segments, segment_count_posterior

__all__ = [
    "CTCOutput",
    "beam",
    "best_columns",
    "best_labelling",
    "ctc_prefix_search",
    "diverse_m_best",
    "floored_logs",
    "hybrid",
    "k_segments",
    "labelling_log_prob",
    "log_posteriors",
    "max_accuracy",
    "minimum_risk",
    "posterior",
    "posterior_viterbi",
    "risk",
    "sample",
    "samples",
    "segment_count_posterior",
    "stacked_posteriors",
    "viterbi",
]
