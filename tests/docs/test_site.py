"""The site builds without a warning, and its references leave nothing out."""

import re
import subprocess
import sys

import pytest

import jctr
from tests.docs import examples
from tests.promises import surface

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs", reason="needs the packages of docs/requirements.txt")
    folder = tmp_path_factory.mktemp("site")
    command = sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder
    subprocess.run(command, cwd=examples.ROOT, env=examples.environment(), check=True)
    return folder


def test_the_references_have_every_key_and_public_name(site):
    schema = jctr.Config.model_json_schema()
    keys = {key for part in [schema, *schema["$defs"].values()] for key in part["properties"]}
    page = (site / "keys.html").read_text(encoding="utf-8")
    assert keys - set(re.findall(r"<tr>\s*<td><code>(\w+)</code>", page)) == set()

    names = set(surface.names()) - {"jctr.__version__"}
    page = (site / "api.html").read_text(encoding="utf-8")
    assert names - set(re.findall(r'id="(jctr[\w.]*)"', page)) == set()


def test_each_key_has_a_meaning_or_leads_to_its_section():
    page = (examples.ROOT / "docs/keys.md").read_text(encoding="utf-8")
    assert [row for row in page.splitlines() if row.endswith("|  |") and "](#" not in row] == []


def test_the_generated_parts_are_up_to_date():
    pytest.importorskip("griffe", reason="needs the packages of docs/requirements.txt")
    command = sys.executable, "docs/generate.py", "--check"
    subprocess.run(command, cwd=examples.ROOT, env=examples.environment(), check=True)


def test_the_readme_and_the_navigation_lead_to_every_page():
    pages = {page.name for page in (examples.ROOT / "docs").glob("*.md")}
    for name in "README.md", "mkdocs.yml":
        text = (examples.ROOT / name).read_text(encoding="utf-8")
        assert pages - set(re.findall(r"[\w-]+\.md", text)) == set(), f"{name} lacks these pages"
