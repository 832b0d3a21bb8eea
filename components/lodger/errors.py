"""The two ways in which Lodger stops: bad input, or a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Problem:
    """One mistake: where it is, what is wrong, and how to fix it."""

    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


class LodgerError(Exception):
    """The cloud or a check said no. The message is for the user, who sees no traceback."""

    exit_status = 1


class InputError(LodgerError):
    """Every mistake that was found in the user's input."""

    exit_status = 2

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        count = len(self.problems)
        heading = "1 problem" if count == 1 else f"{count} problems"
        super().__init__("\n".join([f"{heading} to fix:", *(f"  - {each}" for each in self.problems)]))

    @classmethod
    def at(cls, where: str, message: str) -> "InputError":
        return cls([Problem(where, message)])


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


def near_miss(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, with a leading space; empty when none is close."""
    meant = closest(word, choices)
    return "" if meant is None else f" Did you mean '{meant}'?"
