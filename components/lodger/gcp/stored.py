"""Reads what earlier runs did from the stack's last state, and from GCP."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import pulumi
from pulumi_gcp import organizations

from lodger.gcp import ids
from lodger.gcp.earlier import Earlier, HeldDisk, from_state
from lodger.gcp.preflight import endpoints
from lodger.plan.deferred import awaited
from lodger.plan.stored import StoredCluster
from lodger.system.http import Api, CannotTellError, NotFoundError, from_provider
from lodger.system.outputs import value_of


def read_earlier(stored: StoredCluster, component: pulumi.Resource) -> Earlier:
    url = endpoints(pulumi.runtime.get_config)["compute"]

    @cache
    def connect() -> Api:
        options = pulumi.InvokeOptions(parent=component)
        return Api(from_provider(lambda: organizations.get_client_config(opts=options).access_token), [url])

    find = partial(find_attached, component=component)
    earlier = from_state(stored, partial(_is_gone, connect, url), find)
    return replace(earlier, wait_for=partial(awaited, value_of=value_of))


def find_attached(project: str, zone: str, instance: str, component: pulumi.Resource) -> list[HeldDisk]:
    from pulumi_gcp import compute

    options = pulumi.InvokeOptions(parent=component)
    try:
        disks = compute.get_instance(name=instance, project=project, zone=zone, opts=options).attached_disks
    except Exception as error:  # The SDK raises no narrower type.
        if f"/instances/{instance} not found" in str(error):
            return []
        raise pulumi.RunError(f"The disks of {instance} cannot be looked up. {error}") from None
    return [
        HeldDisk(each.source, each.device_name, each.mode, ids.key_path(each.kms_key_self_link or ""))
        for each in disks or ()
    ]


def _is_gone(connect: Callable[[], Api], url: str, request: str) -> bool:
    """The provider has no function that reads a resize request."""
    try:
        connect().call(url + request)
    except NotFoundError:
        return True
    except CannotTellError as error:
        pulumi.log.warn(f"Lodger cannot tell whether GCP still has {request}: {error}. If not, up queues it again.")
    return False
