"""The package works outside its checkout, with only the dependencies that it declares."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
ASSETS_ARE_THERE = """
import re, sys, stream_bayes
from importlib.resources import files
from stream_bayes.outputs.page import asset, live_page

assert stream_bayes.__file__.startswith(sys.prefix)
assert files(stream_bayes).joinpath("py.typed").is_file()
names = re.findall(r'assets/([^"]+)"', live_page({}))
assert names and all(asset(name)[0] for name in names)
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs_and_the_page_has_its_assets(package, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It could lead back to the checkout.
    python = tmp_path / "env" / "bin" / "python"
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    pinned = ("--python", python, "--constraint", ROOT / "constraints.txt")
    run(UV, "pip", "install", *pinned, package(tmp_path), cwd=tmp_path)

    printed = run(python.with_name("stream-bayes"), "demo", "--html", "demo.html", cwd=tmp_path)
    assert "MAP" in printed
    assert (tmp_path / "demo.html").stat().st_size > 100_000
    run(python, "-c", ASSETS_ARE_THERE, cwd=tmp_path)
