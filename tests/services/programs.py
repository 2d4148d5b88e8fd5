"""The programs that tests need beside Python."""

import os
import shutil
from pathlib import Path

import pytest

DEBIAN_PACKAGES = {
    "java": "default-jdk-headless",
    "mvn": "maven",
    "postgres": "postgresql",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "chromium": "chromium",
    "openssl": "openssl",
}


def find(program: str) -> Path | None:
    # Debian keeps PostgreSQL's server programs off the path.
    folders = [*os.get_exec_path(), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    found = shutil.which(program, path=os.pathsep.join(folders))
    return Path(found) if found else None


def require(program: str) -> Path:
    """The program's path. Without the program, the test is skipped."""
    return find(program) or pytest.skip(
        f"needs {program}: install it (Debian's package is {DEBIAN_PACKAGES[program]})"
    )
