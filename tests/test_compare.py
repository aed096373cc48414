"""Tables of fits and of parameters, and the comparisons that are refused."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jts
from jts import dlm, sarima
from jts._core.results import LikelihoodBasis

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")


def fit_mean(y, **options):
    return sarima.fit(y, (0, 0, 0), **options)


def fit_walk(y, **options):
    return sarima.fit(y, (0, 1, 0), **options)


def test_the_table_ranks_fits_by_their_criteria(small):
    y = small["A"] + 2 * small["x1"]
    table = jts.compare_fits({"mean": fit_mean(y), "<x1>": fit_mean(y, x=small["x1"])})
    variances = [np.polyfit(small["x1"], y, 1, full=True)[1][0] / 60, y.var()]
    counts = np.array([3, 2])
    expected = 60 * (np.log(2 * np.pi * np.array(variances)) + 1) + 120 * counts / (59 - counts)
    assert table["name"].tolist() == ["<x1>", "mean"]
    assert_allclose(table["aicc"], expected)
    assert_allclose(table["delta"], expected - expected[0])
    assert_allclose(table["weight"][1] / table["weight"][0], np.exp(-np.diff(expected) / 2))
    assert "ARIMA(0,0,0) with mean" in str(table) and "&lt;x1&gt;" in table._repr_html_()
    for frame in (pd.DataFrame(table), pl.DataFrame(table)):
        assert frame.shape == (2, len(table)) and list(frame["status"]) == ["OK", "OK"]


def test_a_panel_is_compared_series_by_series_and_a_failure_blocks_nothing(small):
    y = np.stack([small["A"] + 2 * small["x1"], small["e"], np.full(60, np.inf)])
    fits = {"mean": fit_mean(y), "x1": fit_mean(y, x=small["x1"])}
    table = jts.compare_fits(fits, criterion="bic")
    assert table["series"].tolist() == [0, 0, 1, 1, 2, 2]
    assert table["name"][[0, 2]].tolist() == ["x1", "mean"]
    assert table["status"][-1] == "INVALID" and np.isnan(table["weight"][-2:]).all()
    assert "best for: mean 1, x1 1" in str(table)
    with pytest.raises(ValueError, match=r"for 1 series, the first at \(1,\).*different data"):
        jts.compare_fits({"a": fits["mean"], "b": fit_mean(y * [[1], [2], [1]])})
    with pytest.raises(ValueError, match=r"batch shapes.*fit\[i\]"):
        jts.compare_fits({"a": fits["mean"], "b": fits["mean"][0]})


def test_each_cause_is_named_with_its_remedy(small):
    y = small["A"]
    lagged = np.append(np.nan, small["x1"][:-1])
    others = {
        "different data.*same y": fit_mean(y[::-1]),
        "logarithm.*Jacobian": fit_mean(np.log(y)),
        r"numbers of observations \(60 and 59\).*NaN in y": fit_mean(y, x=lagged),
        r"differencing \(d = 0 and 1.*ndiffs": fit_walk(np.append(50, y)),
        r"powers 1 and 0.*Jacobian.*same box_cox": fit_mean(y, box_cox=0.0),
        "no likelihood.*backtest": jts.baselines.fit_naive(y),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            jts.compare_fits({"mean": fit_mean(y), "other": other})
    same = {"lagged": fit_mean(y, x=lagged), "short": fit_mean(y[1:])}
    same["padded"] = fit_mean(np.append(np.nan, y[1:]), box_cox=1.0)
    assert jts.compare_fits(same)["nobs"].tolist() == [59] * 3


@pytest.mark.slow
def test_a_traced_fit_is_comparable_with_a_concrete_one(small):
    y = small["A"]
    table = jts.compare_fits({"plain": fit_mean(y), "jit": jax.jit(fit_mean)(y)})
    assert table["delta"].max() < 1e-2


def test_diffuse_starts_are_compared_only_under_one_convention(small):
    y = small["B"]
    walk = fit_walk(y)
    level = dlm.DLMFit(**vars(walk) | {"model": dlm.Level().to_dlm(), "num_diffuse": np.array(1)})
    trend = dataclasses.replace(level, nobs=np.array(58), num_diffuse=np.array(2))
    assert "diffuse steps" in str(jts.compare_fits({"level": level, "trend": trend}))
    with pytest.raises(ValueError, match="diffuse start of 1 steps.*same family"):
        jts.compare_fits({"walk": walk, "level": level})


def test_a_users_model_can_describe_its_likelihood(small):
    class Counts:
        def describe_likelihood(self):
            return LikelihoodBasis(is_discrete=True)

    fit = fit_mean(small["A"])
    with pytest.raises(ValueError, match="discrete values"):
        jts.compare_fits({"density": fit, "counts": dataclasses.replace(fit, model=Counts())})


def test_parameters_make_a_dataframe(small):
    y = np.stack([small["A"], small["e"]])
    fit = fit_mean(y)
    frame = pd.DataFrame(jts.tabulate_parameters(fit, y))
    assert frame["series"].tolist() == [0, 0, 1, 1]
    means = frame[frame["parameter"] == "mean"]
    assert_allclose(means["estimate"], y.mean(1))
    assert_allclose(means["stderr"], y.std(1) / 60**0.5)
    assert_allclose(means["pvalue"], 2 * norm.sf(np.abs(means["z"])))
    assert frame["z"][frame["parameter"] == "sigma2"].isna().all()
    named = fit_mean(y[0], x=pd.DataFrame({"price": small["x1"]}))
    assert jts.tabulate_parameters(named)["parameter"].tolist() == ["mean", "beta_price", "sigma2"]
