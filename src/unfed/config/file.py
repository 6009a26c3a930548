"""Reading and writing `unfed.toml`."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from unfed.config.defaults import training_defaults, under_strategy
from unfed.config.migration import migrate
from unfed.config.schema import ERASED_CATEGORY, Conventions
from unfed.config.settings import Settings, TrainingSettings
from unfed.errors import InputError, unknown
from unfed.runtime.durable import write_durably

NAME = "unfed.toml"

# What `init` writes out even at its default, with the comment beside it.
_SHOWN = {
    "data": {"kind": "", "classes": "as first agreed; erasures and redefinitions are in `unfed log`"},
    "model": {"kind": "mlp, cnn, cnn-fedkper, resnet18, vit, closed-form, trees, or package.module:function"},
    "training": {
        "strategy": "fast, fedavg, fedprox, fedkper or fedkper-prior",
        "rounds": "raise it and run `unfed train` to go on",
        "sites_per_round": "0 takes every site",
        "seed": "",
    },
    "erasure": {
        "standbys": "train a model without each site, so that leaving is instant",
        "exact_budget": "seconds of retraining worth spending on an exact erasure",
    },
    "audit": {"utility_budget": "how much accuracy or AUC an approximate erasure may cost"},
}
_FOR_ROUNDS = ("training", "erasure", "audit")
_HEADINGS = {
    "sites": "Each site's data. Only that site's code opens it.",
    "data": "What the sites agreed on. This and [model] are fixed once training starts.",
    "audit": "The acceptance policy. It can stop an approximate erasure, never an exact one.",
}


def load(folder: Path) -> Settings:
    path = folder / NAME
    try:
        return parse(migrate(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None


def parse(raw: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(dict(raw))
    except ValidationError as error:
        raise _explain(error.errors()[0]) from None


def for_one_command(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    raw = settings.model_dump()
    if "training.strategy" in changes:
        raw["training"] = under_strategy(raw["training"], settings.data.kind, changes["training.strategy"])
    return parse(overridden(raw, changes))


def overridden(raw: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `raw` with dotted keys, such as `training.rounds`, set."""
    result = dict(raw)
    for key, value in changes.items():
        head, dot, rest = key.partition(".")
        if dot and head == "labels":  # a label may itself hold a dot
            result[head] = {**result.get(head, {}), rest: str(value)}
        elif dot and head == "monotone":  # so may a column's name
            result[head] = {**result.get(head, {}), rest: value}
        elif head == "sites" and rest.rpartition(".")[2] in Conventions.model_fields and "." in rest:
            site, _, setting = rest.rpartition(".")  # so may a site's name
            sites = result.get(head, {})
            result[head] = {**sites, site: {**sites.get(site, {}), setting: value}}
        elif dot and isinstance(result.get(head, {}), Mapping):
            result[head] = overridden(result.get(head, {}), {rest: value})
        else:
            result[key] = value
    return result


def create(folder: Path, settings: Settings, *, in_rounds: bool) -> None:
    """Unless the model trains `in_rounds`, the settings for that are left out."""
    document = tomlkit.document()
    document.add(tomlkit.comment("An unfed project. `unfed train` starts from here."))
    every = settings.model_dump(mode="json", exclude_none=True)
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    chosen = {"model": {"kind": settings.model.kind}, "privacy": every["privacy"]}
    untouched = parse(chosen | {key: every[key] for key in ("sites", "data")}).model_dump(mode="json")
    # What is left at the strategy's default stays out of the file, and so follows a change of strategy there.
    usual = TrainingSettings(**training_defaults(settings.data.kind, settings.training.strategy))
    changed["training"] = {key: value for key, value in settings.training if value != getattr(usual, key)}
    document["format"] = settings.format
    for section, values in every.items():
        if not isinstance(values, dict):
            if section in changed:
                document[section] = values
            continue
        if not in_rounds and section in _FOR_ROUNDS:
            values = {key: value for key, value in values.items() if value != untouched[section][key]}
        if settings.privacy.epsilon is not None and section in _FOR_ROUNDS:  # sites choose their own rates
            values = {
                k: v for k, v in values.items() if v != untouched[section][k] or (k == "rounds" and in_rounds)
            }
        table, comments = tomlkit.table(), _SHOWN.get(section, {})
        if section in _HEADINGS and values:
            table.add(tomlkit.comment(_HEADINGS[section]))
        for key, value in values.items():
            if key in comments or key in changed.get(section, {}):
                table[key] = item = tomlkit.item(value)
                if comments.get(key) and not (key == "rounds" and settings.privacy.epsilon):
                    item.comment(comments[key])
        if len(table):
            document[section] = table
    write_durably(folder / NAME, tomlkit.dumps(document).encode())


def add_sites(folder: Path, sites: Mapping[str, str], data: Mapping[str, Any]) -> None:
    """Add sites to the file and keys to `[data]`, leaving the user's comments and layout as they are."""
    document: Any = tomlkit.parse((folder / NAME).read_text(encoding="utf-8-sig"))
    document["sites"].update(sites)
    _merge(document["data"], data)
    write_durably(folder / NAME, tomlkit.dumps(document).encode())


def _merge(table: Any, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and key in table:
            _merge(table[key], value)
        else:
            table[key] = value


def remove_site(folder: Path, site: str) -> None:
    document: Any = tomlkit.parse((folder / NAME).read_text(encoding="utf-8-sig"))
    document["sites"].pop(site, None)
    document["data"].get("sites", {}).pop(site, None)
    write_durably(folder / NAME, tomlkit.dumps(document).encode())


def erase_categories(folder: Path, erased: Mapping[str, Collection[int]], yes_no: Collection[str]) -> None:
    """Overwrite the categories at those places of each column's list. `yes_no` is stated too, if it is not yet."""
    document: Any = tomlkit.parse(text := (folder / NAME).read_text(encoding="utf-8-sig"))
    for column, places in erased.items():
        for at in places:
            document["data"]["categories"][column][at] = ERASED_CATEGORY
    document["data"].setdefault("yes_no", [*yes_no])
    if tomlkit.dumps(document) != text:
        write_durably(folder / NAME, tomlkit.dumps(document).encode())


def _setting_names() -> list[str]:
    names = []
    for name, field in Settings.model_fields.items():
        section = field.annotation
        inner = section.model_fields if isinstance(section, type) and issubclass(section, BaseModel) else {}
        names += [f"{name}.{key}" for key in inner] or [name]
    return names


def _explain(error: ErrorDetails) -> InputError:
    key = ".".join(str(part) for part in error["loc"][:2])
    if error["type"] == "extra_forbidden":
        if isinstance(error["input"], dict) and error["input"]:
            key += f".{next(iter(error['input']))}"
        if whole := [name for name in _setting_names() if name.endswith(f".{key.rpartition('.')[2]}")]:
            return unknown("setting", key, whole)
        return unknown("setting", key, _setting_names())
    if key == "format":
        return InputError(f"{NAME} has format {error['input']}, which this unfed can't read. Upgrade unfed.")
    if error["type"] == "literal_error" and isinstance(error["input"], str):
        return unknown(key, error["input"], error["ctx"]["expected"].split("'")[1::2])
    if error["type"] == "value_error":
        return InputError(f"Setting {key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"]))
    if error["type"] == "missing":
        return InputError(f"{NAME} lacks the setting {key}.")
    return InputError(f"Setting {key} = {error['input']!r}: {error['msg'].lower()}.")
