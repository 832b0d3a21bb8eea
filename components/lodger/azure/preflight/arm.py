"""The calls of the preflight to Azure Resource Manager, and the shape of its replies."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from lodger.azure import ids
from lodger.errors import Finding
from lodger.system.http import Api, CannotTellError

M = TypeVar("M", bound=BaseModel)
#: Each obstacle by a name for its cause, so that two checks that see one cause report it once.
Found = dict[str, Finding]

_MAX_PAGES = 50


class Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Page(Reply, Generic[M]):
    value: list[M]
    next_link: str | None = None


class _Info(Reply):
    info: object = None


class Refusal(Reply):
    code: str = ""
    message: str = ""
    target: str | None = None
    details: "list[Refusal] | None" = None
    additional_info: list[_Info] | None = None

    @classmethod
    def of(cls, body: object) -> "Refusal | None":
        try:
            return cls.model_validate(body.get("error") if isinstance(body, dict) else None)
        except ValidationError:
            return None

    def causes(self) -> "Iterator[Refusal]":
        """Itself and all that it wraps."""
        yield self
        for each in self.details or ():
            yield from each.causes()


@dataclass(frozen=True)
class Arm:
    api: Api
    endpoint: str
    subscription: str

    def id(self, scope: str) -> str:
        return ids.in_subscription(scope, self.subscription)

    def url(self, scope: str, version: str, **query: str) -> str:
        return f"{self.endpoint}{quote(self.id(scope))}?{urlencode({'api-version': version, **query}, quote_via=quote)}"

    def listed(self, model: type[M], url: str) -> list[M]:
        items: list[M] = []
        for _ in range(_MAX_PAGES):
            page = self.api.read(_Page[model], url)  # type: ignore[valid-type]
            items += page.value
            if not page.next_link:
                return items
            url = page.next_link
        raise CannotTellError("the list did not end")


def in_region(namespace: str, region: str) -> str:
    return f"{ids.SUBSCRIPTION}/providers/{namespace}/locations/{region}"
