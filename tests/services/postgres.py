"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from uuid import uuid4

import psycopg

from tests.services.ports import free_port
from tests.services.programs import require
from tests.services.waiting import eventually


class Postgres:
    """Runs inside `with`. Its databases outlive `stop` and `start`.

    Only with `fsync` does a commit cost what it does in production. With `standby_of`, it copies
    that server, and streams its log until `promote`.
    """

    password = "s3cret-of-the-store"

    def __init__(self, *, fsync=False, standby_of=None):
        self._primary = standby_of
        self._programs = require("postgres").resolve().parent
        self.port, self._fsync = free_port(), fsync
        self._folder = Path(tempfile.mkdtemp(prefix="stream-bayes-postgres-"))
        self.log = self._folder / "server.log"
        self.process = None
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        (self._folder / "password").write_text(self.password)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        options = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        try:
            if self._primary:
                copy = ["-D", "data", "-R", "-N", "-c", "fast", "-d", self._primary.url("postgres")]
                self._launch("pg_basebackup", *copy).wait()
            else:
                self._launch("initdb", *options.split()).wait()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop(crash=True)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c fsync={self._fsync}"
        self.process = self._launch("postgres", *options.split(), "-k", "")
        eventually(self._answers)

    def stop(self, *, crash=False):
        """Cut every connection. After a crash, the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def promote(self):
        self._run("SELECT pg_promote()")

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid4().hex[:12]}"
        self._run(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop(self, url):
        self._run(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def url(self, database):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def _run(self, sql):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(sql)

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text()}")
        try:
            self._run("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def _launch(self, program, *arguments):
        with self.log.open("a") as output:
            return subprocess.Popen(
                [self._programs / program, *arguments],
                cwd=self._folder,
                user=self._user,
                stdout=output,
                stderr=output,
            )
