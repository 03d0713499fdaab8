"""A batch with a graph for each sequence, and the dispatch of functions over it."""

import annotationlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from itertools import chain, pairwise
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import Float64Array, Int64Array, make_read_only, to_array, to_offsets
from .._util.threads import parallel_map
from .._util.validation import make_rng
from ..errors import NoPathError
from .trellis import Batch, ScaledTotal, Trellis

_MIN_PARALLEL_OPS = 200_000
"""For one sequence. Below this, a call is mostly Python, for which threads only compete."""


def map_mixed_batch[F: Callable[..., Any]](
    *split_names: str, combine: Callable[[list[Any]], Any] = list
) -> Callable[[F], F]:
    """Make a function of a trellis run on each sequence of a `MixedBatch`, in parallel.

    Args:
        *split_names: The parameters for which a batch takes an item for each sequence. A parameter
            named `seed` gets an independent stream for each.
        combine: Makes the batch's result from those of its sequences.
    """

    def decorate(function: F) -> F:
        @wraps(function)
        def dispatch(trellis: Any, *args: Any, **keywords: Any) -> Any:
            if type(trellis) is not MixedBatch:
                return function(trellis, *args, **keywords)
            signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
            bound = signature.bind(None, *args, **keywords)
            bound.apply_defaults()
            _, *pairs = bound.arguments.items()
            return combine(trellis._map(function, dict(pairs), split_names))

        return dispatch  # type: ignore[return-value]

    return decorate


def stack_rows(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate the arrays of a `MixedBatch`'s sequences, if they have as many columns."""
    if len(widths := {array.shape[1:] for array in arrays}) > 1:
        raise ValueError(
            f"the graphs have from {min(widths)[0]} to {max(widths)[0]} emitting states, so their "
            "rows cannot be stacked; use a result with an array for each sequence"
        )
    return np.concatenate(arrays) if arrays else np.empty((0, 0))


def _combine_scaled_totals(totals: list[ScaledTotal[Any, float]]) -> ScaledTotal[Any, Any]:
    return ScaledTotal([t.value for t in totals], np.array([t.log_scale for t in totals]))


def _concatenate_lists[T](lists: list[list[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def _map_method(
    method: Callable[..., Any], *split_names: str, combine: Callable[[list[Any]], Any] = list
) -> Callable[..., Any]:
    return map_mixed_batch(*split_names, combine=combine)(method)


class MixedBatch(Batch):
    """What `Batch.from_trellises` returns."""

    def __init__(self, trellises: Iterable[Trellis]) -> None:
        if isinstance(trellises, Trellis) or not isinstance(trellises, Iterable):
            raise ValueError(
                f"trellises is a {type(trellises).__name__}; expected a list of trellises"
            )
        self._trellises = list(trellises)
        for index, trellis in enumerate(self._trellises):
            if not isinstance(trellis, Trellis):
                raise ValueError(
                    f"trellises[{index}] is a {type(trellis).__name__}; expected a Trellis"
                )
        if len({id(trellis.model) for trellis in self._trellises}) == 1:
            self.model = self._trellises[0].model

    def __getattr__(self, name: str) -> NoReturn:
        hint = ", as each sequence has its own; index the batch first" * (name == "graph")
        raise AttributeError(f"a batch from from_trellises has no {name!r}{hint}")

    def __len__(self) -> int:
        return len(self._trellises)

    def __repr__(self) -> str:
        graph_count = len({id(trellis.graph) for trellis in self._trellises})
        return f"<Batch of {len(self):,} sequences over {graph_count:,} graphs>"

    def _get_sequence(self, index: int) -> Trellis:
        return self._trellises[index]

    @property
    def sequences(self) -> list[Trellis]:
        return list(self._trellises)

    @property
    def lengths(self) -> Int64Array:
        return np.array(list(map(len, self._trellises)), np.int64)

    def split(self, rows: NDArray[Any], boundaries: bool = False) -> Any:
        return [rows[a:b] for a, b in pairwise(to_offsets(self.lengths + boundaries).tolist())]

    def scores_at(self, rows: slice) -> Float64Array:
        return make_read_only(stack_rows([trellis.scores for trellis in self])[rows])

    def _map(
        self, function: Callable[..., Any], arguments: dict[str, Any], split_names: Iterable[str]
    ) -> list[Any]:
        items = {name: self._split_argument(name, arguments[name]) for name in split_names}
        if "seed" in arguments:
            items["seed"] = make_rng(arguments["seed"]).spawn(len(self))

        def run(index: int) -> Any:
            own = {name: values[index] for name, values in items.items()}
            try:
                return function(self._trellises[index], **arguments | own)
            except NoPathError as error:
                raise NoPathError(f"sequence {index}: {error}", error.position, index) from None
            except Exception as error:
                error.add_note(f"in sequence {index} of the batch")
                raise

        op_count = sum(len(t) * t.problem.topology.step_op_count for t in self._trellises)
        return parallel_map(run, range(len(self)), op_count > _MIN_PARALLEL_OPS * len(self))

    def _split_argument(self, name: str, values: Any) -> list[Any]:
        if values is None:
            return [None] * len(self)
        is_list = isinstance(values, Iterable) and not isinstance(values, Mapping)
        if not is_list or len(values := list(values)) != len(self):
            actual = f"has {len(values)} items" if is_list else f"is a {type(values).__name__}"
            raise ValueError(f"{name} {actual}; expected a list of {len(self)}, one per sequence")
        # A trellis takes its own weight as a batch of one would.
        return [[item] if isinstance(item, Real) else item for item in values]

    def _split_rows(self, name: str, rows: Any) -> Any:
        """Accept stacked rows, or a function from a slice to them, as well as a list."""
        offsets = to_offsets(self.lengths).tolist()
        if callable(rows):
            return [partial(_get_shifted_rows, rows, offset) for offset in offsets[:-1]]
        if isinstance(rows, list | tuple):
            return rows
        if len(rows := to_array(rows, name)) != offsets[-1]:
            raise ValueError(f"{name} has {len(rows)} rows for {offsets[-1]} positions")
        return self.split(rows)

    total = _map_method(Trellis.total)
    scaled_total = _map_method(Trellis.scaled_total, combine=_combine_scaled_totals)
    forward = _map_method(Trellis.forward)
    backward = _map_method(Trellis.backward)
    arc_marginals = _map_method(Trellis.arc_marginals)
    memory_posteriors = _map_method(Trellis.memory_posteriors)
    run = _map_method(Trellis.run)
    best_path = _map_method(Trellis.best_path)
    sampled_paths = _map_method(Trellis.sampled_paths)
    ranked_paths = _map_method(Trellis.ranked_paths, combine=_concatenate_lists)
    path = _map_method(Trellis.path, "states")
    indices_of = _map_method(Trellis.indices_of, "states", combine=stack_rows)
    sum_counts = _map_method(Trellis.sum_counts, "weights")
    list_counts = _map_method(Trellis.list_counts, combine=_concatenate_lists)
    allow = _map_method(Trellis.allow, "states", combine=Batch.from_trellises)
    forbid = _map_method(Trellis.forbid, "states", combine=Batch.from_trellises)
    constrain = _map_method(Trellis.constrain, combine=Batch.from_trellises)
    to = _map_method(Trellis.to, combine=Batch.from_trellises)
    to_dense = _map_method(Trellis.to_dense, combine=Batch.from_trellises)
    resolve_structure = _map_method(Trellis.resolve_structure, combine=Batch.from_trellises)
    to_factored = _map_method(Trellis.to_factored, combine=Batch.from_trellises)
    with_transitions = _map_method(
        Trellis.with_transitions, "weights", combine=Batch.from_trellises
    )
    _list_marginals = _map_method(Trellis.marginals)
    _list_paths = _map_method(Trellis.path_from_indices, "indices")
    _replace_scores = _map_method(Trellis.with_scores, "scores", combine=Batch.from_trellises)

    def marginals(self, semiring: Any, normalise: bool = False, stacked: bool = False) -> Any:
        arrays = self._list_marginals(semiring, normalise)
        return stack_rows(arrays) if stacked else arrays

    def path_from_indices(self, indices: Any) -> Any:
        return self._list_paths(self._split_rows("indices", indices))

    def with_scores(self, scores: Any, *args: Any, **keywords: Any) -> Any:
        return self._replace_scores(self._split_rows("scores", scores), *args, **keywords)


def _get_shifted_rows(get_rows: Callable[[slice], Any], offset: int, rows: slice) -> Any:
    return get_rows(slice(rows.start + offset, rows.stop + offset))
