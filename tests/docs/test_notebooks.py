"""Each notebook runs from top to bottom in a new kernel, and is stored without outputs."""

import json

import pytest

from tests.docs import examples

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((examples.ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_it_holds_no_outputs(path):
    cells = json.loads(path.read_bytes())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@each_notebook
def test_it_runs_and_draws(path, tmp_path):
    nbclient = pytest.importorskip("nbclient", reason="needs the packages of docs/requirements.txt")
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    variables = examples.environment()
    del variables["MPLBACKEND"]  # the kernel draws inline
    client = nbclient.NotebookClient(notebook, timeout=300)
    client.execute(cwd=tmp_path, env=variables)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
