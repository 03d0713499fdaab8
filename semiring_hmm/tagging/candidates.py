"""The kernel that concatenates the candidate labels and log scores of a text's words."""

import math
from dataclasses import dataclass

from .._util.arrays import Float64Array, Int32Array, Int64Array
from ..backends import KernelArgs

UNKNOWN = -1
STATUS_BUFFER_FULL = -1


@dataclass
class LexiconArgs(KernelArgs):
    """A lexicon, flattened."""

    starts: Int64Array
    labels: Int64Array
    log_scores: Float64Array
    tag_count: int
    chain_count: int
    feature_weights: Float64Array
    label_table: Int32Array
    log_label_counts: Float64Array
    log_floor: float


@dataclass
class TextArgs(KernelArgs):
    word_indices: Int64Array
    """Each word's index in the lexicon, or `UNKNOWN`."""
    length: int
    rows: Int64Array
    """For each unknown word, its row of `feature_weights` from each chain, then its row of
    `label_table`."""
    offsets: Int64Array
    labels: Int64Array
    log_scores: Float64Array
    capacity: int


def _score_unknown_word(lexicon: LexiconArgs, text: TextArgs, row_offset: int, start: int) -> int:
    """Write an unknown word's candidates from `start` on, and return their end offset."""
    tag_count, scores, max_score = lexicon.tag_count, text.log_scores, -math.inf
    for tag in range(tag_count):
        scores[start + tag] = 0.0
    for chain in range(lexicon.chain_count):
        weight_offset = text.rows[row_offset + chain] * tag_count
        for tag in range(tag_count):  # innermost, so that it reads contiguous weights
            scores[start + tag] = scores[start + tag] + lexicon.feature_weights[weight_offset + tag]
    for tag in range(tag_count):
        max_score = max(max_score, scores[start + tag])
    label_offset = text.rows[row_offset + lexicon.chain_count] * tag_count
    stop, total = start, 0.0
    for tag in range(tag_count):
        log_odds = scores[start + tag] - max_score
        if log_odds > lexicon.log_floor:
            text.labels[stop], scores[stop] = lexicon.label_table[label_offset + tag], log_odds
            stop, total = stop + 1, total + math.exp(log_odds)
    log_total = math.log(total)
    for index in range(start, stop):
        scores[index] = scores[index] - log_total - lexicon.log_label_counts[text.labels[index]]
    return stop


def list_candidates(lexicon: LexiconArgs, text: TextArgs) -> int:
    """Fill `text`'s output arrays, and return the candidate count or `STATUS_BUFFER_FULL`."""
    offset, row_offset = 0, 0
    for position in range(text.length):
        text.offsets[position], word = offset, text.word_indices[position]
        if offset + lexicon.tag_count > text.capacity:
            return STATUS_BUFFER_FULL
        if word == UNKNOWN:
            offset = _score_unknown_word(lexicon, text, row_offset, offset)
            row_offset += lexicon.chain_count + 1
        else:
            for index in range(lexicon.starts[word], lexicon.starts[word + 1]):
                text.labels[offset] = lexicon.labels[index]
                text.log_scores[offset] = lexicon.log_scores[index]
                offset += 1
    text.offsets[text.length] = offset
    return offset
