"""Real analytics SDKs. Each has a folder of its own, so that old and new stand side by side."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.services.programs import CONDA_PREFIX, find

PYTHON_SDKS = (
    "analytics-python==1.4.post1",
    "segment-analytics-python==2.4.0",
    "rudder-sdk-python==1.0.6",
    "rudder-sdk-python==2.1.9",
    "posthog==3.7.0",
    "posthog==6.7.0",
    "posthog==8.20.1",
)
BROWSER_SDKS = {
    "@segment/analytics-next@1.84.3": "dist/umd/index.js",
    "@rudderstack/analytics-js@3.34.1": "dist/npm/modern/bundled/umd/index.js",
    "posthog-js@1.130.2": "dist/array.js",
    "posthog-js@1.455.2": "dist/array.js",
}
_FOLDER = CONDA_PREFIX.with_name("stream-bayes-sdks")


def sdk(package: str) -> Path:
    """A Python SDK's folder, or a browser SDK's script. Without it, the test is skipped."""
    if not _folder_of(package).exists():
        pytest.skip(f"needs {package}: run `python -m tests.services.install`")
    return _folder_of(package) / BROWSER_SDKS.get(package, "")


def install_sdks() -> None:
    _FOLDER.mkdir(parents=True, exist_ok=True)
    for package in [*PYTHON_SDKS, *(BROWSER_SDKS if find("npm") else ())]:
        if not _folder_of(package).exists():
            print(f"Installing {package}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=_FOLDER) as scratch:
                install = _from_npm if package in BROWSER_SDKS else _from_pypi
                shutil.move(install(package, Path(scratch)), _folder_of(package))


def _from_pypi(package: str, scratch: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    quietly = ["--no-compile", "--no-warn-conflicts", "--root-user-action", "ignore"]
    subprocess.run([*pip, *quietly, "--target", scratch / "package", package], check=True)
    return scratch / "package"


def _from_npm(package: str, scratch: Path) -> Path:
    """Only its bundles are needed, so neither are its dependencies fetched nor its scripts run."""
    packed = subprocess.check_output(["npm", "pack", "--silent", package], cwd=scratch, text=True)
    subprocess.run(["tar", "xzf", packed.strip()], cwd=scratch, check=True)
    return scratch / "package"


def _folder_of(package: str) -> Path:
    return _FOLDER / package.replace("/", "-")
