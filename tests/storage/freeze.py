"""Write the fixtures that the current format version lacks: `python -m tests.storage.freeze`.

Each file holds an object as `saved`, and as `answer` what `cases.USES` computed from it on the day.
Cases that are named as arguments are written again, which is only for an unreleased version: the
files of a release stand for those that users have.
"""

import sys

import jts
from jts._storage.archive import VERSION
from tests.storage.cases import FIXTURES, MAKERS, USES


def main():
    directory = FIXTURES / f"v{VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    for name, make in MAKERS.items():
        path = directory / f"{name}.jts"
        if name in sys.argv[1:] or not path.exists():
            saved = make()
            jts.save(path, {"saved": saved, "answer": USES[name](saved)})
            print(f"wrote {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
