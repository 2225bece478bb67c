"""MkDocs hooks that make pages of the README and the changelog, and fill in the API reference."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")
    return markdown.replace("<!-- api -->", _api_reference())


def _api_reference() -> str:
    """Asks mkdocstrings for each promised name, and for a class's promised members."""
    pinned = (ROOT / "tests" / "promises" / "surface.txt").read_text(encoding="utf-8")
    members: dict[str, list[str]] = {}
    for path in re.findall(r"^jctr[\w.]*", pinned, re.MULTILINE):  # a class precedes its members
        owner, _, name = path.rpartition(".")
        if owner in members:
            members[owner].append(name)
        elif not name.startswith("_"):
            members[path] = []
    by_module = sorted(members.items(), key=lambda item: item[0].rpartition(".")[0])
    return "\n\n".join(f"::: {path}\n    options: {{members: {own}}}" for path, own in by_module)
