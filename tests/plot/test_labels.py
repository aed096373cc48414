import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import jts
from jts import plot
from tests.storage.cases import FIXTURES

TABLE = [[0.9, 0.1], [0.3, 0.7]]


def names(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def frozen(name):
    return jts.load(FIXTURES / f"v1/{name}.jts")["saved"]


def test_marginals_from_an_array_or_from_dicts():
    dicts = [{"A": a, "B": b} for a, b in TABLE]
    for ax in (
        plot.marginals(TABLE, labels=["A", "B"], tokens=["x", "y"], path=np.array([1, -1])),
        plot.marginals(dicts, tokens=["x", "y"], path=["B", "A"]),
    ):
        assert ax.images[0].get_array().T.tolist() == TABLE and ax.images[0].get_clim() == (0, 1)
        assert (names(ax.yaxis), names(ax.xaxis)) == (["A", "B"], ["x", "y"])
        assert ax.lines[0].get_ydata()[0] == 1
    ax = plot.marginals(dicts, labels=["B"], path=["A", "B"])
    assert ax.images[0].get_array().tolist() == [[0.1, 0.7]]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [np.nan, 0])


def test_many_tokens_are_thinned():
    ax = plot.marginals(np.full((6000, 2), 0.5), tokens=range(6000))
    assert names(ax.xaxis) == [str(i) for i in range(0, 6000, 100)]


def test_transitions_run_from_rows_to_columns():
    ax = plot.transitions(jts.hmm.HMM([0.5, 0.5], TABLE, jts.hmm.Poisson([1.0, 2.0])))
    assert ax.images[0].get_array().tolist() == TABLE and ax.images[0].get_clim() == (0, 1)
    assert {text.get_position(): text.get_text() for text in ax.texts}[0, 1] == "0.30"
    image = plot.transitions(frozen("crf_layer")).images[0]
    assert np.argwhere(image.get_array().mask).tolist() == [[0, 2]]  # O cannot precede I-NP.
    assert sum(image.get_clim()) == 0
    assert plot.transitions([[1, 2], [0, 1]], limit=5).images[0].get_clim() == (-5, 5)
    fit = frozen("crf_tagger")
    assert names(plot.transitions(fit).yaxis) == list(fit.model.labels)


def training(loss):
    return jts.nn.Training(
        *(None, 0, 0, len(loss)),
        history={"loss": loss},
        validation_history={"loss": np.array([3.0, 2.0])},
        validation_steps=np.array([500, 1000]),
        optimizer_state=(),
    )


def test_learning_curves():
    batches, validation = plot.learning_curve(training(np.arange(1000.0))).lines
    assert batches.get_xydata()[[0, -1]].tolist() == [[3, 2], [998, 997]]
    assert validation.get_xydata().tolist() == [[500, 3], [1000, 2]]
    for name, quantity in (("hmm_fit", "log-likelihood"), ("crf_tagger", "objective")):
        ax = plot.learning_curve(fit := frozen(name))
        assert ax.get_ylabel() == quantity
        assert abs(ax.lines[0].get_ydata()[-1]) == pytest.approx(abs(fit.objective))


@pytest.mark.parametrize("text", [r"$5 or $\frac", r"_a \$ b^2 $", "<b>&"])
def test_text_is_drawn_as_it_was_typed(text):
    estimate = jts.Forecast.normal(np.ones((2, 1)), np.ones((2, 1)))
    axes = matplotlib.figure.Figure().subplots(6)
    plot.forecast(estimate, pd.Series([1.0, 2.0], name=text), label=text, ax=axes[0])
    plot.components({text: [1, 2]}, axes=axes[1])
    plot.states(estimate, names=[text], axes=axes[2])
    plot.marginals(TABLE, labels=[text, "b"], tokens=[text, "b"], ax=axes[3])
    plot.transitions(TABLE, labels=[text, "b"], ax=axes[4])
    plot.learning_curve({text: training(np.ones(3))}, ax=axes[5])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        axes[0].figure.savefig(file := io.BytesIO(), format="svg")
    drawn = [node.text for node in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]
    assert [(found or "").lstrip("\N{ZERO WIDTH SPACE}") for found in drawn].count(text) == 9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.marginals(np.ones((2, 2, 2))), "one sequence"),
        (lambda: plot.marginals([[{"A": 1.0}]]), "one sequence"),
        (lambda: plot.marginals(np.log(TABLE)), "between 0 and 1"),
        (lambda: plot.marginals(TABLE, tokens=["a"]), "tokens must have 2"),
        (lambda: plot.marginals(TABLE, path=[0, 2]), "path must hold"),
        (lambda: plot.transitions(np.ones((2, 3))), "square"),
        (lambda: plot.learning_curve(jts.Fit(None, 0, 0, 0)), "must have a history"),
        (lambda: plot.learning_curve(training(np.ones(3)), "accuracy"), r"\['loss'\]"),
    ],
)
def test_wrong_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
