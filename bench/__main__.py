"""Run benchmarks on whatever device JAX finds, beside whichever peers are installed."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

from bench import families, report


def main():
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--case", action="append", help="run only the cases with this name")
    parser.add_argument("--quick", action="store_true", help="small inputs, to check the set-up")
    parser.add_argument(
        "--out", type=Path, default=Path("out/bench"), help="for JSON, table, plots"
    )
    options = parser.parse_args()
    if unknown := set(options.families) - set(names):
        parser.error(f"there is no family {', '.join(unknown)}; choose from {', '.join(names)}")

    cases = {
        f"{family}/{case.__name__}": case
        for family in options.families or names
        for case in importlib.import_module(f"bench.families.{family}").CASES
        if not options.case or case.__name__ in options.case
    }
    if not cases:
        parser.error(f"no case is named {', '.join(options.case)}")
    os.environ["JTS_CACHE_DIR"] = "off"  # A first call is timed with its compilation.
    rows = []
    for name, case in cases.items():
        for row in case(options.quick):
            print(report.describe(name, row), flush=True)
            rows.append((name, row))
            report.write_tables(
                rows, options.out
            )  # Each time, so that a long run can be cut short.
    report.write_plots(rows, options.out)


if __name__ == "__main__":
    main()
