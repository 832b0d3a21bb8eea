"""The rules for someone else's network, through the engine."""

import pytest

from lodger.planner.permissions import role_file
from support.blueprints import Declared
from support.common import AZURE
from support.engine import Stack, writes


@pytest.mark.engine
def test_the_printed_role_closes_an_azure_subnet_and_the_rules_can_go_in_place(tmp_path):
    place = {"azure": {"resource_group": "my-rg", "subnet": "network/corp/ml"}, "public_ips": "none"}
    declared = Declared(AZURE, **place)
    (role := tmp_path / "role.json").write_text(role_file(declared.plan, declared.needs))
    stack = Stack(tmp_path, roles=[f"{role}@{scope}" for scope in {need.scope for need in declared.needs}])
    assert writes(stack.configure(AZURE, **place).up())["create ApplicationSecurityGroup"] == 1
    assert writes(stack.edit(firewall=False).up()) == {
        "update NetworkInterface": 1,
        "delete NetworkSecurityGroup": 1,
        "delete ApplicationSecurityGroup": 1,
    }
