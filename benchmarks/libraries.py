"""Each peer in its best mode: float64, from the user's arrays to the result.

Each function takes a case, builds a model, which is not timed, and returns a `Call` for each
operation that the peer offers. Answers are read as: the total log-likelihood; the best path's
states; posteriors (positions, states); and the trained transitions beside emissions or means.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .worker import Call


class Peer(NamedTuple):
    make_calls: Callable
    distribution: str
    version_prefix: str = ""
    compiles_each_shape: bool = False
    is_reference: bool = False
    """Whether it works in log space with no floor, so that a disagreement fails the run."""


def concatenate_flat(parts):
    return np.concatenate([np.ravel(np.asarray(part)) for part in parts])


def make_hmmlearn_calls(implementation, case):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    data = case.data.reshape(len(case.data), -1)

    def build_model():
        model_class = hmm.GaussianHMM if case.is_gaussian else hmm.CategoricalHMM
        model = model_class(
            case.state_count, n_iter=1, init_params="", implementation=implementation
        )
        model.startprob_, model.transmat_ = case.start, case.transitions
        if case.is_gaussian:
            model.means_, model.covars_ = case.emissions, case.variances
        else:
            model.emissionprob_, model.n_features = case.emissions, case.emissions.shape[1]
        return model

    def read_fit(fit):
        return np.hstack([fit.transmat_, fit.means_ if case.is_gaussian else fit.emissionprob_])

    model = build_model()
    calls = {
        "likelihood": Call(lambda: model.score(data, case.lengths)),
        "posteriors": Call(lambda: model.predict_proba(data, case.lengths)),
        "em": Call(lambda: build_model().fit(data, case.lengths), read_fit),
    }
    if implementation == "log":  # both implementations decode with the same code
        calls["viterbi"] = Call(lambda: model.predict(data, case.lengths))
    return calls


def make_dynamax_calls(case):
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import inference

    # A ragged batch is padded with scores of zero, which changes no likelihood or posterior.
    is_observed = np.arange(case.lengths.max()) < case.lengths[:, None]
    data = np.zeros((*is_observed.shape, *case.data.shape[1:]), case.data.dtype)
    data[is_observed] = case.data
    model, is_single = (jnp.asarray(case.start), jnp.asarray(case.transitions)), len(data) == 1

    def map_over_batch(function, postprocess=lambda result, data: result):
        @jax.jit
        def run_compiled(model, data):
            scores = case.compute_log_scores(data, jnp)
            scores = scores * is_observed[:, :, None] if case.is_ragged else scores
            if is_single:
                return postprocess(
                    jax.tree.map(lambda x: x[None], function(*model, scores[0])), data
                )
            return postprocess(jax.vmap(partial(function, *model))(scores), data)

        return lambda: jax.block_until_ready(run_compiled(model, data))

    def run_m_step(posterior, data):
        features = data if case.is_gaussian else jax.nn.one_hot(data, case.emissions.shape[1])
        posteriors, arcs = posterior.smoothed_probs, posterior.trans_probs.sum(axis=0)
        sum_weighted = partial(jnp.einsum, "btk,btf->kf", posteriors)
        state_totals = posteriors.sum(axis=(0, 1))[:, None]
        means = sum_weighted(features) / state_totals
        variances = (
            sum_weighted(features**2) / state_totals - means**2 if case.is_gaussian else None
        )
        return jnp.hstack([arcs / arcs.sum(axis=1, keepdims=True), means]), variances

    smoother = inference.hmm_two_filter_smoother  # jit drops what it computes and we do not use
    calls = {
        "likelihood": Call(
            map_over_batch(lambda *a: inference.hmm_filter(*a).marginal_loglik), np.sum
        ),
        "posteriors": Call(
            map_over_batch(lambda *a: smoother(*a).smoothed_probs),
            lambda x: np.asarray(x)[is_observed],
        ),
    }
    if not case.is_ragged:
        calls["viterbi"] = Call(map_over_batch(inference.hmm_posterior_mode), np.ravel)
        calls["em"] = Call(map_over_batch(smoother, run_m_step), lambda x: np.asarray(x[0]))
    return calls


def make_librosa_calls(case):
    from librosa.sequence import viterbi

    def decode(block):
        if case.is_gaussian:
            scores = case.compute_log_scores(block)
            probabilities = np.exp(scores - scores.max(axis=2, keepdims=True))
        else:
            probabilities = case.emissions.T[block]
        return viterbi(probabilities.swapaxes(1, 2), case.transitions, p_init=case.start)

    return {"viterbi": Call(lambda: [decode(block) for block in case.blocks], concatenate_flat)}


def make_pomegranate_calls(case):
    import torch
    from pomegranate.distributions import Categorical, Normal
    from pomegranate.hmm import DenseHMM

    torch.set_default_dtype(torch.float64)
    blocks = [torch.from_numpy(block.reshape(*block.shape[:2], -1)) for block in case.blocks]

    def build_model():
        rows = torch.tensor(case.emissions)
        if case.is_gaussian:
            pairs = zip(rows, torch.tensor(case.variances), strict=True)
            states = [Normal(mean, var, "diag", check_data=False) for mean, var in pairs]
        else:
            states = [Categorical(row[None], check_data=False) for row in rows]
        arrays = map(torch.tensor, (case.transitions, case.start, np.ones(case.state_count)))
        return DenseHMM(states, *arrays, check_data=False)

    def train():
        trained = build_model()
        for block in blocks:
            trained.summarize(block)
        trained.from_summaries()
        return trained

    def read_fit(fit):
        rows = [d.means if case.is_gaussian else d.probs[0] for d in fit.distributions]
        return np.hstack([fit.edges.softmax(dim=1), torch.stack(rows)])

    model = build_model()
    return {
        "likelihood": Call(
            lambda: [*map(model.log_probability, blocks)], lambda x: concatenate_flat(x).sum()
        ),
        "viterbi": Call(lambda: [*map(model.viterbi, blocks)], concatenate_flat),
        "posteriors": Call(lambda: [*map(model.predict_proba, blocks)], concatenate_flat),
        "em": Call(train, read_fit),
    }


def make_torch_struct_calls(case):
    if len(case.data) * case.state_count**3 > 2e8 or case.lengths.min() < 2:
        return {}  # its parallel scan holds states ** 3 numbers for each position
    import torch
    from torch_struct import LinearChainCRF

    torch.set_default_dtype(torch.float64)
    start, arcs = torch.tensor(case.start).log(), torch.tensor(case.transitions).log().T

    def generate_chains():
        for block in case.blocks:
            scores = case.compute_log_scores(torch.from_numpy(block), torch)
            edges = arcs + scores[:, 1:, :, None]
            edges[:, 0] += (start + scores[:, 0])[:, None]
            yield LinearChainCRF(edges)

    def sum_by_state(edges):
        return torch.cat([edges[:, :1].sum(dim=2), edges.sum(dim=3)], dim=1).detach()

    return {
        "likelihood": Call(
            lambda: sum(chain.partition.sum().item() for chain in generate_chains())
        ),
        "viterbi": Call(
            lambda: [sum_by_state(c.argmax).argmax(dim=2) for c in generate_chains()],
            concatenate_flat,
        ),
        "posteriors": Call(
            lambda: [sum_by_state(chain.marginals) for chain in generate_chains()], concatenate_flat
        ),
        "entropy": Call(lambda: sum(chain.entropy.sum().item() for chain in generate_chains())),
    }


def make_pynini_calls(case):
    if case.is_gaussian or np.count_nonzero(case.transitions) > 1000:
        return {}  # building a larger transducer from Python takes longer than the whole cell
    import pynini

    def build_transducer(arc_type):
        """From symbols to states. Label 0 is taken by epsilon."""
        fst, rows = pynini.Fst(arc_type), np.vstack([case.transitions, case.start])
        fst.add_states(len(rows))
        fst.set_start(case.state_count)
        for source, target in np.argwhere(rows).tolist():
            fst.set_final(target)
            for symbol, probability in enumerate(case.emissions[target], 1):
                cost = -np.log(rows[source, target]) - np.log(probability)
                weight = pynini.Weight(fst.weight_type(), cost)
                fst.add_arc(source, pynini.Arc(symbol, target + 1, weight, target))
        return fst.arcsort("ilabel")

    def generate_lattices(fst):
        for sequence in case.sequences:
            text = (sequence + 1).astype(np.uint8).tobytes().decode()
            yield pynini.accep(text, arc_type=fst.arc_type()) @ fst

    def compute_total(lattice):
        return -float(pynini.shortestdistance(lattice, 1e-12, reverse=True)[lattice.start()])

    def decode(lattice):
        return np.subtract(pynini.shortestpath(lattice).paths().olabels(), 1)

    def read_scores(rankings):
        return [
            w for fst in rankings for w in sorted(-float(w) for w in fst.paths().weights())[::-1]
        ]

    def find_ten_best():
        return [
            pynini.shortestpath(lattice, nshortest=10) for lattice in generate_lattices(tropical)
        ]

    log, tropical = build_transducer("log64"), build_transducer("standard")
    return {
        "likelihood": Call(lambda: sum(map(compute_total, generate_lattices(log)))),
        "viterbi": Call(lambda: [*map(decode, generate_lattices(tropical))], concatenate_flat),
        "10-best": Call(find_ten_best, read_scores),
    }


def make_pynini_lattice_calls(case):
    import pynini

    def build_acceptor(arc_type):
        (arcs, last_state), fst = case, pynini.Fst(arc_type)
        fst.add_states(last_state + 1)
        fst.set_start(0).set_final(last_state)
        for source, target, label, log_weight in arcs:
            weight = pynini.Weight(fst.weight_type(), -log_weight)
            fst.add_arc(source, pynini.Arc(label, label, weight, target))
        return fst.topsort()

    def find_best_outputs():
        paths, results = pynini.shortestpath(tropical, nshortest=10).paths(), []
        while not paths.done():
            results.append((-float(paths.weight()), paths.olabels()))
            paths.next()
        return sorted(results, reverse=True)

    tropical, log = build_acceptor("standard"), build_acceptor("log64")
    return {
        "total": Call(lambda: -float(pynini.shortestdistance(log, 1e-12)[case[1]])),
        "10-best": Call(
            lambda: pynini.shortestpath(tropical, nshortest=10),
            lambda fst: sorted((-float(w) for w in fst.paths().weights()), reverse=True),
        ),
        "10-best outputs": Call(find_best_outputs, lambda x: [log_prob for log_prob, _ in x]),
    }


def make_hmmlearn_training_calls(implementation, case):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    class_name, options, attributes = case.hmmlearn_model
    model = getattr(hmm, class_name)(
        case.state_count,
        n_iter=case.iteration_count,
        tol=-np.inf,
        init_params="",
        implementation=implementation,
        **options,
    )
    attributes = {"startprob_": case.start, "transmat_": case.transitions, **attributes}
    data, lengths = np.concatenate(case.sequences), list(map(len, case.sequences))

    def train():
        for name, value in attributes.items():
            setattr(model, name, value.copy())
        return list(model.fit(data, lengths).monitor_.history)

    return {"fit": Call(train)}


def make_pomegranate_014_calls(case):
    from pomegranate import DiscreteDistribution, HiddenMarkovModel, State

    transitions, emissions, sequences = case
    sequences, model = list(map(list, sequences)), HiddenMarkovModel()
    states = {
        name: State(DiscreteDistribution(emissions[name]) if name in emissions else None, name)
        for name in transitions
        if name != "START"
    }
    model.add_states(*states.values())
    states.update(START=model.start, END=model.end)
    for source, row in transitions.items():
        for target, probability in row.items():
            model.add_transition(states[source], states[target], probability)
    model.bake(merge="None")
    columns = [model.states.index(states[name]) for name in emissions]
    return {
        "likelihood": Call(lambda: [*map(model.log_probability, sequences)], sum),
        "viterbi": Call(lambda: [*map(model.viterbi, sequences)], lambda x: sum(r[0] for r in x)),
        "posteriors": Call(
            lambda: [*map(model.predict_proba, sequences)], lambda x: x[-1][:, columns]
        ),
    }


def _make_hmmlearn_peers(make_calls):
    return {
        f"hmmlearn ({mode})": Peer(
            partial(make_calls, mode), "hmmlearn", is_reference=mode == "log"
        )
        for mode in ("scaling", "log")
    }


PEERS = {
    "dynamax": Peer(make_dynamax_calls, "dynamax", compiles_each_shape=True),
    **_make_hmmlearn_peers(make_hmmlearn_calls),
    "librosa": Peer(make_librosa_calls, "librosa"),
    "pomegranate": Peer(make_pomegranate_calls, "pomegranate", "1."),
    "torch-struct": Peer(make_torch_struct_calls, "torch-struct"),
    "pynini": Peer(make_pynini_calls, "pynini"),
}
"""Those that are usually fastest come first, so that the rest can be dropped early."""
TRAINING_PEERS = _make_hmmlearn_peers(make_hmmlearn_training_calls)
PROFILE_PEERS = {
    "pomegranate 0.14": Peer(make_pomegranate_014_calls, "pomegranate", "0.14.", is_reference=True)
}
