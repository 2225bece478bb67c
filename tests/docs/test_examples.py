"""The examples under docs/ work as written. Those of the README run in installed.py."""

import inspect
import subprocess
import sys

import pytest

from jctr.api.config_files import load_config
from jctr.models.config import build
from tests.docs import examples
from tests.promises import surface

pytestmark = pytest.mark.slow

PAGES = sorted((examples.ROOT / "docs").glob("*.md"))
RUN_ELSEWHERE = {"hugectr.md", "api.md"}  # by tests/hugectr, and with the docstrings


def pages_with(*languages, but=()):
    chosen = [page for page in PAGES if page.name not in but and examples.blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with("python", "sh", but=RUN_ELSEWHERE)
def test_code_runs(page, tmp_path):
    examples.run(page, tmp_path)


def test_each_public_function_has_an_example_and_all_are_true(tmp_path):
    named = surface.names().items()
    functions = {path: f for path, f in named if callable(f) and not inspect.isclass(f)}
    assert [path for path, f in functions.items() if ">>>" not in surface.docstring(f)] == []
    command = sys.executable, "-m", "tests.docs.docstrings"
    subprocess.run(command, cwd=tmp_path, env=examples.environment(), check=True)


@pages_with("yaml")
def test_yaml_is_a_valid_config(page, tmp_path):
    for block in examples.blocks(page, "yaml"):
        (path := tmp_path / f"line_{block.line}.yaml").write_text(block.text, encoding="utf-8")
        config = load_config(path, {} if "label:" in block.text else {"features.label": "click"})
        build(config.model)


@pytest.mark.parametrize("block", ["python\n1 / 0", "sh\nfalse\ntrue"])
def test_a_broken_example_fails_unless_it_is_marked(tmp_path, block):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        examples.run(page, tmp_path)
    page.write_text(f"<!-- not run -->\n```{block}\n```\n\n```sh\necho after\n```\n")
    assert examples.run(page, tmp_path) == "after\n"
