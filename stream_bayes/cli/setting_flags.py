"""Command-line flags, made from the types and help that settings declare."""

from collections.abc import Collection
from dataclasses import MISSING, field, fields, make_dataclass
from types import UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from cyclopts import Parameter

from stream_bayes.settings import Settings


def flags_of(
    settings: type[Settings],
    *,
    required: Collection[str] = (),
    omit: Collection[str] = (),
    help_from: type[Settings] = Settings,
) -> Any:
    """A dataclass with a flag for each setting but tables. A flag that isn't given is None.

    A setting that `help_from` declares too takes its help from there.
    """
    hints = get_type_hints(settings)
    meanings = {one.name: one.metadata["meaning"] for one in fields(settings) + fields(help_from)}
    flags: list[tuple[str, Any, Any]] = []
    # A model's own settings come before those that every model has.
    for one in sorted(fields(settings), key=lambda one: one.name not in settings.__annotations__):
        if one.name in omit or get_origin(hints[one.name]) is dict:
            continue
        hint, meaning = _flag_type(hints[one.name]), f"{meanings[one.name]}."
        if one.name in required or one.default is MISSING:
            default: Any = field()
        else:
            meaning += f" By default, {one.default}." if one.default else ""
            hint, default = hint | None, field(default=None)
        flags.append((one.name, Annotated[hint, Parameter(help=meaning)], default))
    # Left in the module `types`, the class would pass with cyclopts for a built-in one.
    made = make_dataclass("Flags", flags, namespace={"__module__": __name__}, kw_only=True)
    return Parameter(name="*")(made)


def _flag_type(hint: Any) -> Any:
    """A flag that takes a list may be repeated. One that may be text is always text."""
    choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if list[str] in choices:
        return list[str]
    return str if str in choices or hint is Any else hint
