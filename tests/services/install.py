"""Installs the programs that tests need when it can, and otherwise names them."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.services.broker import kafka_jars
from tests.services.programs import CONDA_PACKAGES, CONDA_PREFIX, DEBIAN_PACKAGES, find
from tests.services.sdks import install_sdks

_POLICY = Path("/usr/sbin/policy-rc.d")


def missing(packages: dict[str, str]) -> list[str]:
    return sorted({package for program, package in packages.items() if not find(program)})


@contextmanager
def no_services_started():
    """Debian starts the servers that it installs, unless a policy forbids it."""
    if _POLICY.exists():
        yield
        return
    _POLICY.write_text("#!/bin/sh\nexit 101\n")
    _POLICY.chmod(0o755)
    try:
        yield
    finally:
        _POLICY.unlink()


def apt_install(packages: list[str]) -> None:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    install = ["apt-get", "install", "-qq", "-y", "--no-install-recommends"]
    subprocess.run(["apt-get", "update", "-qq"], env=environment)
    with no_services_started():
        # One at a time: a package that this system lacks should not hold back the others.
        for package in packages:
            print(f"Installing {package}", file=sys.stderr)
            subprocess.run([*install, package], env=environment, stdout=subprocess.DEVNULL)


def conda_install() -> None:
    packages = list(CONDA_PACKAGES.values())
    print(f"Installing {' '.join(packages)}", file=sys.stderr)
    create = ["micromamba", "create", "-q", "-y", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "-p", CONDA_PREFIX, *packages], stdout=subprocess.DEVNULL)


def main() -> None:
    if missing(DEBIAN_PACKAGES) and os.geteuid() == 0 and shutil.which("apt-get"):
        apt_install(missing(DEBIAN_PACKAGES))
    if missing(CONDA_PACKAGES) and shutil.which("micromamba"):
        conda_install()
    for maker, packages in (("Debian", DEBIAN_PACKAGES), ("conda-forge", CONDA_PACKAGES)):
        if lacking := " ".join(missing(packages)):
            print(f"Some tests will be skipped. Install {maker}'s {lacking}", file=sys.stderr)
    if find("java") and find("mvn"):
        kafka_jars()
    install_sdks()


if __name__ == "__main__":
    main()
