"""A Kubernetes API server with its etcd, on loopback. It has no node, so it starts no pod."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import httpx

from tests.services.ports import free_port, is_listening
from tests.services.programs import require, running
from tests.services.waiting import eventually


class Cluster:
    def __init__(self, http, kubeconfig):
        self.http, self._kubeconfig = http, kubeconfig

    def get(self, path):
        return _checked(self.http.get(path))

    def create(self, path, body, **parameters):
        return _checked(self.http.post(path, json=body, params=parameters))

    def helm(self, *arguments):
        """With a home of its own, so that it knows of no other cluster."""
        command = [require("helm"), "--kubeconfig", self._kubeconfig, *arguments]
        home = {"HOME": str(self._kubeconfig.parent)}
        return subprocess.run(command, env=home, capture_output=True, text=True, timeout=180)


def _checked(answer):
    assert answer.is_success, answer.text
    return answer.json()


@contextmanager
def started_cluster(folder):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    url, certificate = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
    etcd = [
        require("etcd"),
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    server = [
        require("kube-apiserver"),
        f"--etcd-servers={client}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # The others refuse a loopback address.
        f"--secure-port={port}",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={url}",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    (folder / "tokens.csv").write_text(f"{token},tests,tests,system:masters\n")
    subprocess.run([require("openssl"), "genrsa", "-out", folder / "accounts.key"], check=True)
    place = {"server": url, "certificate-authority": str(certificate)}
    kubeconfig = {
        "clusters": [{"name": "tests", "cluster": place}],
        "users": [{"name": "tests", "user": {"token": token}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        "current-context": "tests",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    with ExitStack() as stack:
        stack.enter_context(running(etcd, folder))
        stack.enter_context(running(server, folder))
        eventually(lambda: is_listening(port))
        http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
            timeout=60,
        )
        stack.enter_context(http)
        eventually(lambda: http.get("/readyz").is_success, every=0.5)
        yield Cluster(http, folder / "kubeconfig")
