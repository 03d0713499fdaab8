"""Runs decoders on the same labelled sequences and compares their accuracy."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.validation import Seed, make_rng, validate_float, validate_int
from ..graphs.graph import Graph
from ..graphs.labels import Labelling, Labels, resolve_labels, to_label_list
from ..models.hmm import HMM
from ..trellis import AnyTrellis, Batch, Trellis
from ..trellis.path import Path, find_run_edges, to_label_indices
from . import hybrid, max_accuracy, posterior, posterior_viterbi, viterbi
from .comparison_table import Comparison, Estimate, Measurement

type Decoder = Callable[[Trellis], Path | Iterable[Hashable]]
"""A function from a trellis to a `Path`, or to a state for each position."""
type Codes = NDArray[np.intp]
DEFAULT_DECODERS = (viterbi, posterior, posterior_viterbi, max_accuracy, hybrid)

__all__ = ["Comparison", "Estimate", "compare_decoders"]


def compare_decoders(
    model: HMM | AnyTrellis,
    data: Iterable[object],
    decoders: Mapping[str, Decoder] | Iterable[Decoder] = DEFAULT_DECODERS,
    *,
    labels: Labels = None,
    confidence: float = 0.95,
    n_resamples: int = 1000,
    seed: Seed = 0,
    repeats: int = 2,
) -> Comparison:
    """Measure each decoder's accuracy, path probability and running time on labelled data.

    Args:
        model: An `HMM`; or a trellis or batch, with any constraints.
        data: For an `HMM`, pairs (observations, truth), as `model.sample_many` returns. For a
            batch, one truth per sequence. A truth is a `Path`, or a state for each position (with
            `labels`, a label).
        decoders: A list or `{name: decoder}`. Each is called on one trellis at a time.
        labels: The label of each emitting state. Accuracy is measured on labels.
        confidence: The coverage of the bootstrap intervals, in (0, 1].
        n_resamples: The number of bootstrap resamples of whole sequences.
        seed: The seed of the resampling.
        repeats: How often each call is timed. The minimum is kept, which excludes compilation.

    Returns:
        A `Comparison`, which maps each decoder's name to its `Outcome`.

    Raises:
        ValueError: `data` is empty, a truth does not match its sequence, or two decoders have the
            same name.
    """
    decoders_by_name, repeats = _name_decoders(decoders), validate_int("repeats", repeats)
    n_resamples, rng = validate_int("n_resamples", n_resamples), make_rng(seed)
    confidence = validate_float("confidence", confidence, most=1, positive=True)
    source, truths = _parse_data(model, data)
    trellises = source.sequences
    labellings = {graph: resolve_labels(graph, labels) for graph in {t.graph for t in trellises}}
    true_codes = []
    for index, (trellis, truth) in enumerate(zip(trellises, truths, strict=True)):
        try:
            truth = to_label_list(truth, "truth")
            graph = trellis.graph
            true_codes.append(to_label_indices(graph, labellings[graph], truth, len(trellis)))
        except ValueError as error:
            raise ValueError(f"the truth of sequence {index}: {error}") from None

    paths: dict[str, list[Path]] = {name: [] for name in decoders_by_name}
    seconds = np.full((len(decoders_by_name), len(trellises)), np.inf)
    for _ in range(repeats):
        for times, (name, decoder) in zip(seconds, decoders_by_name.items(), strict=True):
            for index, trellis in enumerate(trellises):
                with _annotate_errors(name, index):
                    start_time = time.perf_counter()
                    decoded = decoder(trellis)
                    times[index] = min(times[index], time.perf_counter() - start_time)
                    if len(paths[name]) == index:
                        # Rescore it: the path may come from a trellis with other scores.
                        paths[name].append(trellis.path(to_label_list(decoded, "path")))

    measurements = {
        name: Measurement(
            paths[name], _count_correct(paths[name], true_codes, labellings), times.sum()
        )
        for name, times in zip(decoders_by_name, seconds, strict=True)
    }
    return Comparison(measurements, confidence, n_resamples, rng)


def _count_correct(
    paths: list[Path], truths: list[Codes], labellings: Mapping[Graph, Labelling]
) -> NDArray[np.float64]:
    """Return an array (sequences, accuracies, 2) of each accuracy's numerator and denominator."""

    def count_path(path: Path, truth: Codes) -> list[tuple[int, int]]:
        decoded = labellings[path.graph].codes[path.indices]
        correct = np.append(0, np.cumsum(decoded == truth))
        edges, decoded_edges = find_run_edges(truth), find_run_edges(decoded)
        # A true segment is matched if all its labels and both its boundaries are decoded.
        is_boundary = np.isin(edges, decoded_edges, assume_unique=True)
        is_matched = (
            is_boundary[:-1] & is_boundary[1:] & (np.diff(correct[edges]) == np.diff(edges))
        )
        return [
            (correct[-1], len(truth)),
            (2 * is_matched.sum(), len(edges) + len(decoded_edges) - 2),
            (correct[-1] == len(truth), 1),
        ]

    return np.array(list(map(count_path, paths, truths)), np.float64)


def _parse_data(model: Any, data: Any) -> tuple[AnyTrellis, list[Any]]:
    if not isinstance(model, HMM | Trellis | Batch):
        raise ValueError(f"model must be an HMM, a trellis or a batch, not {type(model).__name__}")
    if not isinstance(data, Iterable):
        raise ValueError(f"data must be a list, one item per sequence, not {type(data).__name__}")
    items = [data] if isinstance(model, Trellis) else list(data)
    if not items:
        raise ValueError("data holds no sequence; expected at least one")
    if not isinstance(model, HMM):
        if len(items) != len(model.lengths):
            raise ValueError(f"data has {len(items)} truths for {len(model.lengths)} sequences")
        return model, items
    for index, item in enumerate(items):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"item {index} of data must be a pair (observations, truth)")
    return model.batch([observations for observations, _ in items]), [truth for _, truth in items]


def _name_decoders(decoders: Any) -> dict[str, Decoder]:
    if isinstance(decoders, Mapping):
        pairs = [(str(name), decoder) for name, decoder in decoders.items()]
    else:
        decoder_list = decoders if isinstance(decoders, Iterable) else [decoders]
        pairs = [(_get_name(decoder), decoder) for decoder in decoder_list]
    decoders_by_name: dict[str, Decoder] = {}
    for name, decoder in pairs:
        if not callable(decoder):
            raise ValueError(f"decoders must be functions of a trellis, not {decoder!r}")
        if name in decoders_by_name:
            raise ValueError(f"two decoders are named {name!r}; pass {{name: decoder}}")
        decoders_by_name[name] = decoder
    if not decoders_by_name:
        raise ValueError("decoders is empty; expected at least one")
    return decoders_by_name


def _get_name(decoder: Any) -> str:
    if isinstance(decoder, partial):
        options = (f"{key}={_get_name(value)}" for key, value in decoder.keywords.items())
        return f"{_get_name(decoder.func)}({', '.join(options)})"
    return str(getattr(decoder, "__name__", decoder))


@contextmanager
def _annotate_errors(name: str, index: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in the decoder {name!r}, on sequence {index}")
        raise
