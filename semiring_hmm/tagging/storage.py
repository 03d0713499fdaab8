"""The saved tagger: a zip of NumPy arrays and one JSON header, described in docs/tagging.md."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

import semiring_hmm as sh

from .._util.archives import MEMORY_PER_JSON_BYTE, read_arrays
from .._util.files import FileName, open_atomic
from .._util.memory import require_memory
from .labels import KIND_FIRST_WORD, KIND_PLAIN, Labels
from .layout import DEFAULT_COLUMN, Column, validate_column
from .lexicon import Lexicon
from .spelling import CHAIN_LENGTHS
from .transitions import Transitions
from .unknown_words import UnknownWordModel

FORMAT = "semiring-hmm tagger"
VERSION = 2
"""Version 1 has no `word_column`, and its `column` is "upos" or "xpos"."""

type TaggerParts = tuple[Transitions, Lexicon, Column, Column | None]


def write_tagger(
    path: FileName,
    transitions: Transitions,
    lexicon: Lexicon,
    column: Column,
    word_column: Column | None,
) -> None:
    labels, unknown_words = lexicon.labels, lexicon.unknown_words
    header = {
        "format": FORMAT,
        "version": VERSION,
        "tags": transitions.tags,
        "column": validate_column("column", column),
        "word_column": validate_column("word_column", word_column),
        "candidate_floor": lexicon.candidate_floor,
        "words": list(lexicon.words),
        "lexicalized_words": labels.words,
        "usual_tags": unknown_words.frequent_tags,
        "features": unknown_words.feature_rows,
    }
    with open_atomic(path) as stream:
        np.savez_compressed(
            stream,
            header=np.frombuffer(json.dumps(header).encode(), np.uint8),
            label_tags=labels.tags,
            label_kinds=labels.kinds,
            label_counts=lexicon.label_counts,
            context_tags=transitions.context_tags,
            context_labels=transitions.context_labels,
            tag_probabilities=transitions.tag_probabilities,
            label_shares=transitions.label_probabilities,
            candidate_counts=lexicon.candidate_counts,
            candidate_labels=lexicon.candidate_labels,
            candidate_scores=lexicon.candidate_scores,
            feature_weights=unknown_words.weights,
        )


def read_tagger(path: FileName) -> TaggerParts:
    name = os.fspath(path)
    with open(path, "rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise ValueError(f"{name} is not a saved tagger: expected a complete zip archive")
        try:
            with zipfile.ZipFile(stream) as archive:
                arrays = {key.removesuffix(".npy"): a for key, a in read_arrays(archive).items()}
            require_memory(MEMORY_PER_JSON_BYTE * arrays["header"].nbytes, f"the header of {name}")
            header = json.loads(arrays["header"].tobytes())
            _require_valid(header["format"] == FORMAT, "format")
            if header["version"] in range(1, VERSION + 1):
                return _assemble(header, arrays)
        except sh.TooLargeError:
            raise
        except (
            *(ValueError, LookupError, TypeError, AttributeError),
            *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
        ) as error:
            raise ValueError(f"{name} is not a valid tagger file: {error}") from error
    raise ValueError(
        f"{name} is a version {header['version']} tagger and this release reads up to version "
        f"{VERSION}; upgrade semiring-hmm"
    )


def _assemble(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> TaggerParts:
    _check_consistency(header, arrays)
    labels = Labels(header["lexicalized_words"], arrays["label_tags"], arrays["label_kinds"])
    keys = "context_tags", "context_labels", "tag_probabilities", "label_shares"
    transitions = Transitions(tuple(header["tags"]), labels, *(arrays[key] for key in keys))
    features = {name: header["features"][name] for name in CHAIN_LENGTHS}
    lexicon = Lexicon(
        labels,
        arrays["label_counts"],
        UnknownWordModel(header["usual_tags"], features, arrays["feature_weights"]),
        float(header["candidate_floor"]),
        {word: index for index, word in enumerate(header["words"])},
        *(arrays[f"candidate_{name}"] for name in ("counts", "labels", "scores")),
    )
    column, word_column = (validate_column(k, header.get(k)) for k in ("column", "word_column"))
    return transitions, lexicon, DEFAULT_COLUMN if column is None else column, word_column


def _check_consistency(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """The zip's checksums detect corruption; this detects members that do not match each other.

    Compiled kernels check no bounds on the indices that pass.
    """
    tag_count, label_count = len(header["tags"]), len(arrays["label_tags"])
    context_count, candidate_count = len(arrays["context_tags"]), arrays["candidate_counts"].sum()
    rows = [row for table in header["features"].values() for row in table.values()]
    _require_valid(all(type(row) is int and row > 0 for row in rows), "features")
    shapes_and_bounds = {
        "label_tags": ((label_count,), tag_count),
        "label_kinds": ((label_count,), KIND_FIRST_WORD + len(header["lexicalized_words"])),
        "label_counts": ((label_count,), None),
        "context_tags": ((context_count,), tag_count + 1),
        "context_labels": ((context_count,), label_count),
        "tag_probabilities": ((label_count + context_count + 1, tag_count + 1), None),
        "label_shares": ((label_count + 1, label_count), None),
        "candidate_counts": ((len(header["words"]),), tag_count + 1),
        "candidate_labels": ((candidate_count,), label_count),
        "candidate_scores": ((candidate_count,), None),
        "feature_weights": ((max(rows) + 1, tag_count), None),
    }
    for name, (shape, bound) in shapes_and_bounds.items():
        array = arrays[name]
        _require_valid(array.shape == shape and array.dtype.kind == ("i" if bound else "f"), name)
        _require_valid(
            np.all((array >= 0) & (array < bound) if bound else np.isfinite(array)), name
        )
    plain_tags = arrays["label_tags"][arrays["label_kinds"] == KIND_PLAIN]
    _require_valid(np.array_equal(plain_tags, np.arange(tag_count)), "label_kinds")
    _require_valid(np.all(arrays["label_counts"] > 0), "label_counts")
    _require_valid(0 <= header["candidate_floor"] < 1, "candidate_floor")


def _require_valid(is_valid: object, part: str) -> None:
    if not is_valid:
        raise ValueError(f"{part} is inconsistent with the format")
