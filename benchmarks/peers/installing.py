"""The peers that can't share the project's environment, fetched the first time they are needed."""

import subprocess
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

from tests.services import require
from tests.services.broker import kafka_jars

APART = {"quix_rates", "quix_users", "vowpal_wabbit"}
"""The scripts that run in the peers' environment. Quix Streams pins an older confluent-kafka."""

_HERE = Path(__file__).parent


@cache
def peers_python():
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [folder / "bin/python", "-m", "pip", "install", "-q", "--disable-pip-version-check"]
        subprocess.run([*pip, "-r", _HERE / "requirements.txt"], check=True)

    return _installed("requirements.txt", install) / "bin/python"


@cache
def gbstats_folder():
    """Without its pins of numpy 1 and pandas 1. Its sequential test is plain arithmetic."""

    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, "-r", _HERE / "gbstats.txt"], check=True)

    return _installed("gbstats.txt", install)


@cache
def streams_command():
    def install(folder):
        maven = [require("mvn"), "-q", "-B", "-f", _HERE / "pom.xml"]
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run([*maven, *goal], check=True)

    jars = _installed("pom.xml", install)
    # The serial collector takes the least CPU, and a large young generation the fewest runs.
    options = ["-XX:+UseSerialGC", "-Xms1g", "-Xmn512m"]
    return [require("java"), *options, "-cp", f"{jars}/*", _HERE / "Streams.java"]


def _installed(pins, install):
    """A folder beside the broker's jars, named after the pins that it was made from."""
    digest = sha256((_HERE / pins).read_bytes()).hexdigest()[:12]
    folder = kafka_jars().with_name(f"stream-bayes-peers-{digest}")
    if not (folder / "complete").exists():
        install(folder)
        (folder / "complete").touch()
    return folder
