"""Azure's built-in roles, as far as they bear on a cluster."""

import re

from lodger.model.permissions import Role

#: For `assign_roles`, which needs a role's id. Any other role is given by its id.
ROLE_IDS = {
    "Owner": "8e3af657-a8ff-443c-a75c-2fe8c4bcb635",
    "Contributor": "b24988ac-6180-42a0-ab88-20f7382dd24c",
    "Reader": "acdd72a7-3385-48ef-bd42-f606fba81ae7",
    "Virtual Machine Contributor": "9980e02c-c2be-4d73-94e8-173b1dc7cf3c",
    "Network Contributor": "4d97b98b-1d4f-4787-a291-c67834d212e7",
    "Managed Identity Operator": "f1a07417-d97a-45cb-824c-7a7467783830",
    "Storage Blob Data Reader": "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1",
    "Storage Blob Data Contributor": "ba92f5b4-2d11-453d-a403-e96b0029c9fe",
    "Storage Blob Data Owner": "b7e6dc6d-f1e8-4753-8033-0f276bb0955b",
    "AcrPull": "7f951dda-4ed3-4680-a7ca-43fe172d538d",
    "AcrPush": "8311e382-0749-4cb8-b61a-304f252e45ec",
    "Key Vault Secrets User": "4633458b-17de-408a-b874-0445c86b69e6",
    "Monitoring Metrics Publisher": "3913510d-42f4-4e42-8a64-420c390055eb",
}


def role_id(written: str) -> str | None:
    if guid := re.fullmatch(r"(?:/.*/)?([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})", written.lower()):
        return guid[1]
    return next((guid for name, guid in ROLE_IDS.items() if name.lower() == written.lower()), None)


def _under(prefix: str, actions: str) -> tuple[str, ...]:
    return tuple(f"Microsoft.{prefix}/{action}" for action in actions.split())


_READ_GROUPS = ("Microsoft.Authorization/*/read", "Microsoft.Resources/subscriptions/resourceGroups/read")

#: From the narrowest to the widest, which is the order in which they are suggested.
BUILT_IN = (
    Role(
        "Managed Identity Operator",
        (*_READ_GROUPS, *_under("ManagedIdentity/userAssignedIdentities", "*/read */assign/action")),
    ),
    Role(
        "Managed Identity Contributor",
        (*_READ_GROUPS, *_under("ManagedIdentity/userAssignedIdentities", "read write delete")),
    ),
    Role("Reader", ("*/read",)),
    Role("Network Contributor", (*_READ_GROUPS, "Microsoft.Network/*")),
    Role(
        "Virtual Machine Contributor",
        (
            *_READ_GROUPS,
            *_under(
                "Compute",
                "availabilitySets/* locations/* virtualMachines/* disks/read disks/write disks/delete",
            ),
            *_under(
                "Network",
                "locations/* networkInterfaces/* virtualNetworks/read virtualNetworks/subnets/join/action",
            ),
            "Microsoft.DevTestLab/schedules/*",
            *_under("Network/networkSecurityGroups", "read join/action"),
            *_under("Network/publicIPAddresses", "read join/action"),
        ),
    ),
    Role(
        "Role Based Access Control Administrator",
        ("*/read", *_under("Authorization/roleAssignments", "write delete")),
    ),
    Role("User Access Administrator", ("*/read", "Microsoft.Authorization/*")),
    Role("Contributor", ("*",), _under("Authorization", "*/Delete */Write elevateAccess/Action")),
    Role("Owner", ("*",)),
)
