import gzip
import os
import random
import shutil

import pytest

from stream_bayes.errors import InputError
from stream_bayes.sources.source import GapError

pytestmark = pytest.mark.slow


def lines(*numbers):
    return "".join(f'{{"n":{n}}}\n' for n in numbers)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


def rename(path, to):
    path.rename(to)


def copy_and_truncate(path, to):
    shutil.copy(path, to)
    path.write_text("")


def compress(path, to):
    to.with_name(f"{to.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_a_followed_file_gives_only_whole_lines(run, saved):
    path = saved("e.jsonl", "")
    reader = run(path, follow=True).keep_up()
    for part, so_far in [('{"n":1}\n{"n"', [1]), (":2", [1]), ("2}", [1]), ("\n", [1, 22])]:
        append(path, part)
        assert reader.keep_up().numbers == so_far
    assert reader.rejected == []


def test_a_followed_table_may_arrive_a_byte_at_a_time(run, saved):
    path = saved("e.csv", "")
    reader = run(path, follow=True, encoding="utf-16")
    for byte in 'Report\r\n\r\nm;n\r\n"a\r\nb";1\r\né;2\r\n'.encode("utf-16"):
        append(path, bytes([byte]))
        reader.keep_up()
    assert (reader.numbers, reader.rejected) == ([1, 2], [])


def test_a_followed_gzip_may_be_half_written(run, saved):
    packed = gzip.compress(lines(*range(500)).encode())
    path = saved("e.jsonl.gz", packed[:300])
    reader = run(path, follow=True).keep_up()
    append(path, packed[300:])
    assert (reader.keep_up().numbers, reader.rejected) == (list(range(500)), [])


@pytest.mark.parametrize(
    ("first", "then", "numbers", "rejected"),
    [
        ('{"n":1}\n{"n":2}', '\n{"n":3}\n', [1, 2, 3], 0),
        ('{"n":1}\n{"n":2}', '{"n":3}\n', [1, 2, 3], 0),
        ('{"n":1}\n{"n":2', '2}\n{"n":3}\n', [1, 22, 3], 1),
        ("n,m\n1,a\n2,b", "\r\n3,c\n", [1, 2, 3], 0),
        ("n,m\n1,a\n2,b", "bb\n3,c\n", [1, 2, 3], 0),
        ("n,m\n1,a\n2", "2,b\n3,c\n", [1, 22, 3], 1),
        ('n,m\n1,a\n2,"b', 'b"\n3,c\n', [1, 2, 3], 1),
        ("n,m", "\n1,a\n", [1], 0),
    ],
)
def test_a_last_line_without_a_newline_counts_once(run, saved, first, then, numbers, rejected):
    path = saved("e", first)
    reader = run(path).read().read()
    append(path, then)
    assert (reader.read().read().numbers, len(reader.rejected)) == (numbers, rejected)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
@pytest.mark.parametrize("pattern", ["e.jsonl", "e.jsonl*"])
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("alike", [False, True], ids=["distinct", "alike"])
def test_rotation_loses_and_repeats_nothing(run, saved, tmp_path, rotate, pattern, stopped, alike):
    numbers = [1] * 25 if alike else list(range(25))
    path = saved("e.jsonl", lines(*numbers[:10]))
    reader = run(tmp_path / pattern, follow=True).keep_up()
    if stopped:
        reader.stop()
    append(path, lines(*numbers[10:12]))
    rotate(path, tmp_path / "e.jsonl.1")
    # A file that is emptied and filled with the very same bytes, unseen, has only grown.
    cut = 15 if alike and rotate is not rename else 24
    append(path, lines(*numbers[12:cut]))
    reader.keep_up()
    append(path, lines(*numbers[cut:]))
    assert sorted(reader.keep_up().numbers) == numbers
    reader.stop()
    assert sorted(reader.keep_up().numbers) == numbers


def test_a_file_that_came_and_went_while_stopped_is_read(run, saved, tmp_path):
    os.utime(saved("e.jsonl.3", lines(99)), (0, 0))
    path = saved("e.jsonl", lines(1))
    reader = run(path).read()
    path.rename(tmp_path / "e.jsonl.2")
    saved("e.jsonl.1", lines(2))
    saved("e.jsonl", lines(3))
    assert reader.read().read().numbers == [1, 2, 3]


def test_a_copy_that_is_being_compressed_is_not_a_file_that_was_missed(run, saved, tmp_path):
    path = saved("e.jsonl", lines(1, 2))
    reader = run(path, follow=True).keep_up()
    packed = gzip.compress(path.rename(tmp_path / "e.jsonl.1").read_bytes())
    saved("e.jsonl", lines(3))
    saved("e.jsonl.1.gz", packed[:22])
    reader.keep_up()
    saved("e.jsonl.1.gz", packed)
    assert reader.keep_up().settle().numbers == [1, 2, 3]


def test_a_writer_may_go_on_in_the_rotated_file(run, saved, tmp_path):
    path = saved("e.jsonl", lines(1))
    reader = run(path, follow=True).keep_up()
    old = path.rename(tmp_path / "e.jsonl.1")
    reader.keep_up()
    saved("e.jsonl", lines(2))
    reader.keep_up()
    append(old, lines(3) + '{"n":4}')
    assert reader.keep_up().settle().numbers == [1, 2, 3, 4]


def test_a_file_that_is_deleted_is_read_to_its_end(run, saved):
    path = saved("e.jsonl", lines(1))
    reader = run(path, follow=True).keep_up()
    append(path, lines(2))
    path.unlink()
    saved("e.jsonl", lines(3))
    assert reader.keep_up().settle().numbers == [1, 2, 3]


def test_the_copy_that_rotation_makes_is_not_counted_beside_the_original(run, saved, tmp_path):
    path = saved("e.jsonl", lines(1, 2))
    reader = run(tmp_path / "e*", follow=True).keep_up()
    shutil.copy(path, tmp_path / "e.jsonl.1")
    reader.keep_up()
    path.write_text(lines(3))
    assert reader.keep_up().settle().numbers == [1, 2, 3]


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("more", [0, 1, 10, 30])
def test_what_follows_a_truncation_is_new(run, saved, caplog, stopped, more):
    path = saved("e.jsonl", lines(*range(10, 20)))
    reader = run(path, follow=True).keep_up()
    if stopped:
        reader.stop()
    path.write_text(lines(*range(20, 20 + more)))
    reader.keep_up()
    append(path, lines(20 + more))
    assert reader.keep_up().numbers == list(range(10, 21 + more))
    assert "truncated or replaced" in caplog.text


def test_a_truncation_that_was_seen_settles_lines_that_are_all_alike(run, saved):
    path = saved("e.jsonl", lines(1, 1, 1))
    reader = run(path, follow=True).keep_up()
    path.write_text("")
    reader.keep_up()
    append(path, lines(1, 1, 1, 1))
    assert len(reader.keep_up().values) == 7


def test_an_export_written_again_slowly_adds_only_what_is_new(run, saved):
    path = saved("e.jsonl", lines(*range(10)))
    reader = run(path, follow=True).keep_up()
    path.write_text("")
    for n in range(12):
        reader.keep_up()
        append(path, lines(n))
    assert reader.keep_up().numbers == list(range(12))


ROWS = [f"{n},a\n" for n in range(2_000)]


@pytest.mark.parametrize(
    "edited",
    [
        [*ROWS[:1_000], "1000,b\n", *ROWS[1_001:]],
        ROWS[1:],
        ROWS[:3],
        ["-1,a\n", *ROWS],
        ROWS[::-1],
        [*ROWS[1_500:], "2000,a\n"],
        [row.replace("\n", "\r\n").replace("a", '"a"') for row in ROWS],
    ],
    ids=["cell", "first row", "cut", "row added", "sorted", "overlap", "saved again"],
)
def test_an_edit_stops_the_source_and_names_the_ways_on(run, saved, edited):
    reader = run(saved("e.csv", "n,m\n" + "".join(ROWS))).read()
    saved("e.csv", "n,m\n" + "".join(edited))
    with pytest.raises(GapError, match=r"e\.csv has changed.*reset.*skip-gap"):
        reader.read()
    assert len(reader.values) == len(ROWS)
    [gap] = reader.open().gaps(reader.offset_ranges)
    reader.models[0].positions[gap.partition] = gap.next_offset, gap.source_id
    assert len(reader.read().read().values) == len(ROWS) + len(edited)


def test_files_that_start_alike_are_never_one(run, saved, tmp_path):
    saved("a.csv", "n,m\n" + "".join(ROWS))
    reader = run(tmp_path / "*.csv", id="n").read()
    saved("b.csv", "n,m\n" + "".join(ROWS))
    saved("c.csv", "n,m\n" + "".join(ROWS) + "7,b\n")
    assert len(reader.read().read().values) == 3 * len(ROWS) + 1


def test_a_deleted_file_is_not_taken_for_the_next_that_starts_alike(run, saved, tmp_path):
    first = saved("monday.csv", "n\n1\n")
    os.utime(first, (0, 0))
    reader = run(tmp_path / "*.csv").read()
    first.unlink()
    saved("tuesday.csv", "n\n1\n2\n")
    assert reader.read().numbers == [1, 1, 2]


def test_an_editor_may_move_the_old_file_aside(run, saved, tmp_path):
    path = saved("e.csv", "n\n1\n")
    reader = run(path).read()
    path.rename(tmp_path / "e.csv~")
    saved("e.csv", "n\n1\n2\n")
    assert reader.read().numbers == [1, 2]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_folder_may_move_with_its_store(run, saved, tmp_path, move):
    before = run(saved("old/e.csv", "n\n1\n")).read()
    move(tmp_path / "old", tmp_path / "new")
    after = run(tmp_path / "new/e.csv")
    after.models = before.models
    after.read()
    append(tmp_path / "new/e.csv", "2\n")
    assert after.read().numbers == [1, 2]


def test_a_glob_reads_in_the_order_of_names_and_notices_new_files(run, saved, tmp_path):
    folder = tmp_path / "logs [old]"
    folder.mkdir()
    reader = run(folder / "**/part-*", follow=True).keep_up()
    for n in (10, 2):
        saved(f"logs [old]/part-{n}", lines(n))
    (folder / "part-link").symlink_to("part-2")
    reader.keep_up()
    saved("logs [old]/deep/part-1", "n\n1\n")
    assert reader.keep_up().numbers == [2, 10, 1]


@pytest.mark.parametrize("seed", range(40))
def test_any_history_of_a_log_counts_each_line_once(run, saved, tmp_path, small_chunks, seed):
    chance, path = random.Random(seed), saved("e.jsonl", "")
    reader = run(tmp_path / chance.choice(["e.jsonl", "e.jsonl*"]), follow=True)
    append(path, lines(0))
    reader.keep_up()
    written = 1
    for step in range(1, 40):
        count = chance.randrange(1, 9)
        text, written = lines(*range(written, written + count)), written + count
        cut = chance.randrange(len(text))
        append(path, text[:cut])
        chance.choice([reader.poll, reader.stop, reader.keep_up, reader.open().rewind])()
        append(path, text[cut:])
        if chance.random() < 0.3:
            chance.choice([rename, copy_and_truncate, compress])(path, tmp_path / f"e.jsonl.{step}")
            path.touch()
    reader.stop()
    reader.follow = False
    assert (sorted(reader.read().numbers), reader.rejected) == (list(range(written)), [])


def test_a_file_may_be_renamed_and_gzipped_under_its_glob(run, saved, tmp_path):
    path = saved("a.jsonl", lines(*range(10)))
    reader = run(tmp_path / "*").read()
    path = path.rename(tmp_path / "b.jsonl")
    assert reader.read().numbers == list(range(10))
    append(path, lines(10))
    compress(path, path)
    assert reader.read().numbers == list(range(11))


def test_a_name_that_is_not_utf8_is_refused(run, saved, tmp_path):
    saved("caf\udce9.csv", "n\n1\n")
    with pytest.raises(InputError, match="its path is not UTF-8"):
        run(tmp_path / "*.csv").read()
