"""Runs every Python block of the README and the manual, and checks links and the reference."""

import ast
import doctest
import importlib
import inspect
import re
import sys
import textwrap
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
OPTIONAL_MODULES = {"hmmlearn", "torch", "torchcrf", "seqeval", "statsmodels"}
"""What the `reference` extra installs and the `test` extra does not."""


def run_block(source, page, line_number, namespace):
    if ">>>" not in source:
        exec(compile("\n" * line_number + source, str(page), "exec"), namespace)
        return
    parser = doctest.DocTestParser()
    assert not [part for part in parser.parse(source) if isinstance(part, str) and part.strip()]
    test = parser.get_doctest(source, {}, page.name, str(page), line_number)
    test.globs = namespace
    try:
        doctest.DebugRunner(verbose=False, optionflags=FLAGS).run(test, clear_globs=False)
    except doctest.UnexpectedException as error:
        raise error.exc_info[1] from None
    except doctest.DocTestFailure as error:
        difference = doctest.OutputChecker().output_difference(error.example, error.got, FLAGS)
        location = f"{page}:{line_number + error.example.lineno + 1}"
        raise AssertionError(f"{location}: {error.example.source}{difference}") from None


def run_page(page, namespace):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        line_number = text.count("\n", 0, block.start(2))
        try:
            run_block(textwrap.dedent(block[2]), page, line_number, namespace)
        except ModuleNotFoundError as error:
            if (module := (error.name or "").partition(".")[0]) not in OPTIONAL_MODULES:
                raise
            pytest.skip(f"{page.name} needs {module} from line {line_number} on")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    # dataclasses and pickle look up the module, and linecache its loader.
    loader = SourceFileLoader("documentation", str(page))
    module = module_from_spec(spec_from_loader(loader.name, loader))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    run_page(page, vars(module))


def test_wrong_output_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```python\n>>> x + 1\n3\n```\n")
    with pytest.raises(AssertionError, match=r"page.md:6: x \+ 1\s+Expected:\s+3\s+Got:\s+2"):
        run_page(page, {})


@pytest.mark.parametrize("prompt", ["", ">>> "])
@pytest.mark.parametrize(
    ("module", "outcome"), [("torch", pytest.skip.Exception), ("pandas", ModuleNotFoundError)]
)
def test_only_missing_optional_module_skips(tmp_path, monkeypatch, prompt, module, outcome):
    monkeypatch.setitem(sys.modules, module, None)
    page = tmp_path / "page.md"
    page.write_text(f"```python\n{prompt}import {module}\n```\n")
    with pytest.raises(outcome, match=module):
        run_page(page, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    paths = [(page.parent / target).resolve() for target in targets]
    # The site has only what is under docs/.
    assert [p for p in paths if not (p.exists() and p.is_relative_to(page.parent))] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/reference/*.md")), ids=lambda p: p.name)
def test_reference_covers_every_public_name(page):
    text = page.read_text(encoding="utf-8")
    package = importlib.import_module(re.search(r"^::: (\S+)", text, re.MULTILINE)[1])
    imported_names = {
        alias.asname or alias.name
        for node in ast.walk(ast.parse(inspect.getsource(package)))
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }
    # A page shows the names in `__all__`, unless it lists its members.
    members = re.search(r"members: \[(.*?)\]", text, re.DOTALL)
    assert imported_names <= set(re.findall(r"\w+", members[1]) if members else package.__all__)
