import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from fixtures import CASINO, COINS, sample_rolls
from numpy.testing import assert_allclose

import semiring_hmm as sh
from semiring_hmm import decoders, plotting
from semiring_hmm import semirings as sr

Figure = pytest.importorskip("matplotlib.figure").Figure
MARKUP_NAMES = ['<b>"x"</b>', r"$\frac$ &amp; \N", "_a:b"]
MARKUP_MODEL = sh.HMM(
    {
        sh.START: {MARKUP_NAMES[0]: 1},
        MARKUP_NAMES[0]: {MARKUP_NAMES[1]: 1},
        MARKUP_NAMES[1]: {MARKUP_NAMES[2]: 1},
        MARKUP_NAMES[2]: {MARKUP_NAMES[0]: 1},
    },
    {MARKUP_NAMES[0]: {"<i>": 1}, MARKUP_NAMES[1]: {"<i>": 1}},
)


def create_axes():
    return Figure().subplots()


def test_pseudo_residual_plot_shows_sorted_residuals_and_autocorrelations():
    model = sh.HMM.from_arrays([1], [[1]], sh.Gaussian([0], [1]))
    values = np.array([1.0, -1, np.nan, 2, -2])
    axes = plotting.pseudo_residuals(model.trellis(values), axes=Figure().subplots(1, 3))
    assert_allclose(axes[0].lines[0].get_ydata(), values)
    assert_allclose(axes[1].lines[0].get_ydata(), [-2, -1, 1, 2])
    assert_allclose([s[1, 1] for s in axes[2].collections[0].get_segments()], [-0.5, -0.2, 0.4])
    with pytest.raises(ValueError, match="feature is 1"):
        plotting.pseudo_residuals(model.trellis(values), feature=1)


def test_state_graph_marks_silent_states_and_the_path():
    pytest.importorskip("graphviz")
    lines = plotting.state_graph(COINS, COINS.trellis("TH").path(["fair", "loaded"])).body
    assert ["swap" in line for line in lines if "dashed" in line] == [True]
    assert sum("->" in line for line in lines) == COINS.graph.n_arcs
    assert sum("penwidth" in line for line in lines) == 4


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot program")
def test_names_are_escaped_in_graphviz():
    svg = ElementTree.fromstring(plotting.state_graph(MARKUP_MODEL).pipe("svg"))
    assert set(MARKUP_NAMES) <= {node.text for node in svg.iterfind(".//{*}text")}


def test_trellis_cells_shows_each_value_and_backpointer():
    trellis = CASINO.trellis("16")
    ax = plotting.trellis_cells(trellis, sh.viterbi, ax=create_axes())
    chart = trellis.forward(sr.MAX_TIMES)
    texts = {text.get_position(): text.get_text() for text in ax.texts if text.get_text()}
    assert texts[2, 2] == f"{chart[2, 'loaded']:.3g}" and len(texts) == 5
    arrows = {(text.xyann, text.xy) for text in ax.texts if not text.get_text()}
    assert arrows == {((1, 1), (0, 0)), ((1, 2), (0, 0)), ((2, 1), (1, 1)), ((2, 2), (1, 2))}
    assert ax.lines[0].get_ydata().tolist() == [0, 2, 2]


def test_bands_average_the_posterior_and_refine_on_a_zoom(compiled):
    trellis = CASINO.trellis(sample_rolls(100_000))
    ax = plotting.posterior_bands(
        trellis, [sh.viterbi, decoders.posterior], bins=50, ax=create_axes()
    )
    fair = sh.posteriors(trellis)[:, 0]
    assert_allclose(ax.patches[0].get_data().values, fair.reshape(50, -1).mean(axis=1))
    ax.set_xlim(1000, 1020)
    assert_allclose(ax.patches[0].get_data().values, fair[1000:1020])


@pytest.mark.parametrize("plot", [plotting.trellis_cells, plotting.posterior_bands])
def test_names_are_escaped_in_matplotlib(plot, tmp_path):
    ax = plot(MARKUP_MODEL.trellis(["<i>"] * 3), {MARKUP_NAMES[2]: sh.viterbi}, ax=create_axes())
    ax.figure.savefig(tmp_path / "a.png")  # raises on invalid mathtext
    texts = {text.get_text() for text in (*ax.get_yticklabels(), *ax.get_legend().get_texts())}
    assert set(MARKUP_NAMES) <= texts


def test_names_are_escaped_in_a_notebook():
    trellis = MARKUP_MODEL.trellis(["<i>"] * 3)
    for value in (MARKUP_MODEL, MARKUP_MODEL.graph, trellis.forward(sr.LOG), sh.viterbi(trellis)):
        page = value._repr_html_()
        assert "<b>" not in page and "<i>" not in page
        assert MARKUP_NAMES[0] in "".join(ElementTree.fromstring(page).itertext())


def test_oversized_plot_raises_too_large_error():
    with pytest.raises(sh.TooLargeError, match="posterior_bands"):
        plotting.trellis_cells(CASINO.trellis("1" * 41))
    with pytest.raises(sh.TooLargeError, match="max_arcs"):
        plotting.state_graph(sh.Graph.from_arrays(np.ones(40), np.ones((40, 40))))


def test_accuracies_plots_each_estimate():
    comparison = sh.compare_decoders(CASINO, [("16", ["fair", "loaded"])], [sh.viterbi], repeats=1)
    axes = plotting.accuracies(comparison, axes=Figure().subplots(ncols=3))
    assert [ax.lines[0].get_xdata().tolist() for ax in axes] == [[50], [0], [0]]
