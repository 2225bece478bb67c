"""The README's examples work as written, on a jctr installed away from the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

from tests.docs import examples

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree as it is now."""
    pytest.importorskip("hatchling", reason="needs the packages of docs/requirements.txt")
    if not (examples.ROOT / ".git").exists():
        pytest.skip("needs a git clone")
    folder = tmp_path / "repository"
    listed = call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=examples.ROOT)
    for name in (name for name in listed.split("\0") if (examples.ROOT / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(examples.ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]:
        call(*git, *arguments, cwd=folder)
    return folder


def new_python(folder):
    """An environment that borrows this one's packages, but not its editable jctr."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_runs_on_an_installed_jctr(source, repository, tmp_path):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", repository)
        (package,) = (repository / "dist").glob("jctr-*.whl")
    else:
        package = f"git+{repository.as_uri()}"
    python, work = new_python(tmp_path / "user"), tmp_path / "work"
    work.mkdir()
    as_user = {"cwd": work, "env": examples.environment(python, checkout=False)}
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"
    call(python, "-m", "pip", "install", *offline, package, **as_user)
    shutil.rmtree(repository)
    found = call(python, "-c", "import jctr; print(jctr.__file__)", **as_user)
    assert Path(found.strip()).is_relative_to(tmp_path / "user")
    assert (python.parent / "jctr").exists()

    printed = examples.run(examples.ROOT / "README.md", work, python, checkout=False)

    assert float(printed.split()[0]) > 0.9, printed
    assert float(re.search(r"^AUC (\S+)", printed, re.MULTILINE)[1]) > 0.65, printed
    scores = pd.read_csv(work / "scores.csv")["probability"]
    assert len(scores) == len(pd.read_csv(work / "test.csv"))
    assert scores.between(0, 1).all()
