"""Avro, against a small server that follows the Schema Registry's documented API."""

import io
import json
import threading
import time
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote

import fastavro
import pytest

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.events.events import read_events
from stream_bayes.events.messages import AvroValues, MessageRecords, RecordMetadata
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.registry import Registry
from tests.services import eventually
from tests.sources.kafka.reader import Reader


def record(name, /, **fields):
    members = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
PLAN = record("shop.Plan", name="string")
SCHEMAS = {
    1: record("Visit", user="int", ok="boolean", at=MILLIS),
    2: record("Visit", plan=["null", PLAN], user="string", ok="boolean", at=MILLIS),
    3: "string",
}
ENTRIES = {
    **{f"/schemas/ids/{n}": {"schema": json.dumps(schema)} for n, schema in SCHEMAS.items()},
    "/schemas/ids/4": {
        "schema": json.dumps(record("Visit", plan="shop.Plan")),
        "references": [{"name": "shop.Plan", "subject": "shop/plan", "version": 1}],
    },
    "/subjects/shop%2Fplan/versions/1": {"schema": json.dumps(PLAN), "version": 1, "id": 9},
    "/schemas/ids/5": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
    "/schemas/ids/6": {"schema": '"no.such.Type"'},
    "/schemas/ids/7": {
        "schema": '["null", "shop.Plan"]',
        "references": [{"name": "shop.Plan", "subject": "shop/plan", "version": 1}],
    },
    "/schemas/ids/8": {
        "schema": json.dumps(
            record("Visit") | {"fields": [{"name": "user", "type": "string", "default": None}]}
        )
    },
    "/schemas/ids/9": {
        "schema": json.dumps(
            record(
                "Sale",
                at=MILLIS,
                until=["null", MILLIS],
                id={"type": "string", "logicalType": "uuid"},
                price={"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
                share="float",
                shares={"type": "map", "values": ["null", {"type": "float"}]},
            )
        )
    },
}
# Each context numbers its own schemas, so 1 is another schema here than in the default one.
ORDER, EU_PLAN = (
    record("Order", user="int", ok="boolean", sent=MILLIS),
    record("shop.Plan", tier="string"),
)
IN_CONTEXT = {
    ("orders-value", "/schemas/ids/1"): {"schema": json.dumps(ORDER)},
    ("orders-value", "/schemas/ids/50"): {
        **ENTRIES["/schemas/ids/4"],
        "subject": ":.eu:orders-value",
    },
    ("orders-key", "/schemas/ids/2"): {"schema": '"string"'},
    ("", "/subjects/:.eu:shop/plan/versions/1"): {"schema": json.dumps(EU_PLAN)},
}
NOON = datetime(2025, 1, 31, 12, tzinfo=UTC)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        path, _, query = self.path.partition("?")
        [subject] = parse_qs(query).get("subject", [""])
        if self.server.failure:
            status, body = self.server.failure, {"error_code": self.server.failure}
        elif self.headers["Authorization"] != self.server.login:
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        elif not path.startswith("/subjects/") and not 0 <= int(path.rpartition("/")[2]) < 2**31:
            status, body = 404, {"error_code": 404}
        elif self.server.misses:
            self.server.misses -= 1
            status, body = 404, {"error_code": 40403}
        elif (subject, unquote(path)) in IN_CONTEXT:
            status, body = 200, IN_CONTEXT[subject, unquote(path)]
        elif path in ENTRIES:
            status, body = 200, ENTRIES[path]
        else:
            status, body = 404, {"error_code": 40403 if path.startswith("/schemas/") else 404}
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.failure, server.login, server.misses = [], None, None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def framed(schema_id, datum, schema=None):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema or SCHEMAS[schema_id], datum)
    return b"\0" + schema_id.to_bytes(4) + out.getvalue()


OLD = framed(1, {"user": 7, "ok": True, "at": NOON})
NEW = framed(2, {"user": "7", "ok": False, "at": NOON, "plan": {"name": "pro"}})


def decoded(registry, values, *fields, keys=None):
    metadata, reading = RecordMetadata(lambda: keys, list, list), ParseOptions(time="at")
    avro = AvroValues(registry.schema)
    records = MessageRecords(values, range(len(values)), reading, metadata, avro)
    return read_events(records, fields, reading)


def test_each_record_is_read_by_its_own_schema_which_is_fetched_once(server):
    events = decoded(
        Registry(server.url, "visits"), [OLD, NEW, OLD, b'{"user": 7}'], "user", "plan.name"
    )
    assert events.text("user").to_list() == ["7"] * 4
    assert events.text("plan.name").to_list() == [None, "pro", None, None]
    assert events.times.to_list() == [NOON.timestamp() * 1e6] * 3 + [None]
    assert server.asked == [f"/schemas/ids/{n}?subject=visits-value" for n in (1, 2)]


def test_a_schema_may_use_the_types_of_another(server):
    value = framed(4, {"plan": {"name": "team"}}, record("Visit", plan=PLAN))
    assert (
        decoded(Registry(server.url, "visits"), [value], "plan.name").text("plan.name")[0] == "team"
    )


def test_a_schema_may_be_a_union_of_references(server):
    value = framed(7, {"name": "team"}, ["null", PLAN])
    assert decoded(Registry(server.url, "visits"), [value], "name").text("name")[0] == "team"


def test_a_default_that_does_not_fit_its_field_is_passed_over(server):
    value = framed(8, {"user": "ann"}, record("Visit", user="string"))
    assert decoded(Registry(server.url, "visits"), [value], "user").text("user")[0] == "ann"


def test_a_bad_logical_value_fails_only_its_field_and_floats_keep_their_digits(server):
    plain = record(
        "Sale",
        at=MILLIS,
        until=["null", "long"],
        id="string",
        price="bytes",
        share="float",
        shares={"type": "map", "values": ["null", "float"]},
    )
    sale = {"at": NOON, "until": 2**63 - 1, "id": "", "price": (1250).to_bytes(2)}
    value = framed(9, sale | {"share": 0.1, "shares": {"a": 0.3}}, plain)
    events = decoded(Registry(server.url, "visits"), [value], "until", "price", "share", "shares.a")
    assert (events.rejections, events.times[0]) == ([], NOON.timestamp() * 1e6)
    assert [events.number(name)[0] for name in ("price", "share", "shares.a")] == [12.5, 0.1, 0.3]
    assert [one.reason for one in events.time_rejections("until")] == ["until is not a time"]


def test_a_key_may_be_avro_too(server):
    keys = [framed(3, "u1"), b"u2"]
    events = decoded(Registry(server.url, "visits"), [OLD, OLD], "$key", keys=keys)
    assert events.text("$key").to_list() == ["u1", "u2"]


def test_a_bad_record_fails_alone(server):
    no_schema = (b"\0" + n.to_bytes(4) + b"x" for n in (99, 5, 6, 2**31))
    events = decoded(
        Registry(server.url, "visits"), [OLD[:-2], OLD + b"x", *no_schema, NEW], "user"
    )
    assert {reason: mask.nonzero()[0].tolist() for reason, mask in events.rejections} == {
        "not valid Avro": [0, 1],
        "the registry has no Avro schema with this record's id": [2, 3, 4, 5],
    }
    assert events.text("user")[6] == "7"


@pytest.mark.parametrize("misses", [1, 3])
def test_a_schema_that_a_replica_has_yet_to_hear_of_is_waited_for(server, misses):
    server.misses = misses
    assert decoded(Registry(server.url, "visits"), [OLD, OLD], "user").rejections == []


def test_an_unknown_id_is_asked_for_again_once_with_each_fetch(server):
    registry, server.misses = Registry(server.url, "visits"), 1_000
    assert decoded(registry, [OLD] * 50).rejections[0].mask.all()
    assert 2 <= len(server.asked) <= 8
    server.asked.clear()
    registry.note_fetch()
    assert decoded(registry, [OLD] * 50).rejections[0].mask.all()
    assert len(server.asked) == 1
    server.misses = 0
    registry.note_fetch()
    assert decoded(registry, [OLD]).rejections == []


def test_many_unknown_ids_share_one_wait(server, monkeypatch):
    pauses, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: pauses.append(seconds) or sleep(seconds))
    values = [b"\0" + n.to_bytes(4) + b"x" for n in range(100, 120)]
    assert decoded(Registry(server.url, "visits"), values).rejections[0].mask.all()
    assert 0 < sum(pauses) <= 3


def test_a_schema_in_another_context_is_found_by_its_subject(server):
    avro = AvroValues(Registry(server.url, "orders").schema)
    values = [OLD, framed(50, {"plan": {"tier": "gold"}}, record("Visit", plan=EU_PLAN)), NEW]
    lines, unread = avro.as_json(values)
    same_id, with_reference, in_default = map(json.loads, lines)
    assert (list(same_id), with_reference) == (["user", "ok", "sent"], {"plan": {"tier": "gold"}})
    assert (in_default["plan"], unread) == ({"name": "pro"}, {})
    assert avro.as_json([framed(2, "u1", "string")], "key") == ([b'"u1"'], {})


def test_a_source_reads_an_id_that_was_unknown_once_it_is_known(server, broker):
    topic, server.misses = broker.topic(), 1_000
    reader = Reader(topic.url, registry=server.url)

    def rejections():
        topic.send([OLD])
        batches = eventually(lambda: reader.source.poll(dict, 0.1))
        return read_events(batches[0].records, ["user"], ParseOptions()).rejections

    with closing(reader.source):
        assert len(rejections()) == 1
        server.misses = 0
        assert rejections() == []
    assert set(server.asked) == {f"/schemas/ids/1?subject={topic.name}-value"}


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_rejects_nothing_and_passes(server, status):
    registry, server.failure = Registry(server.url, "visits"), status
    with pytest.raises(UnavailableError, match=str(status)):
        decoded(registry, [OLD])
    server.failure = None
    assert decoded(registry, [OLD]).rejections == []


def test_a_registry_that_is_down_is_an_outage(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UnavailableError, match="doesn't answer"):
        decoded(Registry(server.url, "visits"), [OLD])


def test_a_wrong_url_stops_rather_than_rejects(server):
    with pytest.raises(SourceError, match="Check the registry's URL"):
        Registry(f"{server.url}/elsewhere", "visits").schema(1)


def test_the_login_is_sent_and_never_shown(server):
    server.login = f"Basic {b64encode(b'key:s3cr/t').decode()}"
    assert Registry(server.url.replace("//", "//key:s3cr%2Ft@"), "visits").schema(3) is not None
    with pytest.raises(SourceError, match="refuses the login") as refusal:
        Registry(server.url.replace("//", "//key:hunter2@"), "visits").schema(3)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["registry:8081", "ftp://host", "http://", "http://k:hunter2/x@h"])
def test_a_malformed_url_says_how_to_write_one(url):
    with pytest.raises(ConfigError, match="write it as http://") as refusal:
        Registry(url, "visits")
    assert "hunter2" not in str(refusal.value)


def test_a_topic_is_counted_exactly_across_an_outage(server, broker, product, tmp_path):
    topic, server.failure = broker.topic(), 503
    topic.send([OLD, NEW, OLD] * 10)
    (tmp_path / "avro.toml").write_text(
        f'[sources.visits]\nurl = "{topic.url}"\nregistry = "{server.url}"\ntime = "$timestamp"\n'
        '[rates.ok]\nsuccess = "ok"\n'
    )
    worker = product("run", "avro.toml", "--until-end", "--json")
    eventually(lambda: len(server.asked) >= 2)
    server.failure = None
    assert worker.wait() == 0
    model = worker.json["models"]["ok"]
    assert (model["rejected"], model["rows"][0]["successes"], model["rows"][0]["trials"]) == (
        0,
        20,
        30,
    )
