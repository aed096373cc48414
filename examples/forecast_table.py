"""Forecast each series of a CSV or Parquet table that has a row for each series and date.

    python examples/forecast_table.py sales.csv --id store --time day --target units --horizon 14

Without a file it forecasts three generated monthly series.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pandas as pd

import jts


def generate_table():
    rng = np.random.default_rng(0)
    months = pd.date_range("2019-01-01", periods=72, freq="MS")
    season = 10 * np.sin(2 * np.pi * months.month / 12)
    return pd.concat(
        pd.DataFrame({"unique_id": shop, "ds": months, "y": 100 + season + noise.cumsum()})
        for shop, noise in zip(("north", "south", "west"), rng.normal(size=(3, 72)), strict=True)
    )


def parse_optional_name(cell):
    """Ids stay as they were typed, so that 007 is not 7 and NA is not missing."""
    return cell.strip() or None


def read_table(options):
    if options.table.suffix.lower() in (".parquet", ".pq") or options.table.is_dir():
        return pd.read_parquet(options.table)
    names = [options.id, options.time, options.target]
    spellings = {spell(name): name for name in names for spell in (str.upper, str.title, str)}
    keys = {
        typed: parse_optional_name for typed, name in spellings.items() if name != options.target
    }
    table = pd.read_csv(
        options.table,
        sep=options.sep,
        engine="python" if options.sep is None else "c",
        encoding=options.encoding,
        decimal=options.decimal,
        thousands=options.thousands,
        skiprows=options.skip_rows,
        skipinitialspace=True,
        converters=keys,
    ).rename(columns=str.strip)
    return table.rename(columns={a: b for a, b in spellings.items() if b not in table})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", nargs="?", type=Path, help="a CSV file, or Parquet")
    parser.add_argument("--horizon", type=int, default=12, help="how many steps to forecast")
    parser.add_argument("--id", default="unique_id", help="the column that tells the series apart")
    parser.add_argument("--time", default="ds", help="the column of dates or integers")
    parser.add_argument("--target", default="y", help="the column to forecast")
    parser.add_argument("--period", type=int, help="steps in a season (default: by the frequency)")
    parser.add_argument(
        "--order", type=int, nargs=3, help="p d q (default: chosen for each series)"
    )
    parser.add_argument("--seasonal", type=int, nargs=3, help="P D Q")
    parser.add_argument("--freq", help="such as MS, B, h or 1 (default: inferred)")
    parser.add_argument("--date-format", help="such as %%d/%%m/%%Y")
    parser.add_argument("--max-gap", type=int, help="the most steps that may be missing in a row")
    parser.add_argument("--sep", help="CSV: the separator (default: that of the header)")
    parser.add_argument("--encoding", default="utf-8-sig", help="CSV: such as cp1252 or utf-16")
    parser.add_argument("--decimal", default=".", help="CSV: the decimal mark")
    parser.add_argument("--thousands", help="CSV: the mark between thousands")
    parser.add_argument("--skip-rows", type=int, default=0, help="CSV: lines above the header")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to")
    options = parser.parse_args()

    try:
        table = generate_table() if options.table is None else read_table(options)
    except (OSError, ValueError, csv.Error) as error:
        parser.exit(
            1, f"Cannot read {options.table}: {error}\nSee --encoding, --sep and --skip-rows.\n"
        )
    try:
        fitted = jts.frames.fit(
            table,
            period=options.period,
            order=options.order,
            seasonal=options.seasonal,
            freq=int(options.freq) if str(options.freq).isdigit() else options.freq,
            id_col=options.id,
            time_col=options.time,
            target_col=options.target,
            date_format=options.date_format,
            max_gap=options.max_gap,
        )
        results = {"models": fitted.table(), "forecasts": fitted.forecast(options.horizon)}
    except ValueError as error:
        parser.exit(1, f"{error}\nSee --help for the options, such as --time and --decimal.\n")

    print(f"{len(fitted.ids)} series, at steps of {fitted.freq}")
    options.out.mkdir(parents=True, exist_ok=True)
    for name, result in results.items():
        result = result.reset_index(drop=result.index.names == [None])
        result.to_csv(options.out / f"{name}.csv", index=False)
        print(f"\n{name}.csv:\n{result.to_string(max_rows=12, index=False, float_format='%.6g')}")


if __name__ == "__main__":
    main()
