"""A grant's scope given as the URL of a container or a registry, whose id the user need not know."""

from dataclasses import dataclass

from lodger.azure.registry import HOST
from lodger.spec.buckets import Bucket


@dataclass(frozen=True)
class UrlScope:
    #: The az command that shows the account or the registry.
    command: str
    arm_type: str
    name: str
    #: What follows the id of that resource.
    rest: str = ""

    @classmethod
    def parse(cls, written: object) -> "UrlScope | None":
        if not isinstance(written, str) or not written.startswith("https://"):
            return None
        if registry := HOST.fullmatch(written.removeprefix("https://").rstrip("/")):
            return cls("az acr show", "Microsoft.ContainerRegistry/registries", registry["name"])
        if (bucket := Bucket.parse(written)) and not bucket.path:
            container = f"/blobServices/default/containers/{bucket.name}"
            return cls("az storage account show", "Microsoft.Storage/storageAccounts", str(bucket.account), container)
        return None

    @property
    def path(self) -> str:
        return f"{self.arm_type}/{self.name}{self.rest}"

    def id_in(self, group_id: str) -> str:
        return f"{group_id}/providers/{self.path}"

    @property
    def lookup(self) -> str:
        """A shell word that finds the id in any group. A failed lookup gives a scope that az refuses."""
        return f'"$({self.command} --name {self.name} --query id --output tsv || echo unknown){self.rest}"'
