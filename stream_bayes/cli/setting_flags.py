"""Command-line flags, made from the types and help that settings declare."""

from collections.abc import Collection
from dataclasses import MISSING, field, fields, make_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from cyclopts import Parameter

from stream_bayes.models.settings import Model
from stream_bayes.settings import Settings, help_of


def flags_of(
    settings: type[Settings],
    *,
    required: Collection[str] = (),
    omit: Collection[str] = (),
) -> Any:
    """A dataclass with a flag for each setting but tables. A flag that isn't given is None."""
    hints = get_type_hints(settings)
    flags: list[tuple[str, Any, Any]] = []
    # A model's own settings come before those that every model has.
    own, common = settings.__annotations__, Model.__annotations__
    for one in sorted(fields(settings), key=lambda one: (one.name in common, one.name not in own)):
        if one.name in omit or get_origin(hints[one.name]) is dict:
            continue
        hint, meaning = _flag_type(hints[one.name]), help_of(settings, one.name)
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
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if list[str] in choices:
        return list[str]
    return str if str in choices or hint is Any else hint
