"""On every supported platform, the pinned versions install without a compiler."""

import tomllib

import pytest

from tests.release.test_installing import ROOT, UV, run

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = [one.split()[-1] for one in PROJECT["classifiers"] if ":: Python :: 3." in one]


@pytest.mark.parametrize("python", [PYTHONS[0], PYTHONS[-1]])
@pytest.mark.parametrize("system", ["manylinux_2_28", "apple-darwin"])
@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_every_pin_has_a_wheel(processor, system, python, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "13.0")
    extras = [f"--extra={name}" for name in PROJECT["optional-dependencies"] if name != "test"]
    command = f"""pip compile pyproject.toml --constraint constraints.txt --only-binary :all:
        --python-platform {processor}-{system} --python-version {python}
        --no-header --no-annotate"""
    needed = set(run(UV, *command.split(), *extras, cwd=ROOT).split())
    assert needed
    assert needed <= set((ROOT / "constraints.txt").read_text().split())
