"""Reads a command bound for the sandbox, and refuses one that would lead out of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lodger.errors import InputError

_LEADS_OUT = {
    *("login", "logout", "install", "new", "convert", "package", "env", "ai", "org", "deployment", "console"),
    *("plugin install", "stack change-secrets-provider", "stack migrate", "config env", "policy", "template"),
}
_LEADS_OUT_FLAGS = ("--cwd", "-C", "--config-file", "--secrets-provider", "--remote", "--tracing", "--client")
_FILE_FLAGS = ("--file", "--save-plan", "--plan", "--out", "--event-log", "--import-file", "--from")
_VALUE_FLAGS = (
    *("--color", "--verbose", "-v", "--stack", "-s", "--profiling", "--memprofilerate"),
    *("--from", "--set", "--allow-from", "--retry", "--wait", "--cluster"),
)
_STACK_COMMANDS = (["stack", "init"], ["stack", "select"], ["stack", "rm"])
_LODGER_COMMANDS = ("launch", "down", "stop", "start", "status", "show", "permissions")


@dataclass(frozen=True)
class CommandLine:
    arguments: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        """What is neither a flag nor the value of a common one, after the program's name."""
        pairs = zip(self.arguments, self.arguments[1:], strict=False)
        return [word for before, word in pairs if not word.startswith("-") and before not in _VALUE_FLAGS]

    @property
    def is_lodger(self) -> bool:
        return Path(self.arguments[0]).name == "lodger"

    def _flags(self) -> Iterator[tuple[str, str | None]]:
        for argument, following in zip(self.arguments, (*self.arguments[1:], None), strict=True):
            if argument.startswith("--"):
                name, equals, value = argument.partition("=")
                yield name, value if equals else following
            elif argument.startswith("-"):
                # Short flags may be run together, as in -ys dev. One that takes a value ends the run.
                for index, letter in enumerate(argument[1:], 2):
                    yield f"-{letter}", argument[index:].removeprefix("=") or following
                    if letter in "Ccmpstv":
                        break

    @property
    def stack(self) -> str | None:
        if self.is_lodger:
            return next(iter(self.words[1:]), None)
        named = [value for name, value in self._flags() if name in ("-s", "--stack") and value]
        return next(iter(named[-1:] or (self.words[2:3] if self.words[:2] in _STACK_COMMANDS else [])), None)

    @property
    def makes_its_stack(self) -> bool:
        return self.words[:2] == ["stack", "init"] or self.is_launch

    @property
    def is_preview(self) -> bool:
        return not self.is_lodger and self.words[:1] in (["preview"], ["pre"])

    @property
    def is_launch(self) -> bool:
        return self.is_lodger and self.words[:1] == ["launch"]

    def check(self) -> None:
        words = self.words
        if self.is_lodger:
            if not words or words[0] not in _LODGER_COMMANDS:
                raise InputError.at(
                    "lodger sandbox", f"runs only these of Lodger's commands: {', '.join(_LODGER_COMMANDS)}."
                )
            if "--recover" in self.arguments:
                raise InputError.at("--recover", "needs nodes that run a task, and the sandbox's are records.")
            return
        if Path(self.arguments[0]).name != "pulumi":
            raise InputError.at(self.arguments[0], "is not pulumi. Try: lodger sandbox -- pulumi preview -s STACK")
        refused = [each for each in (" ".join(words[:1]), " ".join(words[:2])) if each in _LEADS_OUT]
        refused += [
            name
            for name, value in self._flags()
            if name in _LEADS_OUT_FLAGS and (name, value) != ("--secrets-provider", "passphrase")
        ]
        if refused:
            raise InputError.at(
                f"pulumi {refused[0]}",
                "would lead out of the sandbox, which has its own backend, plugins and files. Leave it out.",
            )

    def for_mirror(self) -> list[str]:
        """The arguments, with the files that they name still relative to where the user stands."""
        arguments = [Path(self.arguments[0]).name]
        for before, argument in zip(self.arguments, self.arguments[1:], strict=False):
            name, equals, value = argument.partition("=")
            if before in _FILE_FLAGS and not argument.startswith("-"):
                argument = str(Path(argument).absolute())
            elif equals and name in _FILE_FLAGS:
                argument = f"{name}={Path(value).absolute()}"
            arguments.append(argument)
        # The sandbox's nodes are records, which run nothing.
        return [*arguments, "--no-run"] if self.is_launch else arguments
