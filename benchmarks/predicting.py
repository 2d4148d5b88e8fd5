"""The server's CPU time for a prediction over HTTP, with and without `weighted`."""

import http.client
import json
import os
import tempfile
from pathlib import Path

from benchmarks.figures import figure, heading
from benchmarks.messages import CLASSES, messages
from tests.services import Product

_LISTEN = 'listen = "${LISTEN}"'
_CONFIG = """
sources.texts.url = "{path}"
classifiers.plain = {{ label = "label", text = "text", weighted = false }}
classifiers.weighted = {{ label = "label", text = "text" }}
"""


def run(bench):
    for classes in CLASSES:
        events = messages(bench.size(10_000), classes)
        texts = events["text"].head(bench.size(2_000))
        questions = [json.dumps({"features": {"text": text}}).encode() for text in texts]
        with bench.file(events) as path, tempfile.TemporaryDirectory() as folder:
            Path(folder, "app.toml").write_text(_CONFIG.format(path=path))
            with Product("run", "app.toml", "--until-end", cwd=folder) as learner:
                assert learner.wait() == 0
            Path(folder, "app.toml").write_text(_LISTEN + _CONFIG.format(path=path))
            with Product("run", "app.toml", cwd=folder) as server:
                server.ready()
                rounds = [
                    [_microseconds(server, model, questions) for model in ("plain", "weighted")]
                    for _ in range(bench.rounds)
                ]
        heading(f"An HTTP prediction, {classes} classes")
        figure("Unweighted, µs of CPU", [plain for plain, _ in rounds])
        figure("`weighted`, µs of CPU", [weighted for _, weighted in rounds])
        figure(
            "`weighted` ÷ unweighted",
            [own / max(plain, 1) for plain, own in rounds],
            "at most",
            1.5,
        )


def _microseconds(server, model, questions):
    connection, began = http.client.HTTPConnection(server.listen), _cpu_seconds(server)
    for question in questions:
        connection.request("POST", f"/v1/models/{model}/predict", question)
        response = connection.getresponse()
        assert response.read() and response.status == 200
    return 1e6 * (_cpu_seconds(server) - began) / len(questions)


def _cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
