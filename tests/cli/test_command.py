import importlib.util
import subprocess
import sys

import pytest


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "crfi_monai", "--help"], capture_output=True, text=True, check=True
    )
    assert "segment" in done.stdout
    assert not {"torch", "numpy", "monai"} & {line.split()[-1] for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["segment", "missing.nii.gz", "-o", "out"], "missing.nii.gz: no such file"),
        (["segment", ".", "-o", "out"], "holds no NIfTI"),
        (["segment", "."], "-o OUT"),
        (["evaluate", "missing", "."], "missing: no such file or directory"),
        (["check", ".", "--labels", "1:pz"], "cannot read '1:pz'"),
    ],
)
def test_mistakes_get_a_line_and_a_failing_status(crfi, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    done = crfi(*arguments)
    assert (done.status, done.out) == (1, "")
    assert cause in done.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(importlib.util.find_spec("monailabel") is not None, reason="MONAI Label is installed")
def test_serve_says_how_to_get_monai_label(crfi, tmp_path):
    assert "make serve" in crfi("serve", "--studies", tmp_path).err
