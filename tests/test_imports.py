import subprocess
import sys

IMPORT_ALL = """
import importlib, pkgutil, sys, fisher_design
names = [m.name for m in pkgutil.walk_packages(fisher_design.__path__, "fisher_design.")]
assert "fisher_design.model.fitted" in names
for name in names:
    importlib.import_module(name)
assert not {"ax", "fisher_design_ax"} & set(sys.modules)
"""


def test_core_does_not_import_ax():
    subprocess.run([sys.executable, "-c", IMPORT_ALL], check=True)
