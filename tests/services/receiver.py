"""A webhook's receiver on a port of its own."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

PATH = "/hooks/T0PSECRET"


class Attempt(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def message(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        receiver, length = self.server, int(self.headers["content-length"])
        if len(body := self.rfile.read(length)) == length:  # Or its sender was killed.
            attempt = Attempt(receiver.status_of(body), dict(self.headers), body)
            receiver.attempts.append(attempt)
            receiver.times.append(time.monotonic())
            receiver.answering.wait()
            self._answer(attempt.status)

    def do_HEAD(self):
        self._answer(self.server.head_status)

    def _answer(self, status):
        self.send_response_only(status)
        for name, value in {"content-length": "0", **self.server.answer_headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Set `status` to make it fail, and clear `answering` to make it hang."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.attempts, self.times, self.status, self.answer_headers = [], [], 200, {}
        self.head_status, self.status_of = 405, lambda body: self.status
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender that is killed cuts its connection."""

    @property
    def messages(self):
        """Those that it accepted, each id once, in the order that they first came."""
        taken = (one.message for one in list(self.attempts) if one.status == 200)
        return list({message["id"]: message for message in taken}.values())
