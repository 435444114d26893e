"""notebooks/classifier.ipynb, in a real kernel with the real encoder."""

import ast
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "notebooks/classifier.ipynb"


def test_it_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


@pytest.mark.slow
def test_it_runs_learns_and_shows_images(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    one_fold = "from ccr_ray.estimator import fitting; fitting.FEW_IMAGES = 1"  # as in conftest.py
    notebook.cells.insert(0, nbformat.v4.new_code_cell(one_fold))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    score, rules, explanations, frame, search, _ = (
        output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output.output_type == "execute_result"
    )
    _, cross_validated, tested = ast.literal_eval(search["text/plain"])
    assert cross_validated > 0.85  # on 72 images
    # Of the 24 test images, chance gets 16 right about once in a thousand times.
    assert min(float(score["text/plain"]), tested) >= 2 / 3
    assert rules["text/html"].count("<img") >= 9
    assert explanations["text/html"].count("<img") >= 6
    assert "contribution" in frame["text/html"]
    assert (tmp_path / "shoe-model/weights.safetensors").is_file()
