"""The documentation's code and the notebooks run, and its names and links resolve."""

import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "tutorials").glob("*.ipynb"))
MARKDOWN_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXTERNAL_PREFIXES = ("client.", "dataclasses.", "torch.")


@pytest.fixture(autouse=True)
def quick_mode(monkeypatch):
    monkeypatch.setenv("FISHER_DESIGN_QUICK", "1")


def read_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


CODE_PAGES = [page for page in MARKDOWN_PAGES if read_python_blocks(page)]
# The blocks of commit 4e1d144, the first release. Never edit them: they represent users' programs.
CODE_PAGES += sorted(Path(__file__).with_name("first_docs").glob("*.txt"))


@pytest.mark.parametrize("page", CODE_PAGES, ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path):
    blocks = read_python_blocks(page)
    if page.parent.name == "guide":
        blocks.insert(0, read_python_blocks(ROOT / "docs/guide.md")[0])
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks), "utf-8")
    # A separate process: examples register names with Ax and open databases.
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_in_quick_mode(path, tmp_path):
    directory = shutil.copytree(path.parent, tmp_path / "tutorials")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": directory}}).execute()
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_small_and_has_outputs(path):
    cells = [c for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert all(cell.execution_count for cell in cells)
    assert outputs
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert path.stat().st_size < 1_000_000


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def list_anchors(page):
    """Return the anchor of each heading, by GitHub's rule."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_and_anchors_resolve():
    links = [
        (page, target)
        for page in MARKDOWN_PAGES
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page))
    ]
    assert links
    for page, target in links:
        relative_path, _, anchor = target.partition("#")
        path = page.parent / relative_path if relative_path else page
        assert path.exists(), f"{page.name} links to {target}"
        assert not anchor or anchor in list_anchors(path), f"{page.name} links to {target}"


@pytest.mark.parametrize("page_name", ["api.md", "papers.md"])
def test_dotted_library_paths_resolve(page_name):
    """A path may omit `fisher_design`. `.name` is a member or sibling of the previous path."""
    prose = read_prose(ROOT / "docs" / page_name)
    references = re.findall(r"`(\w+\.[\w.]+)[^`]*`((?:[,;] `\.\w+`)*)", prose)
    references = [pair for pair in references if not pair[0].startswith(EXTERNAL_PREFIXES)]
    assert references
    for path, relative_names in references:
        full_path = path if path.startswith("fisher_design") else f"fisher_design.{path}"
        target = pkgutil.resolve_name(full_path)
        parent = pkgutil.resolve_name(full_path.rpartition(".")[0])
        for name in re.findall(r"\w+", relative_names):
            assert hasattr(target, name) or hasattr(parent, name), f"{path} has no .{name}"
