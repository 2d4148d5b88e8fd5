"""Reading a config from a TOML file."""

import os
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from stream_bayes.config import DEFAULT_LISTEN, Binding, Config
from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.models.kinds import KINDS
from stream_bayes.models.settings import Model
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.settings import from_table, setting_named
from stream_bayes.sources import is_path
from stream_bayes.sources.settings import SourceSettings

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def load_config(path: Path) -> Config:
    if str(path).startswith(("postgresql:/", "postgres:/")):  # It may hold a password.
        raise ConfigError("name a TOML config here. A store goes in the config, or in --store.")
    with setting_named(str(path)):
        try:
            document = _expanded(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise ConfigError(f"{error.strerror}. Name a TOML config; `init` writes one.") from None
        except ValueError as error:
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"not TOML in UTF-8: {error}.") from None
        parts = _parts(document, path)
    return Config(path=path, **parts).with_label_inboxes()


def _parts(document: dict[str, Any], path: Path) -> dict[str, Any]:
    known = ["store", "listen", "sources", *KINDS, "publish"]
    for key in document.keys() - known:
        raise ConfigError(f"{key}: unknown key.{did_you_mean(key, known)}")
    store, listen = document.get("store", f"{path.stem}.db"), document.get("listen", DEFAULT_LISTEN)
    if not (isinstance(store, str) and isinstance(listen, str) and store):
        raise ConfigError(
            'store and listen are texts: store = "shop.db", listen = "127.0.0.1:8420".'
        )
    sources = {}
    for name, table in _tables(document, "sources").items():
        with setting_named(f"sources.{name}", joint="."):
            source = from_table(SourceSettings, table)
        sources[name] = source.with_paths(partial(_beside, path))
    models = {}
    for section, kind in KINDS.items():
        for name, table in _tables(document, section).items():
            if name in models:
                raise ConfigError(f"{section}.{name}: another model has this name.")
            with setting_named(f"{section}.{name}", joint="."):
                models[name] = _binding(kind.settings, table, list(sources))
    if not models:
        raise ConfigError(f"it has no model. Add {' or '.join(f'[{key}.NAME]' for key in KINDS)}.")
    parts = {"sources": sources, "models": models, "publish": _publish(document, path, sources)}
    return parts | {"store": _beside(path, store), "listen": listen}


def _publish(
    document: dict[str, Any], path: Path, sources: dict[str, SourceSettings]
) -> dict[str, PublishSettings]:
    destinations = {}
    for name, table in _tables(document, "publish").items():
        with setting_named(f"publish.{name}", joint="."):
            settings = from_table(PublishSettings, table)
            destinations[name] = settings.among(sources.values(), partial(_beside, path))
    return destinations


def _binding(kind: type[Model], table: dict[str, Any], sources: list[str]) -> Binding:
    settings = dict(table)
    named = settings.pop("source", sources if len(sources) == 1 else [])
    model = from_table(kind, settings, also=["source"])
    names = [named] if isinstance(named, str) else named
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigError('source: name one of the [sources.NAME], or a list: source = "NAME".')
    return Binding(model, tuple(names))


def _tables(document: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    tables = document.get(section, {})
    if not (isinstance(tables, dict) and all(isinstance(one, dict) for one in tables.values())):
        raise ConfigError(f"{section}: give each a name, as in [{section}.NAME].")
    return tables


def _beside(config: Path, place: str) -> str:
    path = os.path.expanduser(place)  # noqa: PTH111  Path's raises on ~name.
    return str(config.absolute().parent / path) if is_path(place) else place


def _expanded(value: Any) -> Any:
    """The value with `${NAME}` read from the environment."""
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise ConfigError(f"it uses {found[0]}, but that environment variable is not set.")
    return os.environ[found[1]]
