"""The programs that tests need beside Python."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

DEBIAN_PACKAGES = {
    "java": "default-jdk-headless",
    "mvn": "maven",
    "postgres": "postgresql",
    "pgbouncer": "pgbouncer",
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "prometheus-alertmanager": "prometheus-alertmanager",
    "amtool": "prometheus-alertmanager",
    "chromium": "chromium",
    "openssl": "openssl",
    "curl": "curl",
    "npm": "npm",
}
# Debian 12 has no Helm or API server, and its docker-compose is too old to read the Compose file.
CONDA_PACKAGES = {
    "docker-compose": "docker-compose=5.5.1",
    "helm": "kubernetes-helm=4.2.0",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "etcd": "etcd=3.4.16",
}
CONDA_PREFIX = Path(
    os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-bayes-tools"
)


def find(program: str) -> Path | None:
    # Debian keeps PostgreSQL's server programs off the path, and PgBouncer off a user's.
    folders = [
        *os.get_exec_path(),
        "/usr/sbin",
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    found = shutil.which(program, path=os.pathsep.join([str(CONDA_PREFIX / "bin"), *folders]))
    return Path(found) if found else None


def require(program: str) -> Path:
    """The program's path. Without the program, the test is skipped."""
    maker, packages = (
        ("conda-forge", CONDA_PACKAGES)
        if program in CONDA_PACKAGES
        else ("Debian", DEBIAN_PACKAGES)
    )
    return find(program) or pytest.skip(
        f"needs {program}: install it ({maker}'s package is {packages[program]})"
    )


@contextmanager
def running(command: list[str | Path], folder: Path, log: str = "servers.log") -> Iterator[None]:
    """A server in this folder, with nothing of our environment, and killed at the end."""
    with (
        (folder / log).open("a") as output,
        subprocess.Popen(command, cwd=folder, env={}, stdout=output, stderr=output) as process,
    ):
        try:
            yield
        finally:
            process.kill()
