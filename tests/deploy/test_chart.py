"""The Helm chart on a real API server. No pod starts there, so the tests run what a pod would."""

import base64
import json
import subprocess
import tomllib
import uuid
from pathlib import Path

import pytest
import yaml

from tests.deploy.stack import DASHBOARDS, ROOT, RULES
from tests.services import eventually, require
from tests.services.kubernetes import started_cluster

pytestmark = pytest.mark.slow

CHART, NAME, TOKEN = ROOT / "deploy", "stream-bayes-shop", "a-t0ken"
APIS = {
    "deployments": "/apis/apps/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "servicemonitors": "/apis/monitoring.coreos.com/v1",
    "prometheusrules": "/apis/monitoring.coreos.com/v1",
}
CONFIG = """\
  # What YAML, a template or a shell would change: {{ .Values }}, $(HOME), é, and a first indent.
store = "${STORE}"
sources.orders.url = "http"

[rates.payments]
success = "status=ok"
"""
REQUIRED = {"image": {"repository": "shop/stream-bayes"}, "token": {"secret": "callers"}}
BEARER = {"headers": {"Authorization": f"Bearer {TOKEN}"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


class Release:
    """In a namespace of its own, which admits only pods of the `restricted` standard."""

    def __init__(self, cluster, folder, product):
        self.cluster, self.namespace = cluster, f"n{uuid.uuid4().hex[:8]}"
        self._folder, self._product = folder, product
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.namespace, "labels": labels}
        cluster.create("/api/v1/namespaces", {"metadata": metadata})
        cluster.create(self.path("serviceaccounts"), {"metadata": {"name": "default"}})
        self.add_secret("callers", token=TOKEN)

    def path(self, kind):
        return f"{APIS.get(kind, '/api/v1')}/namespaces/{self.namespace}/{kind}"

    def get(self, kind, name=NAME):
        return self.cluster.get(f"{self.path(kind)}/{name}")

    def has(self, kind):
        return bool(self.cluster.get(self.path(kind))["items"])

    def add_secret(self, name, **data):
        self.cluster.create(self.path("secrets"), {"metadata": {"name": name}, "stringData": data})

    def secret(self, name):
        data = self.get("secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def helm(self, *arguments):
        return self.cluster.helm("--namespace", self.namespace, *arguments)

    def attempt(self, config=CONFIG, **values):
        config_file, values_file = self._folder / "live.toml", self._folder / "values.json"
        config_file.write_text(config)
        values_file.write_text(json.dumps(REQUIRED | values))
        files = ("--values", values_file, "--set-file", f"config={config_file}")
        return self.helm("upgrade", "--install", "shop", CHART, *files)

    def install(self, config=CONFIG, **values):
        """Or upgrade. The Deployment's spec."""
        done = self.attempt(config, **values)
        assert (done.returncode, done.stderr) == (0, "")
        return self.get("deployments")["spec"]

    def start_pod(self):
        """Run the admitted pod's command, with a folder for each of its volumes."""
        template = self.get("deployments")["spec"]["template"]
        template["metadata"]["name"] = "worker"
        pod = self.cluster.create(self.path("pods"), template, dryRun="All")["spec"]
        (container,) = pod["containers"]
        volumes = {volume["name"]: self._mount(volume) for volume in pod["volumes"]}
        mounts = {one["mountPath"]: volumes[one["name"]] for one in container["volumeMounts"]}

        def here(word):
            if word.startswith("/"):
                return str(mounts[str(Path(word).parent)] / Path(word).name)
            return word.replace(f"0.0.0.0:{container['ports'][0]['containerPort']}", "{listen}")

        environment = {}
        for source in container.get("envFrom", []):
            environment |= self.secret(source["secretRef"]["name"])
        for variable in container["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                environment[variable["name"]] = self.secret(reference["name"])[reference["key"]]
            else:
                environment[variable["name"]] = here(variable["value"])
        worker = self._product(*map(here, container["args"]), env=environment, cwd=mounts["/data"])
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = container[probe]["httpGet"]["path"]
            eventually(lambda path=path: worker.get(path).status_code == 200)
        return worker

    def _mount(self, volume):
        """Only a claim's folder is the same for the next pod."""
        folder = self._folder / uuid.uuid4().hex
        if claim := volume.get("persistentVolumeClaim"):
            stored = self.get("persistentvolumeclaims", claim["claimName"])["metadata"]
            assert "deletionTimestamp" not in stored
            folder = self._folder / stored["uid"]
        folder.mkdir(exist_ok=True)
        if "configMap" in volume:
            for name, text in self.get("configmaps", volume["configMap"]["name"])["data"].items():
                (folder / name).write_text(text)
        return folder


@pytest.fixture
def release(cluster, tmp_path, product):
    return Release(cluster, tmp_path, product)


def post(worker, *statuses):
    events = [{"status": status} for status in statuses]
    assert worker.post("/v1/sources/orders/events", json=events, **BEARER).is_success


def payments(worker):
    rows = worker.get("/v1/report", **BEARER).json()["models"]["payments"]["rows"]
    return [(row["successes"], row["trials"], round(row["map"], 3)) for row in rows]


def test_sqlite_keeps_its_counts_through_an_upgrade_and_a_new_install(release):
    first = release.install()
    assert (first["replicas"], first["strategy"]) == (1, {"type": "Recreate"})
    assert release.get("configmaps")["data"] == {"stream-bayes.toml": CONFIG}
    service, (container,) = release.get("services")["spec"], first["template"]["spec"]["containers"]
    assert service["selector"] == first["template"]["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    worker = release.start_pod()
    assert worker.get("/v1/report").status_code == 401
    post(worker, "ok", "ok", "failed")
    eventually(lambda: payments(worker) == [(2, 3, 0.6)])
    assert worker.stop() == 0

    # Kubernetes replaces the pods exactly when their template changes.
    assert release.install()["template"] == first["template"]
    with_prior = CONFIG + 'prior = "50%:10"\n'
    assert release.install(with_prior)["template"] != first["template"]

    assert release.helm("uninstall", "shop").returncode == 0
    assert not release.has("deployments")
    release.install(with_prior)
    assert payments(release.start_pod()) == [(2, 3, 0.538)]


def test_several_workers_share_postgresql_and_helm_never_sees_a_secret(release, postgres_url):
    release.add_secret("database", uri=postgres_url)
    release.add_secret("words", GOOD="settled")
    config = CONFIG.replace("status=ok", "status=${GOOD}")
    release.install()
    values = {"postgres": {"secret": "database"}, "envFrom": [{"secretRef": {"name": "words"}}]}
    spec = release.install(config, replicas=2, **values)
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)
    assert not any("persistentVolumeClaim" in one for one in spec["template"]["spec"]["volumes"])
    assert release.get("poddisruptionbudgets")["spec"]["selector"] == spec["selector"]
    kept = release.helm("get", "all", "shop").stdout
    assert "secretKeyRef" in kept
    assert not any(secret in kept for secret in (TOKEN, postgres_url, "settled"))

    workers = [release.start_pod(), release.start_pod()]
    for worker in workers:
        post(worker, "settled", "failed")
    eventually(lambda: all(payments(worker) == [(2, 4, 0.5)] for worker in workers))

    assert release.helm("rollback", "shop").returncode == 0
    assert release.get("deployments")["spec"]["strategy"] == {"type": "Recreate"}
    assert "deletionTimestamp" not in release.get("persistentvolumeclaims")["metadata"]


def test_the_pod_takes_the_users_own_settings(release):
    values = {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
    }
    pod = release.install(
        image={"repository": "shop/counter", "tag": "7", "pullSecrets": [{"name": "pull"}]},
        sqlite={"existingClaim": "mine"},
        podAnnotations={"team": "shop"},
        env=[{"name": "STREAM_BAYES_LOG_FORMAT", "value": "json"}],
        volumes=[{"name": "ca", "secret": {"secretName": "ca"}}],
        volumeMounts=[{"name": "ca", "mountPath": "/etc/ca"}],
        **values,
    )["template"]
    (container,) = pod["spec"]["containers"]
    assert (values | {"imagePullSecrets": [{"name": "pull"}]}).items() <= pod["spec"].items()
    assert pod["metadata"]["annotations"]["team"] == "shop"
    assert container["image"] == "shop/counter:7"
    assert container["env"][-1]["value"] == "json"
    assert container["volumeMounts"][-1]["name"] == pod["spec"]["volumes"][-1]["name"] == "ca"
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "mine"}} in pod["spec"][
        "volumes"
    ]
    assert not release.has("persistentvolumeclaims")


def define(cluster, kind):
    """The Prometheus Operator's kind, without its schema."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    eventually(lambda: cluster.get(f"{APIS[plural]}/{plural}"))


def test_monitoring_is_of_this_release_alone(release, cluster, tmp_path):
    define(cluster, "ServiceMonitor")
    define(cluster, "PrometheusRule")
    wanted = dict.fromkeys(("serviceMonitor", "rules", "dashboards"), True)
    release.install(monitoring=wanted | {"labels": {"release": "prometheus"}})
    monitor, rules, service = map(release.get, ("servicemonitors", "prometheusrules", "services"))
    assert {one["metadata"]["labels"]["release"] for one in (monitor, rules)} == {"prometheus"}
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    (endpoint,) = monitor["spec"]["endpoints"]
    assert (endpoint["port"], endpoint["honorLabels"]) == (
        service["spec"]["ports"][0]["name"],
        True,
    )
    credentials = endpoint["authorization"]["credentials"]
    assert release.secret(credentials["name"])[credentials["key"]] == TOKEN

    job = endpoint["relabelings"][0]["replacement"]
    assert job == f"{release.namespace}/{NAME}"
    assert [rule for group in rules["spec"]["groups"] for rule in group["rules"]] == [
        rule | {"expr": rule["expr"].replace('job=~".*"', f'job="{job}"')}
        for rule in RULES.values()
    ]
    (tmp_path / "rules.yml").write_text(json.dumps(rules["spec"]))
    subprocess.run([require("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)
    boards = release.get("configmaps", f"{NAME}-dashboards")["data"]
    assert {name: json.loads(text) for name, text in boards.items()} == {
        f"stream-bayes-{name}.json": board for name, board in DASHBOARDS.items()
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "several workers need PostgreSQL"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"postgres": {"url": "postgresql://db/counts"}}, "url"),
        ({"token": {}}, "token.secret: name the Secret"),
        ({"image": {}}, "image.repository: build"),
        ({"config": ""}, "--set-file config="),
        ({"config": "live.toml"}, "not TOML"),
        ({"config": CONFIG.replace("${STORE}", "/tmp/lost.db")}, 'write store = "${STORE}"'),
        ({"config": CONFIG.replace('store = "${STORE}"', "")}, 'write store = "${STORE}"'),
    ],
)
def test_a_mistake_is_named_and_installs_nothing(release, values, cause):
    done = release.attempt(**values)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not release.has("deployments")


def test_it_takes_the_demos_config_and_matches_the_package_and_the_image(release):
    pod = release.install((CHART / "stream-bayes.toml").read_text())["template"]["spec"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert pod["containers"][0]["image"].endswith(f":{version}")
    user = "USER {runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    assert user in (ROOT / "Dockerfile").read_text().splitlines()
