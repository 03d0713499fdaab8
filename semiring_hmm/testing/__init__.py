"""Property tests for semirings, algorithms and decoders.

Enumeration has no further dependency. The strategies and checks need the `testing` extra.
"""

from .enumeration import ListedPath, brute_force, enumerate_paths
from .source import source_of
lazy from .agreement import check_against_enumeration
lazy from .equivalences import check_equivalent, check_optimal
lazy from .gradients import check_gradients
lazy from .laws import check_homomorphism, check_laws
lazy from .operands import values_of
lazy from .routes import check_routes
lazy from .search import Counterexample, Report
lazy from .strategies import batches, mixed_trellises, models, score_trellises, sequences, trellises

__all__ = [
    "Counterexample",
    "ListedPath",
    "Report",
    "batches",
    "brute_force",
    "check_against_enumeration",
    "check_equivalent",
    "check_gradients",
    "check_homomorphism",
    "check_laws",
    "check_optimal",
    "check_routes",
    "enumerate_paths",
    "mixed_trellises",
    "models",
    "score_trellises",
    "sequences",
    "source_of",
    "trellises",
    "values_of",
]
