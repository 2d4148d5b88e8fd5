import gzip
import io
import os
import sys

import polars as pl
import pytest

from stream_bayes.errors import InputError


@pytest.fixture
def pipe(monkeypatch):
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "wb", buffering=0) as file:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", stdin)
        yield file


def parquet():
    file = io.BytesIO()
    pl.DataFrame({"n": [1, 2]}).write_parquet(file)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        b'{"n":1}\n{"n":2}',
        b'[{"n":1},{"n":2}]',
        b'{"batch":[{"n":1},{"n":2}]}',
        b"n;m\n1;a\n2;b",
        parquet(),
    ],
    ids=["lines", "array", "batch", "csv", "parquet"],
)
def test_a_pipe_carries_every_format_in_any_portions(run, pipe, content, pack):
    reader, packed = run("-"), pack(content)
    for part in (packed[:1], packed[1:20], packed[20:]):
        pipe.write(part)
        reader.poll()
    pipe.close()
    assert (reader.read().numbers, reader.rejected) == ([1, 2], [])


@pytest.mark.parametrize("first", [b'{"n":1}\n', b"n,m\n1,a\n"])
def test_a_line_arrives_while_the_pipe_stays_open(run, pipe, first):
    reader = run("-", follow=True)
    pipe.write(first)
    assert reader.keep_up().numbers == [1]
    assert not reader.source.exhausted
    pipe.close()
    assert reader.keep_up().source.exhausted


def test_each_run_of_stdin_is_new_events(run, saved, monkeypatch):
    reader = run("-")
    for _ in range(2):
        with saved("e.csv", "n\n1\n").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            reader.read()
    assert reader.numbers == [1, 1]


@pytest.mark.parametrize("was_stored", [False, True])
def test_a_batch_whose_commit_got_no_answer_counts_once(run, pipe, was_stored):
    reader = run("-")
    pipe.write(b"n\n1\n2\n")
    pipe.close()
    [batch] = reader.open().poll(reader.offset_ranges, 1)
    if was_stored:
        reader.models[0].take(batch, reader.settings, "n")
    reader.source.rewind()
    assert reader.read().numbers == [1, 2]


def test_a_path_may_name_a_pipe(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = run(tmp_path / "pipe")
    reader.poll()
    (tmp_path / "pipe").write_text("n\n1\n")
    assert reader.read().numbers == [1]


def test_an_empty_pipe_says_so(run, pipe):
    pipe.close()
    with pytest.raises(InputError, match="stdin: it is empty"):
        run("-").read()


@pytest.mark.parametrize("in_hand", [False, True])
@pytest.mark.parametrize("models", [1, 2])
def test_a_model_that_is_reset_goes_on_with_what_the_pipe_brings_next(run, pipe, models, in_hand):
    reader = run("-", follow=True)
    last = reader.add_model() if models == 2 else reader.models[0]
    pipe.write(b'{"n":1}\n')
    reader.keep_up()
    pipe.write(b'{"n":2}\n')
    if in_hand:
        reader.source.poll(reader.offset_ranges, 1)
    last.positions, last.values = {}, []
    reader.source.rewind()
    reader.keep_up()
    pipe.write(b'{"n":3}\n')
    pipe.close()
    assert reader.read().numbers == [1, 2, 3][-1 - models :]
    assert last.values == ["2", "3"]
