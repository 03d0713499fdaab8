"""Whole fits, input checks and emission scoring included, beside hmmlearn's two modes.

python -m benchmarks.training
"""

import sys
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import semiring_hmm as sh

from .libraries import TRAINING_PEERS
from .runner import Benchmark
from .worker import Call


class Shape(NamedTuple):
    family: str
    state_count: int
    feature_count: int
    sequence_count: int
    length: int
    iteration_count: int
    covariance_type: str = ""


SHAPES = [
    Shape("Gaussian", 2, 1, 1, 100, 20, "diag"),
    Shape("Gaussian", 2, 1, 1, 200_000, 5, "diag"),
    Shape("Gaussian", 4, 3, 1, 1_000, 20, "full"),
    Shape("Gaussian", 4, 3, 500, 20, 3, "diag"),
    Shape("Gaussian", 8, 10, 1, 20_000, 5, "diag"),
    Shape("Gaussian", 8, 10, 1, 20_000, 5, "full"),
    Shape("Gaussian", 64, 39, 10, 500, 3, "diag"),
    Shape("Gaussian", 4, 39, 1, 10_000, 3, "full"),
    Shape("Poisson", 3, 1, 1, 107, 20),
    Shape("Poisson", 2, 1, 1, 200_000, 5),
    Shape("Poisson", 16, 8, 20, 500, 3),
    Shape("GaussianMixture", 4, 5, 1, 10_000, 3, "diag"),
    Shape("Multinomial", 4, 20, 1, 10_000, 3),
]
COMPONENT_COUNT, TRIAL_COUNT = 3, 10


def draw_parameters(shape, rng):
    """Return our family's arguments, and hmmlearn's class name, options and attributes."""
    family, state_count, feature_count, *_, covariance_type = shape
    if family == "Poisson":
        rates = rng.uniform(10, 10 + 20 / feature_count**0.5, (state_count, feature_count))
        return [rates], ("PoissonHMM", {}, {"lambdas_": rates})
    if family == "Multinomial":
        rows = rng.dirichlet(np.full(feature_count, 5), state_count)
        options = {"n_trials": TRIAL_COUNT}
        return [rows, TRIAL_COUNT], ("MultinomialHMM", options, {"emissionprob_": rows})
    components = () if family == "Gaussian" else (COMPONENT_COUNT,)
    means = rng.normal(0, 2 / feature_count**0.5, (state_count, *components, feature_count))
    covariances = np.ones_like(means)
    if covariance_type == "full":
        covariances = np.tile(np.eye(feature_count), (state_count, 1, 1))
    arguments = [means, covariances, covariance_type]
    options = {"covariance_type": covariance_type}
    attributes = {"means_": means, "covars_": covariances}
    if family == "Gaussian":
        return arguments, ("GaussianHMM", options | {"covars_prior": 0}, attributes)
    weights = np.full((state_count, COMPONENT_COUNT), 1 / COMPONENT_COUNT)
    # hmmlearn takes a mixture's variances about the old means, so only these steps are comparable.
    options |= {"n_mix": COMPONENT_COUNT, "params": "stmw"}
    return [weights, *arguments], ("GMMHMM", options, attributes | {"weights_": weights})


def build_model(case):
    family = getattr(sh, case.family)(*case.family_arguments)
    return sh.HMM.from_arrays(case.start, case.transitions, family)


def make_calls(case):
    model = build_model(case)
    frozen = ["covariances"] if case.family == "GaussianMixture" else []
    return {
        "fit": Call(
            lambda: sh.baum_welch(model, case.sequences, case.iteration_count, None, frozen=frozen),
            lambda fit: fit.log_likelihoods[:-1],
        )
    }


def generate_benchmarks(workload, options):
    for shape in SHAPES:
        rng, state_count = np.random.default_rng(options.seed), shape.state_count
        case = SimpleNamespace(**shape._asdict(), start=np.full(state_count, 1 / state_count))
        case.transitions = 0.8 * np.eye(state_count) + 0.2 / state_count
        case.family_arguments, case.hmmlearn_model = draw_parameters(shape, rng)
        length = round(shape.length * options.scale) if shape.length > 1000 else shape.length
        samples = build_model(case).sample_many(shape.sequence_count, length, rng)
        case.sequences = [sample.observations for sample in samples]
        name = (
            f"{shape.family} {shape.covariance_type}".strip()
            + f", {state_count} states, {shape.feature_count} features, "
            f"{shape.sequence_count:,} x {length:,}, {shape.iteration_count} iterations"
        )
        yield Benchmark(
            workload,
            name,
            case,
            make_calls,
            peers=TRAINING_PEERS,
            answers_agree=lambda _, actual, expected: np.allclose(actual, expected, 1e-8, 0),
        )


if __name__ == "__main__":
    from .cli import main

    sys.exit(main(["--workload", "training", *sys.argv[1:]]))
