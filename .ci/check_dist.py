"""Install the wheel, the sdist and a git URL outside the checkout, and run the README's example.

Dependencies come from the environment that runs this script.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("fisher_design", "fisher_design_ax", "fisher_design_argyll", "fisher_design_cli")

# An editable install must not supply a file that the distribution lacks.
PROLOGUE = """
import sys
sys.path = [{site!r}] + [entry for entry in sys.path if entry not in {sources!r}]
"""
EPILOGUE = """
import fisher_design_argyll
for name, module in list(sys.modules.items()):
    if name.startswith("fisher_design"):
        assert module.__file__.startswith({site!r}), module.__file__
"""


def run_python(*arguments: object, cwd: Path) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, check=True)


def check_installation(source: object, site: Path, example: str) -> None:
    """Install `source` into the directory `site`, and run the code `example` against it."""
    run_python(
        "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source, cwd=site.parent
    )
    for package in PACKAGES:
        if not (site / package / "py.typed").exists():
            sys.exit(f"{source} lacks {package}/py.typed")
    paths = {"site": str(site), "sources": [str(ROOT), str(ROOT / "integrations")]}
    script = PROLOGUE.format(**paths) + example + EPILOGUE.format(**paths)
    run_python("-c", script, cwd=site.parent)


def create_repository(path: Path) -> Path:
    """Commit a copy of the working tree, which need not be in git, to a repository at `path`."""
    shutil.copytree(
        ROOT, path, ignore=shutil.ignore_patterns(".git", ".venv", "results", ".*_cache")
    )
    author = ["-c", "user.name=check", "-c", "user.email=check@localhost"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Check"]):
        subprocess.run(["git", *command], cwd=path, check=True)
    return path


def main() -> None:
    readme = (ROOT / "README.md").read_text("utf-8")
    example = re.findall(r"^```python\n(.*?)^```", readme, re.M | re.S)[0]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        run_python("-m", "build", "--quiet", "--outdir", directory, ROOT, cwd=directory)
        sources = {
            "wheel": next(directory.glob("*.whl")),
            "sdist": next(directory.glob("*.tar.gz")),
            "git": f"git+{create_repository(directory / 'repository').as_uri()}",
        }
        for name, source in sources.items():
            check_installation(source, directory / name, example)
            print(f"{name}: installed, and the README's example ran", flush=True)


if __name__ == "__main__":
    main()
