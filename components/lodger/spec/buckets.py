"""Buckets: their URLs, and the settings that say how the nodes reach them."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from lodger.spec.base import Settings, SizeLimit, setting
from lodger.spec.values import AnyCase, Duration, Line, Several, Url, matching

Store = Literal["azure", "gs", "r2", "s3"]
#: How a node proves who it is.
SignIn = Literal["identity", "keys", "none", "sas"]

ACCOUNT = r"[a-z0-9]{3,24}"
_NAME = r"(?P<name>[a-z0-9][a-z0-9._-]{1,221})(?:/(?P<path>.*))?"
_SHORT_URL = re.compile(rf"(?P<scheme>(?i:az|gs|r2|s3))://{_NAME}")
_AZURE_URL = re.compile(rf"(?P<endpoint>https://(?P<account>{ACCOUNT})\.blob\.core\.[a-z.]+)/{_NAME}")
_STORES: dict[str, Store] = {"az": "azure", "gs": "gs", "r2": "r2", "s3": "s3"}
URL_FORMS = "gs://BUCKET, https://ACCOUNT.blob.core.windows.net/CONTAINER, az://CONTAINER, s3://BUCKET or r2://BUCKET"


class Buckets(Settings):
    keys: Several[AnyCase[Store]] = setting(
        (),
        "The storage services whose access keys `lodger run` takes from your environment and sends to the nodes.",
        limit=SizeLimit(20, "items"),
    )
    endpoints: dict[AnyCase[Store], Url] = setting(
        dict,
        "A map from a storage service to a custom endpoint URL, such as that of an S3-compatible service. `r2` "
        "requires one.",
        limit=SizeLimit(20, "items"),
    )
    storage_account: Annotated[Line, matching(ACCOUNT, "3 to 24 lower-case letters and digits")] | None = setting(
        None, "The Azure storage account that `az://CONTAINER` sources refer to."
    )
    sas_duration: Duration = setting(
        "7d", "The lifetime of a shared access signature (SAS) that `lodger run` creates for an Azure container."
    )


@dataclass(frozen=True)
class Bucket:
    """A bucket or an Azure container, and a path in it."""

    store: Store
    name: str
    path: str = ""
    account: str | None = None
    #: For an Azure container, the account's address.
    endpoint: str | None = None

    @classmethod
    def parse(cls, url: str, account: str | None = None) -> "Bucket | None":
        """`account` is that of an `az://` URL."""
        if found := _SHORT_URL.fullmatch(url):
            store = _STORES[found["scheme"].lower()]
            place = (account, f"https://{account}.blob.core.windows.net") if store == "azure" and account else ()
            return cls(store, found["name"], (found["path"] or "").strip("/"), *place)
        if found := _AZURE_URL.fullmatch(url):
            return cls("azure", found["name"], (found["path"] or "").strip("/"), found["account"], found["endpoint"])
        return None

    @property
    def root_url(self) -> str:
        return f"{self.endpoint}/{self.name}" if self.endpoint else f"{self.store}://{self.name}"

    @property
    def url(self) -> str:
        return f"{self.root_url}/{self.path}".rstrip("/")
