"""The examples and the code in the manual run, and the package keeps its shape."""

import ast
import graphlib
import re
import runpy
from pathlib import Path

import jax
import matplotlib
import pytest
from PIL import Image

import jaxgd

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]
EXPECTED = {
    "quickstart": "4 distinct minima",
    "1_learning_rates": "too large: DIVERGED",
    "2_linear_regression": r"Newton: a = (\S+), .*\n.*least squares: a = \1",
    "3_logistic_regression": r"(?s)x: True.*reach 1 minimum.*NewtonCG +CONVERGED",
    "4_local_and_global": r"(?s)distinct minima.*distinct maxima",
    "5_lennard_jones": r"(?s)-16\.50538.*\[6 6 6 6\]",
    "6_curve_fits": r"for 6[5-9]% of",
    "7_ode_parameters": r"(?s)CONVERGED +16 .*rates \[1\.[23]",
    "8_hyperparameter": r"slope \S+e-0[3-9]\n$",
    "9_own_method": r"(?s)Rprop.*4 distinct minima",
    "11_basin_hopping": r"(?s)alone: -1[56].*Best: -173\.92",
    "10_minibatches": r"\n +0\.0\d+ +0\.0\d+ .*best median\n",
}


@pytest.fixture(autouse=True)
def as_a_user(tmp_path, monkeypatch):
    """In an empty folder, with no screen. Scripts get the precision that they ask for."""
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    with jax.enable_x64(False):
        yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples(script, capsys, tmp_path):
    with jax.enable_x64("jax_enable_x64" in script.read_text()):
        runpy.run_path(str(script))
    assert re.search(EXPECTED[script.stem], capsys.readouterr().out)
    for name in re.findall(r'"(\w+\.(?:png|gif))"', script.read_text()):
        with Image.open(tmp_path / name) as picture:
            assert len(picture.convert("RGB").getcolors(2**24)) > 20


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_in_the_manual(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert names["jaxgd"] is jaxgd


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in jaxgd.__all__ if f"`{name}" not in page] == []


def test_imports_run_one_way():
    imports = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): {
            node.module
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxgd.")
        }
        for path in ROOT.glob("jaxgd/**/*.py")
    }
    graphlib.TopologicalSorter(imports).prepare()
    layers = ["kernel", "linalg", "problem", "methods", "verdict", "hopping"]
    layers += ["engine", "sweeps", "search"]
    for module, used in imports.items():
        if (layer := module.split(".")[1]) in layers:
            assert not {name.split(".")[1] for name in used} & set(
                layers[layers.index(layer) + 1 :]
            ), module
        # The kernel knows nothing of optimisation, and only what runs it knows of it.
        reached = {name.split(".")[1] for name in used}
        assert (
            reached <= {"kernel"}
            if layer == "kernel"
            else layer in ("engine", "sweeps") or "kernel" not in reached
        )
