"""stream-bayes as a real process."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.services.ports import free_port
from tests.services.waiting import eventually

_ROOT = Path(__file__).parents[2]
_MAIN = "import sys; from stream_bayes.cli import main; sys.exit(main())"


class Product:
    """`stream-bayes ARGUMENTS`, started at once, and killed at the end of `with`.

    `{listen}` in an argument, and `${LISTEN}` in a config, stand for a free address of its own.
    `prelude` is Python that runs first in the process; it can import from `tests`.
    """

    def __init__(self, *arguments, cwd=None, env=None, prelude="", stdin=subprocess.DEVNULL):
        self.listen = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.listen}"
        self._folder = tempfile.TemporaryDirectory(prefix="stream-bayes-process-")
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        self._http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        words = [str(argument).replace("{listen}", self.listen) for argument in arguments]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"{prelude}\n{_MAIN}", *words],
                cwd=cwd,
                env={**os.environ, "PYTHONPATH": str(_ROOT), "LISTEN": self.listen, **(env or {})},
                stdin=stdin,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._http.close()
        self._folder.cleanup()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def running(self):
        return self.process.poll() is None

    def wait(self, timeout=180):
        """The exit code."""
        return self.process.wait(timeout)

    def stop(self):
        """SIGTERM, and then the exit code."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def get(self, path, **options):
        return self._request("GET", path, **options)

    def post(self, path, **options):
        return self._request("POST", path, **options)

    def ready(self):
        """Wait until /readyz says yes."""
        eventually(lambda: self.get("/readyz").status_code == 200)
        return self

    def _request(self, method, path, **options):
        if not self.running:
            raise RuntimeError(f"stream-bayes exited with {self.process.returncode}:\n{self.err}")
        try:
            return self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise ConnectionError(f"{self.url}{path}: {error}") from error
