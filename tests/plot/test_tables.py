import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jts import frames, plot
from tests.frames.forecasters import IDS, MODELS, fit_last_value, make_sales
from tests.frames.tables import LIBRARIES, shuffle_rows, to_pandas

SALES = make_sales()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_grid_of_series_and_totals_shows_the_numbers_of_the_tables(library):
    fitted = frames.fit(LIBRARIES[library](SALES), id_col=IDS, totals=[[]], model=MODELS)
    forecasts, ids = fitted.forecast(3), [(None, None), (3, "a"), (20, "c")]
    axes = plot.forecast_table(forecasts, fitted.get_history(), ids=ids, last=5)
    assert [ax.get_title() for ax in axes] == ["all, all", "3, a", "20, c"]
    assert [line.get_label() for line in axes[2].lines] == ["observed", "last", "mean"]
    assert_allclose(axes[0].lines[0].get_ydata(), SALES.groupby("ds").y.sum()[-5:])
    expected = to_pandas(forecasts)[-3:]
    assert_allclose(axes[2].lines[2].get_ydata(), expected.forecast)
    assert_allclose(
        axes[2].collections[-1].get_paths()[0].vertices[:, 1].max(), expected["hi-95"].max()
    )
    assert len(plot.forecast_table(forecasts)) == 6


def test_a_backtest_has_a_fan_for_each_cutoff():
    past = frames.backtest(SALES, 2, id_col=IDS, model=fit_last_value)
    (ax,) = plot.forecast_table(past, shuffle_rows(SALES), ids=(3, "b"))
    assert_allclose(ax.lines[0].get_ydata(), SALES.y[30:60])
    assert [line.get_color() for line in ax.lines[1:]] == ["C0"] * 3


def test_one_series_with_periods_in_its_index():
    y = pd.Series(SALES.y[:9].to_numpy(), pd.period_range("2024-01", periods=9, freq="M"), name="y")
    fitted = frames.fit(y, model=fit_last_value)
    for table in (fitted.forecast(2), fitted.predict_in_sample()):
        (ax,) = plot.forecast_table(table, y)
        assert_allclose(ax.lines[0].get_ydata(), y)


def test_wrong_arguments_are_named():
    forecasts = frames.forecast(SALES, 2, id_col=IDS, model=fit_last_value)
    for arguments, options, message in [
        ((SALES, forecasts), {}, "comes before history"),
        ((forecasts,), {"ids": (3, "z")}, r"no rows for \(3, 'z'\)"),
        ((forecasts,), {"ids": 3}, "a value for each of the columns"),
        ((forecasts, SALES.astype({"ds": str})), {}, "ds is text in history"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.forecast_table(*arguments, **options)
