"""The examples under docs/ work as written. Those of the README run in test_install.py."""

import pytest

from jctr.api.config_files import load_config
from jctr.models.config import build
from tests.docs import examples

pytestmark = pytest.mark.slow

PAGES = sorted((examples.ROOT / "docs").glob("*.md"))
NEED_OWN_FILES = {"hugectr.md"}  # tests/hugectr runs its commands, on files that it makes


def pages_with(*languages, but=()):
    chosen = [page for page in PAGES if page.name not in but and examples.blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with("python", "sh", but=NEED_OWN_FILES)
def test_code_runs(page, tmp_path):
    examples.run(page, tmp_path)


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
