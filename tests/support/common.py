"""What tests of every part share."""

import os
from pathlib import Path

import pytest

from lodger.model.names import StackId
from lodger.model.record import COMPONENT_TYPES
from lodger.model.stored import StoredResource
from lodger.planner.resolve import resolve
from lodger.settings.layers import Layer, merge

ROOT = Path(__file__).parents[2]
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBok+q3+7mOAasV+6BvpyzxSWEaPKUtnIoZsBtpOPopE"
OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIO1eYbiyanb1Qc4klbB1UXWtYrv4Yv0/kxIdOvcDDaLA"

AZURE = {"cloud": "azure", "region": "westus", "ssh": {"public_key": KEY}, "pools": {"main": {}}}
GCP = {
    "cloud": "gcp",
    "zone": "us-central1-a",
    "gcp": {"project": "my-project"},
    "ssh": {"public_key": KEY},
    "pools": {"main": {}},
}


def need(present, what):
    """Skips where `what` is absent, except in CI, which must run everything."""
    if present:
        return
    if os.environ.get("LODGER_TEST_EVERYTHING"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing")


def shared(*parts):
    """A path in the folder of outside references and real input files, which lies beside the project."""
    path = ROOT.parent.joinpath("shared", *parts)
    need(path.exists(), f"../shared/{'/'.join(parts)}")
    return path


def pool(**settings):
    return {"pools": {"main": settings}}


def stored(type_, key, id_="", cluster="cluster", **fields):
    """A cluster's resource, as the state holds it."""
    component = f"urn:pulumi:dev::lodger::{COMPONENT_TYPES['gcp' if type_.startswith('gcp:') else 'azure']}"
    return StoredResource(f"{component}${type_}::{cluster}-{key}", id_, f"{component}::{cluster}", **fields)


def plan_of(base, **changes):
    return resolve([Layer("lodger:cluster", merge(base, changes))], StackId("lodger", "dev"), ROOT)


def pool_of(base, **pool):
    return plan_of(base, pools={"main": pool}).pools[0]
