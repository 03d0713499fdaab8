"""Hidden Markov models on one recursion, parameterised by a semiring."""

from . import builders, cuda, decoders, interop, plotting, semirings
from ._util.markers import END, MISSING, START
from ._util.threads import get_threads, set_threads
from .decoders.comparison import Comparison, compare_decoders
from .emissions import (
    Autoregression,
    Bernoulli,
    Categorical,
    Family,
    Gamma,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Regression,
    StudentT,
    VonMises,
)
from .engine import Beam, SparseScores
from .errors import (
    CompileError,
    DeviceError,
    DivergenceError,
    NoPathError,
    RangeError,
    SlowRouteWarning,
    TooLargeError,
)
from .graphs.automaton import Automaton
from .graphs.graph import Graph
from .graphs.structures import Kronecker, LowRank
from .inference.algorithms import (
    arc_posteriors,
    best_paths,
    entropy,
    k_best,
    log_likelihood,
    posteriors,
    viterbi,
)
from .inference.counts import expected_counts
from .inference.divergences import cross_entropy, kl_divergence
from .inference.gradients import Gradients, gradients, with_log_weights
from .inference.prepared import PreparedViterbi
from .inference.routes import Route, route
from .models.arc_graph import Arc
from .models.hmm import HMM, Sample
from .models.transition_regression import TransitionRegression
from .models.weighted_automaton import WeightedAutomaton
from .semiring import Evaluation, Factor, Isomorphism, Scaling, Semiring
from .semirings import Counts
from .statistics import (
    Forecast,
    Summary,
    dwell_times,
    forecast,
    pseudo_residuals,
    stationary_distribution,
    to_pandas,
)
from .storage import load, save
from .streams import Filter, FixedLagSmoother, OnlineViterbi
from .training import (
    CollapseWarning,
    ConvergenceWarning,
    Dataset,
    Fit,
    OnlineEM,
    Shards,
    baum_welch,
    fit,
    initial_model,
    supervised_training,
    viterbi_training,
)
from .trellis import Batch, Trellis
from .trellis.chart import Chart
from .trellis.devices import DeviceList
from .trellis.path import Path, Segment

__all__ = [
    "END",
    "HMM",
    "MISSING",
    "START",
    "Arc",
    "Automaton",
    "Autoregression",
    "Batch",
    "Beam",
    "Bernoulli",
    "Categorical",
    "Chart",
    "CollapseWarning",
    "Comparison",
    "CompileError",
    "ConvergenceWarning",
    "Counts",
    "Dataset",
    "DeviceError",
    "DeviceList",
    "DivergenceError",
    "Evaluation",
    "Factor",
    "Family",
    "Filter",
    "Fit",
    "FixedLagSmoother",
    "Forecast",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Gradients",
    "Graph",
    "Independent",
    "Isomorphism",
    "Kronecker",
    "LowRank",
    "Multinomial",
    "NegativeBinomial",
    "NoPathError",
    "OnlineEM",
    "OnlineViterbi",
    "Path",
    "Poisson",
    "PreparedViterbi",
    "RangeError",
    "Regression",
    "Route",
    "Sample",
    "Scaling",
    "Segment",
    "Semiring",
    "Shards",
    "SlowRouteWarning",
    "SparseScores",
    "StudentT",
    "Summary",
    "TooLargeError",
    "TransitionRegression",
    "Trellis",
    "VonMises",
    "WeightedAutomaton",
    "arc_posteriors",
    "baum_welch",
    "best_paths",
    "builders",
    "compare_decoders",
    "cross_entropy",
    "cuda",
    "decoders",
    "dwell_times",
    "entropy",
    "expected_counts",
    "fit",
    "forecast",
    "get_threads",
    "gradients",
    "initial_model",
    "interop",
    "k_best",
    "kl_divergence",
    "load",
    "log_likelihood",
    "plotting",
    "posteriors",
    "pseudo_residuals",
    "route",
    "save",
    "semirings",
    "set_threads",
    "stationary_distribution",
    "supervised_training",
    "to_pandas",
    "viterbi",
    "viterbi_training",
    "with_log_weights",
]
