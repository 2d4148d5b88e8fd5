from pathlib import Path

from tests.release.surface import surface

PINNED = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())


def test_nothing_that_was_released_is_gone():
    assert PINNED - set(surface()) == set()


def test_nothing_becomes_public_by_accident():
    assert set(surface()) - PINNED == set(), "if it is meant, add it to public_surface.txt"
