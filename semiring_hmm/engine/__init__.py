"""The recursion, and all that runs it. ``Plan`` is its interface, and a ``Problem`` its input."""

from .active_set import Beam
from .algebras.homomorphism import get_lift_laws
from .gradients import Gradient
from .lazy_weights import (
    LazyWeights,
    derive_weights,
    find_distinct_columns,
    from_lazy,
    take_logs,
    to_lazy,
)
from .paths import PackedPaths, get_path_arcs
from .plan import Capabilities, Plan
from .problem import Problem, Strategy, Weights
from .results import BatchTotals, ZeroTotalError
from .rows import Rows, take_rows
from .scores import (
    ComputedScores,
    LabelScores,
    MatrixScores,
    Scores,
    SparseScores,
    SymbolScores,
    SymbolTable,
    check_log_scores,
    compute_logs,
)
from .stepper import SymbolStepper
from .streams import Backpointers, ChartPart, StreamState, trace_parts
from .topology import ONE, REJECT, UNREAD, ZERO, Topology, build_product

__all__ = [
    "ONE",
    "REJECT",
    "UNREAD",
    "ZERO",
    "Backpointers",
    "BatchTotals",
    "Beam",
    "Capabilities",
    "ChartPart",
    "ComputedScores",
    "Gradient",
    "LabelScores",
    "LazyWeights",
    "MatrixScores",
    "PackedPaths",
    "Plan",
    "Problem",
    "Rows",
    "Scores",
    "SparseScores",
    "Strategy",
    "StreamState",
    "SymbolScores",
    "SymbolStepper",
    "SymbolTable",
    "Topology",
    "Weights",
    "ZeroTotalError",
    "build_product",
    "check_log_scores",
    "compute_logs",
    "derive_weights",
    "find_distinct_columns",
    "from_lazy",
    "get_lift_laws",
    "get_path_arcs",
    "take_logs",
    "take_rows",
    "to_lazy",
    "trace_parts",
]
