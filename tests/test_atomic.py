import ast
import os
import threading
from pathlib import Path

import pytest

from fisher_design import atomic

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("failure_count", [2, 99])
def test_sharing_violation_is_retried(tmp_path, monkeypatch, failure_count):
    path, replace, attempts = tmp_path / "file", os.replace, []
    path.write_bytes(b"old")

    def fail_then_replace(source, destination):
        attempts.append(source)
        if len(attempts) <= failure_count:
            raise PermissionError(13, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_then_replace)
    monkeypatch.setattr(atomic, "RETRY_DELAYS", [0] * 5)
    if failure_count == 2:
        atomic.write_atomically(path, b"new")
    else:
        with pytest.raises(PermissionError):
            atomic.write_atomically(path, b"new")
    assert path.read_bytes() == (b"new" if failure_count == 2 else b"old")
    assert list(tmp_path.iterdir()) == [path]


def test_nested_write_does_not_release_lock(tmp_path):
    path = tmp_path / "file"
    writer = threading.Thread(target=atomic.write_atomically, args=(path, b"other"))
    with atomic.lock_file(path):
        atomic.write_atomically(path, b"holder")
        writer.start()
        writer.join(0.3)
        assert path.read_bytes() == b"holder"
    writer.join()
    assert path.read_bytes() == b"other"


def test_only_atomic_module_writes_files():
    writers = set()
    for path in [*ROOT.glob("fisher_design/**/*.py"), *ROOT.glob("integrations/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call):
                name = getattr(node.func, "attr", getattr(node.func, "id", ""))
                is_write_mode = name == "open" and "'rb'" not in ast.unparse(node)
                if is_write_mode or name in ("write_text", "write_bytes", "savefig", "to_excel"):
                    writers.add(path.name)
    assert writers == {"atomic.py"}
