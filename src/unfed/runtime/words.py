"""Counts and lists in a sentence."""

from collections.abc import Iterable


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def first_few(items: Iterable[str], most: int = 12, between: str = ", ") -> str:
    names = list(items)
    return between.join(names[:most] + ["…"] * (len(names) > most))
