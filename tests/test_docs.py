"""Every code block, docstring example and example program runs, and prints what it shows.

The `python` blocks of a page are one program. A `text` block holds all that the block before it
prints. It is compared exactly, so an example must round what it prints.
"""

import contextlib
import doctest
import importlib
import io
import os
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?")
# test_bayesian.py runs the Bayesian examples, and checks their results.
EXAMPLES = [p for p in sorted((ROOT / "examples").glob("[a-z]*.py")) if "bayesian" not in p.stem]
# Short runs, where the defaults would take long.
EXAMPLE_OPTIONS = {
    "learned_preprocessing": ["--updates", "2"],
    "forecast_table": ["--order", "0", "1", "1"],
    "forecast_m3": ["--series", "50", "--airline"],
    "system_identification": ["--steps", "256"],
    "tagger": ["--epochs", "1"],
}
# The others train networks or fit many models, and are marked slow.
QUICK_EXAMPLES = ("forecast_m3", "forecast_table")
SLOW_PAGES = ("narx.md",)
SLOW_MARKS = (pytest.mark.slow, pytest.mark.optimized)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    monkeypatch.setenv("COLUMNS", "100")  # pandas elides columns to fit the terminal.
    yield
    plt.close("all")


def split_lines(text):
    return [line.rstrip() for line in text.splitlines()]


def check_page(page):
    """Run the code blocks of `page`, and compare what each prints with its output block."""
    text, namespace, checked_count = page.read_text(encoding="utf-8"), {"__name__": "page"}, 0
    for block in CODE_BLOCK.finditer(text):
        code, expected = block.groups()
        line_number = text.count("\n", 0, block.start()) + 1
        with contextlib.redirect_stdout(io.StringIO()) as output:
            # The blank lines give tracebacks the line numbers of the page.
            exec(compile("\n" * line_number + code, str(page), "exec"), namespace)
        if expected is not None:
            location = f"{page.name}:{line_number}"
            assert split_lines(output.getvalue()) == split_lines(expected), location
            checked_count += 1
    assert checked_count == text.count("```text\n"), f"{page.name}: an output block has no code"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=SLOW_MARKS if page.name in SLOW_PAGES else ())
        for page in PAGES
        if CODE_BLOCK.search(page.read_text(encoding="utf-8"))
    ],
)
def test_code_blocks(page):
    check_page(page)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```text\n0.334\n```\n", "page.md:5"),
        ("```text\n0.33\n```\n", "page.md:5"),
        ("```text\n0.333\n0.333\n```\n", "page.md:5"),
        ("```text\n```\n", "page.md:5"),
        ("It prints:\n\n```text\n0.333\n```\n", "has no code"),
    ],
)
def test_wrong_output_fails(text, message):
    page = Path("page.md")
    code = "```python\nvalue = 1 / 3\n```\n\n```python\nprint(round(value, 3))\n```\n\n"
    page.write_text(code + "```text\n0.333\n```\n", encoding="utf-8")
    check_page(page)
    page.write_text(code + text, encoding="utf-8")
    with pytest.raises(AssertionError, match=message):
        check_page(page)


@pytest.mark.parametrize("part", [module.name for module in pkgutil.iter_modules(jts.__path__)])
def test_docstring_examples(part):
    package = importlib.import_module(f"jts.{part}")
    inner = pkgutil.walk_packages(getattr(package, "__path__", []), f"jts.{part}.")
    scope = {"jts": jts, "jax": jax, "jnp": jnp, "np": np}
    for module in [package, *(importlib.import_module(info.name) for info in inner)]:
        assert not doctest.testmod(
            module, globs=scope, verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE
        ).failed


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=() if p.stem in QUICK_EXAMPLES else SLOW_MARKS) for p in EXAMPLES],
    ids=lambda path: path.stem,
)
def test_examples(path, monkeypatch, capsys):
    monkeypatch.delenv("JTS_DATA", raising=False)
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "argv", [path.name, *EXAMPLE_OPTIONS.get(path.stem, [])])
    runpy.run_path(os.fspath(path), run_name="__main__")
    assert capsys.readouterr().out


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        links = re.findall(
            r"\]\(([\w./-]+\.\w+)?(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
        )
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {name}#{anchor}"


def test_the_api_reference_is_up_to_date():
    generator = runpy.run_path(os.fspath(ROOT / "docs" / "make_api.py"))
    written = generator["TARGET"].read_text(encoding="utf-8")
    assert written == generator["render"](), "run python docs/make_api.py"
