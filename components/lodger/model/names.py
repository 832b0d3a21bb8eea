"""Names for cloud resources: readable, within every limit, and distinct between stacks."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass

#: This is the tightest limit of most resources: a GCP name, and one less than an Azure computer name.
NAME_LIMIT = 63


def digest(*parts: object, length: int = 6) -> str:
    hashed = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return base64.b32encode(hashed).decode().lower()[:length]


def slug(text: str) -> str:
    words = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return words if words[:1].isalpha() else f"x{words}"


@dataclass(frozen=True)
class StackId:
    """Says where a cluster lives in Pulumi. The backend and organization are left out, so moving state is safe."""

    project: str
    stack: str
    component: str = "cluster"


@dataclass(frozen=True)
class Names:
    cluster: str
    #: Every name that the stack makes contains this.
    suffix: str

    @classmethod
    def of(cls, cluster: str, stack: StackId, unique_id: str | None) -> "Names":
        return cls(cluster.lower(), digest(stack.project, stack.stack, stack.component, unique_id))

    def make(self, *parts: str | int, immutable: tuple[object, ...] = (), limit: int = NAME_LIMIT) -> str:
        """`immutable` holds the inputs that the cloud cannot change: other values give another name."""
        written = "-".join(map(str, (self.cluster, *parts)))
        readable = slug(written)
        if not immutable and readable == written and len(readable) + 1 + len(self.suffix) <= limit:
            return f"{readable}-{self.suffix}"
        ending = f"-{self.suffix}-{digest(self.cluster, parts, immutable, length=8)}"
        return readable[: limit - len(ending)].rstrip("-") + ending

    def made(self, name: str) -> bool:
        """Tells whether this stack made the resource of that name, under any cluster name."""
        return bool(re.search(rf"-{self.suffix}(-[a-z2-7]{{8}})?$", name.lower()))
