"""A demand planner's week: choose models, forecast totals, add new rows, and fit again."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jts
from jts import frames

# Two years of generated weekly sales. One item is discontinued in one store.
rng, weeks = np.random.default_rng(0), pd.date_range("2023-01-02", periods=105, freq="7D")
keys = {"store": [1, 2, 3], "item": ["apple", "grape", "lemon"], "ds": weeks}
sales = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
sales["promotion"] = rng.choice(["none", "flyer", "display"], len(sales), p=[0.7, 0.15, 0.15])
lift = sales.promotion.map({"none": 0, "flyer": 25, "display": 50})
sales["y"] = (
    100 + lift + rng.normal(0, 2, (9, 105)).cumsum(1).ravel() + rng.normal(0, 4, len(sales))
)
sales = sales.query("not (store == 3 and item == 'lemon' and ds > '2024-11-01')")
history, new_rows = sales[sales.ds < weeks[-1]], sales[sales.ds == weeks[-1]].copy()

models = {"level": jts.dlm.Level() + jts.dlm.Regression(2) + jts.dlm.Noise()}
models["ets"] = partial(jts.ets.auto, period=1)
table = {"id_col": ["store", "item"], "totals": [["store"], ["item"], []], "as_of": weeks[-2]}
options = {"model": models, "x": "promotion", **table}

backtest = frames.backtest(history, 4, **options)
print(frames.evaluate(backtest, history, **table).round(2).to_string(index=False))

fitted = frames.select_models(history, 4, **options)
plan = fitted.build_future(4).assign(promotion="none")
plan.loc[plan.item == "apple", "promotion"] = "flyer"
forecasts = fitted.forecast(4, future=plan)
print(forecasts[forecasts.store.isna() & forecasts.item.isna()].to_string(index=False))

Path("out").mkdir(exist_ok=True)
axes = jts.plot.forecast_table(forecasts, fitted.get_history(), last=26)
axes[0].figure.savefig("out/planning_cycle.png")
jts.save("out/planning_cycle.jts", fitted)

# A week later, one value arrives a hundred times too large. The update warns about it.
mistyped = new_rows.assign(y=new_rows.y * np.where(np.arange(len(new_rows)) == 2, 100, 1))
updated = jts.load("out/planning_cycle.jts").update(mistyped)
print(updated.detect_anomalies(threshold=6).to_string(index=False))

refitted = frames.fit(sales, start=updated.update(new_rows))
print(refitted.table()[["store", "item", "label", "status"]].tail(6))
