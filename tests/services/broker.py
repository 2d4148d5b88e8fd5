"""Real Apache Kafka brokers on loopback."""

import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from kafka import KafkaAdminClient
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    NotCoordinatorError,
)

from tests.services.ports import free_port, is_listening
from tests.services.programs import require
from tests.services.topic import Topic
from tests.services.waiting import eventually

_VERSION = "4.3.1"  # As in pom.xml.
_CLUSTER_ID = "c3RyZWFtLWJheWVzLWRldg"
# The quick compiler alone halves the CPU that a short-lived broker takes.
_JAVA_OPTIONS = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_NO_COORDINATOR_YET = (
    CoordinatorNotAvailableError,
    NotCoordinatorError,
    CoordinatorLoadInProgressError,
)


def kafka_jars() -> Path:
    """The folder of Kafka's jars, which Maven fetches the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache.mkdir(parents=True, exist_ok=True)
    jars, partial = cache / f"kafka-{_VERSION}", cache / f"kafka-{_VERSION}.part"
    with (cache / f"kafka-{_VERSION}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            maven = [require("mvn"), "-q", "-B", "-f", Path(__file__).with_name("pom.xml")]
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            subprocess.run([*maven, *goal], check=True)
            partial.rename(jars)
    return jars


def _addresses(ports):
    return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())


class Broker:
    """Runs inside `with`. Its topics outlive `stop` and `start`.

    `listeners` maps further names to ports, and one with SSL or SASL in it is that protocol.
    `advertised` gives some of them another port to tell clients of. `properties` go in its config.
    A broker with a `node` above 1 joins the cluster of `first`, which is its only controller.
    """

    def __init__(
        self, listeners=None, properties=None, advertised=None, *, node=1, first=None, heap="1g"
    ):
        self._java = [require("java"), f"-Xmx{heap}", *_JAVA_OPTIONS, "-cp", f"{kafka_jars()}/*"]
        self.node, self.port = node, free_port()
        self.controller = controller = first.controller if first else free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._folder = Path(tempfile.mkdtemp(prefix="stream-bayes-kafka-"))
        self._config = self._folder / "server.properties"
        self._process = None
        ports = {"PLAINTEXT": self.port, "CONTROLLER": controller, **(listeners or {})}
        protocols = {
            name: name if "SSL" in name or "SASL" in name else "PLAINTEXT" for name in ports
        }
        if first:
            del ports["CONTROLLER"]
        settings = {
            "process.roles": "broker" if first else "broker,controller",
            "node.id": node,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": _addresses(ports),
            "advertised.listeners": _addresses(ports | (advertised or {})),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "log.dirs": self._folder / "data",
            "log.index.size.max.bytes": 2**20,
            "log.retention.hours": -1,
            "log.cleaner.dedupe.buffer.size": 2**22,
            "message.max.bytes": 2**24,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            **(properties or {}),
        }
        self._config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def __enter__(self):
        format_storage = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c"]
        try:
            subprocess.run(
                [*self._java, *format_storage, self._config], check=True, capture_output=True
            )
            self.start()
            eventually(self._coordinates_groups)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder)

    def start(self):
        log = self._folder / "broker.log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._config], stdout=output, stderr=output
            )
        eventually(lambda: is_listening(self.port) or self._process.poll() is not None, 180)
        if self._process.poll() is not None:
            raise RuntimeError(f"The broker did not start:\n{log.read_text()}")
        with self.admin() as admin:
            eventually(
                lambda: (
                    self.node in [one["broker_id"] for one in admin.describe_cluster()["brokers"]]
                )
            )

    def _coordinates_groups(self):
        """A new broker makes its topic of offsets when first asked, and refuses until it has."""
        with self.admin() as admin, suppress(*_NO_COORDINATOR_YET):
            return admin.list_group_offsets("anyone")

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGKILL if crash else signal.SIGTERM)
        self._process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def segment_of(self, topic):
        """The first file of a topic's first partition."""
        return min((self._folder / "data" / f"{topic.name}-0").glob("*.log"))

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address, bootstrap_timeout_ms=120_000)

    def topic(self, partitions=1, name=None, configs=None):
        """A new topic, under a name of its own unless one is given."""
        topic = Topic(self, name or f"events-{uuid4().hex[:8]}")
        topic.create(partitions, configs)
        return topic
