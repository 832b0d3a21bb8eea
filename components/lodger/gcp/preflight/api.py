"""Reads from Google's APIs, and makes sense of their errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from lodger.system.http import Api, NotFoundError, StatusError

M = TypeVar("M", bound=BaseModel)


class Reply(BaseModel):
    """Google leaves out a field that is empty, zero or false."""

    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


class _Detail(Reply):
    reason: str = ""
    metadata: dict[str, str] = {}


class Refusal(Reply):
    message: str = ""
    details: tuple[_Detail, ...] = ()


class _Failure(Reply):
    error: Refusal


def refusal_in(error: StatusError) -> Refusal:
    try:
        return _Failure.model_validate(error.body).error
    except ValidationError:
        return Refusal()


@dataclass(frozen=True)
class Reader:
    api: Api
    endpoints: Mapping[str, str]
    project: str

    def read(self, model: type[M], service: str, rest: str = "", body: object = None) -> M:
        """`rest` follows the project's path."""
        return self.api.read(model, f"{self.endpoints[service]}projects/{self.project}{rest}", body)

    def find(self, model: type[M], path: str) -> M | None:
        """None if Compute Engine has no such resource. A 404 about the project, or from a proxy, does not say so."""
        try:
            return self.api.read(model, self.endpoints["compute"] + path)
        except NotFoundError as error:
            if path.split("/", 2)[2] in refusal_in(error).message:
                return None
            raise
