"""The examples in the package's docstrings run, and print what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "stream_bayes").rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_run(module):
    failed, attempted = doctest.testmod(
        import_module(module), verbose=False, optionflags=doctest.ELLIPSIS
    )
    assert attempted > 0
    assert failed == 0
