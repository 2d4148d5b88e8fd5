"""The splitter, on seeded batches that kafka-python builds, and on damaged ones."""

import random
import struct
from itertools import accumulate
from typing import NamedTuple

import lz4.frame
import pytest
from crc32c import crc32c
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from stream_bayes.events.messages import MessageRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.kafka import record_batches
from stream_bayes.sources.kafka.record_batches import CorruptBatchError, RecordBatches

HEADER_BYTES, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 61, 0x08, 0x10, 0x20
LZ4 = 3
NOW = 1_750_000_000_000


class Record(NamedTuple):
    offset: int
    value: bytes | None = b"{}"
    key: bytes | None = None
    headers: list = []  # noqa: RUF012
    timestamp: int = NOW


def sealed(batch):
    """With the length and the checksum that its bytes call for."""
    batch = bytearray(batch)
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">I", batch, 17, crc32c(batch[21:]))
    return bytes(batch)


def batch_of(records, codec=0, flags=0, producer=-1, base=None, last=None):
    base = records[0].offset if base is None else base
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**30)
    for offset, value, key, headers, timestamp in records:
        builder.append(offset - base, timestamp, key, value, headers)
    batch = builder.build()
    struct.pack_into(">q", batch, 0, base)
    struct.pack_into(">i", batch, 23, (records[-1].offset if last is None else last) - base)
    struct.pack_into(">q", batch, 43, producer)
    batch[22] |= flags
    if batch[22] & 7 == LZ4 and len(batch) % 4:  # Mostly as Java frames it: without its size.
        plain = lz4.frame.decompress(batch[HEADER_BYTES:])
        batch[HEADER_BYTES:] = lz4.frame.compress(plain, store_size=False, block_linked=False)
    return sealed(batch)


def random_batches(choose, count, most_records, codecs=range(5)):
    """Each batch's records and bytes, with the gaps that compaction leaves."""

    def text(*sizes):
        size = choose.choice(sizes)
        return None if size is None else choose.randbytes(min(size, 9)).ljust(size, b"\x80")

    batches, base = [], choose.choice([0, 7, 2**40])
    for _ in range(count):
        gaps = choose.choices([1, 1, 1, 2, 70, 10_000], k=choose.randint(1, most_records))
        records = [
            Record(
                offset=base + delta - 1,
                value=text(*[None, 0, 1, 56, 57, 63, 64, 200] * 20, 8_185, 8_192, 20_000),
                key=text(None, None, 0, 5, 64),
                headers=[("né" * n, text(None, 0, 70)) for n in range(choose.choice([0, 0, 2]))],
                timestamp=choose.choice([NOW, NOW + 64, NOW - 9_000, 1, 2**63 - 1]),
            )
            for delta in accumulate(gaps)
        ]
        last = records[-1].offset + choose.choice([0, 3])
        batches.append((records, batch_of(records, choose.choice(codecs), base=base, last=last)))
        base = last + choose.choice([1, 5])
    return batches


def records_in(result):
    keys, headers, timestamps = (part() for part in result.metadata)
    columns = result.offsets.tolist(), result.values, keys, headers, timestamps
    return [Record(*record) for record in zip(*columns, strict=True)]


def read(data, start=0, aborted=(), most=100_000):
    """The records, the position after them, and the fault that ended reading."""
    batches, records = RecordBatches(data, start, aborted), []
    try:
        while batches:
            run = records_in(batches.take(most))
            assert len(run) <= most
            assert all(record.offset < batches.position for record in run)
            records += run
    except CorruptBatchError as fault:
        return records, batches.position, str(fault)
    return records, batches.position, None


def by_kafka_python(data):
    batches, records = MemoryRecords(data), []
    while batches.has_next():
        batch = batches.next_batch()
        if not getattr(batch, "is_control_batch", False):
            records += [Record(r.offset, r.value, r.key, r.headers, r.timestamp) for r in batch]
    return records


@pytest.mark.parametrize("seed", range(24))
def test_every_record_from_the_start_to_the_last_whole_batch_comes_back(seed, monkeypatch):
    choose = random.Random(seed)
    most = choose.choice([7, 40, 100_000, 100_000])
    monkeypatch.setattr(record_batches, "MOST_BYTES", choose.choice([5_000, 2**22, 2**22]))
    *whole, (_, last) = random_batches(choose, *[(2, 300), (30, 1), (66, 9), (150, 12)][seed % 4])
    records = [record for some, _ in whole for record in some]
    data = b"".join(batch for _, batch in whole) + last[: choose.randrange(len(last))]
    start = choose.choice([0, choose.choice(whole[0][0]).offset, choose.choice(records).offset + 1])

    found, position, fault = read(data, start, most=most)

    assert (found, fault) == ([record for record in records if record.offset >= start], None)
    assert records[-1].offset < position <= struct.unpack_from(">q", last)[0]


def test_a_run_is_bounded_however_well_its_records_compress(monkeypatch):
    monkeypatch.setattr(record_batches, "MOST_BYTES", 2**20)
    data = b"".join(batch_of([Record(n, bytes(300_000))], codec=4) for n in range(7))
    batches = RecordBatches(data, 0)
    assert [len(batches.take(9).offsets) for _ in range(3)] == [3, 3, 1]
    assert not batches


@pytest.mark.parametrize("seed", range(20))
def test_only_the_batches_of_aborted_transactions_are_left_out(seed):
    choose, batches, open_ones, aborted, lost = random.Random(seed), [], {}, [], set()
    for offset in range(120):
        producer = choose.randrange(4)
        if producer == 0:
            batches.append(batch_of([Record(offset)], producer=choose.choice([-1, 0])))
        elif choose.random() < 0.6:
            open_ones.setdefault(producer, []).append(offset)
            batches.append(batch_of([Record(offset)], 0, TRANSACTIONAL, producer))
        else:
            commits, offsets = choose.random() < 0.5, open_ones.pop(producer, [])
            marker = Record(offset, bytes(6), struct.pack(">hh", 0, commits))
            batches.append(batch_of([marker], 0, TRANSACTIONAL | CONTROL, producer))
            lost |= {offset} if commits else {offset, *offsets}
            aborted += [(offsets[0], producer, offset)] if offsets and not commits else []
    start = choose.randrange(60)
    told = [(first, producer) for first, producer, last in aborted if last >= start]

    found, position, _ = read(b"".join(batches[start:]), start, choose.sample(told, len(told)))

    assert [record.offset for record in found] == sorted(set(range(start, 120)) - lost)
    assert position == 120


def test_a_batch_that_compaction_emptied_moves_the_position():
    empty = sealed(batch_of([Record(3)], last=9)[: HEADER_BYTES - 4] + bytes(4))
    assert read(empty) == ([], 10, None)
    assert read(batch_of([Record(0)]) + empty + batch_of([Record(10)]))[0] == [
        Record(0),
        Record(10),
    ]


def test_the_brokers_time_replaces_the_producers():
    batch = batch_of([Record(0, timestamp=5), Record(1, timestamp=9)], flags=LOG_APPEND_TIME)
    assert [record.timestamp for record in read(batch)[0]] == [9, 9]


@pytest.mark.parametrize(("magic", "codec"), [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (1, 3)])
def test_messages_from_before_kafka_0_11_are_read_too(magic, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 2**20)
    stamp = NOW if magic else -1
    old = [Record(n, b"x" * 99 if n != 2 else None, b"k", timestamp=stamp) for n in range(5)]
    for record in old:
        builder.append(record.offset, NOW, record.key, record.value)
    data = builder.build()
    if codec:
        struct.pack_into(">q", data, 0, 4)  # A broker gives a wrapper its last message's offset.
    data, new = bytes(data), batch_of([Record(5)])
    assert read(data + new, 1) == (old[1:], 5, None)
    assert "checksum" in read(data[:-1] + b"!")[2]


def test_values_reach_the_decoder_whatever_surrounds_them():
    values = [b'{"n": 0}', b"", b'{"n":\n2}', b'{"n": 3', b'{"n": 4}{"n": 5}', b' {"n": 6}\n']
    records = [Record(n, value, b'{"n": 9}', [("}", b"\n{")]) for n, value in enumerate(values * 2)]
    _, offsets, lines, metadata = RecordBatches(batch_of(records), 6).take(9)
    decoded = MessageRecords(lines, offsets, ParseOptions(), metadata).decode(["n"])
    assert decoded.columns["n"].to_list() == [0, None, 2, None, None, 6]
    rejected = {reason: mask.nonzero()[0].tolist() for reason, mask in decoded.rejections}
    assert rejected == {"empty record": [1], "not valid JSON": [3, 4]}


def patched(place, new, codec=0):
    batch = bytearray(batch_of([Record(100, b"x" * 99), Record(101, b"y" * 99)], codec))
    batch[place : place + len(new)] = new
    return batch


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (patched(80, b"!"), "checksum"),
        (patched(8, struct.pack(">i", -12)), "header"),
        (patched(8, struct.pack(">i", 20)), "header"),
        (patched(16, b"\x03"), "header"),
        (patched(0, bytes(8)), "order"),
        (sealed(patched(22, b"\x07")), "decompressed"),
        (sealed(patched(HEADER_BYTES, b"junk", codec=3)), "decompressed"),
        (sealed(patched(23, struct.pack(">i", 0))), "order"),
        *((sealed(patched(57, struct.pack(">i", n))), "lengths") for n in (-1, 0, 1, 3, 2**31 - 1)),
        (sealed(patched(HEADER_BYTES, b"\x01")), "lengths"),
        (sealed(patched(HEADER_BYTES, b"\xff" * 12)), "lengths"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corrupt_batch_is_named_after_all_before_it_are_read(bad, fault):
    before = [Record(n) for n in range(100)]
    data = b"".join([*(batch_of([one]) for one in before), bad, batch_of([Record(102)])])
    found, position, message = read(data)
    assert (found, position) == (before, 100)
    assert fault in message


def damaged(choose, batch, first):
    batch, place = bytearray(batch), choose.randrange(first, len(batch))
    new = choose.choice([b"", b"\0", b"\x01", b"\x80", b"\xff" * 11, choose.randbytes(1)])
    batch[place : place + choose.choice([0, 1, 1, len(new)])] = new
    return bytes(batch)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("few_batches", [0, 64])
def test_fuzzed_batches_give_an_error_or_what_kafka_python_reads(seed, few_batches, monkeypatch):
    monkeypatch.setattr(record_batches, "_FEW_BATCHES", few_batches)
    choose, faults = random.Random(seed), 0
    for _ in range(150):
        (before, first), (middle, second), (after, third) = random_batches(
            choose, 3, 3, [0] * 8 + [1, 2, 3, 4]
        )
        # Damage on the way: nothing of that batch may count.
        if (broken := damaged(choose, second, 17)) != second:
            found, _, _ = read(first + broken + third)
            assert found == before or broken.startswith(second)

        # Damage under a right checksum.
        data = first + sealed(damaged(choose, second, HEADER_BYTES - 4)) + third
        found, _, fault = read(data)
        if fault:
            faults += 1
            assert found in (before, []) if "headers" in fault else found == before
            continue
        try:
            assert found == by_kafka_python(data)
        except CorruptRecordError:
            # It also refuses a header's name that isn't UTF-8, and a record's unused top bit.
            assert [one[:3] for one in found] == [one[:3] for one in before + middle + after]
    assert 20 < faults < 140


def test_a_damaged_lz4_block_gives_an_error_or_what_the_frames_own_decoder_reads():
    choose, faults = random.Random(0), 0
    plain = batch_of([Record(n, b"%d" % n * 40) for n in range(9)])
    frame = lz4.frame.compress(plain[HEADER_BYTES:], store_size=False, block_linked=False)
    header = plain[:22] + bytes([LZ4]) + plain[23:HEADER_BYTES]
    assert read(sealed(header + frame)) == read(plain)
    for _ in range(1_000):
        broken = damaged(choose, frame, 0)
        found, _, fault = read(sealed(header + broken))
        faults += bool(fault)
        if not fault:
            assert found == read(sealed(plain[:HEADER_BYTES] + lz4.frame.decompress(broken)))[0]
    assert 500 < faults < 1_000
