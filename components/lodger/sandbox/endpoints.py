"""Logs each web request of a program, and hands it to the stand-in for its host."""

from lodger.sandbox.azure import endpoints as azure
from lodger.sandbox.cloud import TOKEN
from lodger.sandbox.gcp import endpoints as gcp
from lodger.sandbox.request import Reply, Request
from lodger.sandbox.store import Call
from lodger.sandbox.world import World

#: For `--allow-from me`: an address that is set aside for examples.
OWN_ADDRESS = "203.0.113.7"


def answer(world: World, request: Request) -> Reply:
    with world.lock:
        call = Call("http", "GET" if request.body is None else "POST", request.url)
        world.store.calls.append(call)
        status, content = _route(world, request)
        call.refused = None if status == 200 else str(status)
        return status, content


def _route(world: World, request: Request) -> Reply:
    if request.host == "api.ipify.org":
        return 200, {"ip": OWN_ADDRESS}
    if request.host not in azure.HOSTS and not request.host.endswith(".googleapis.com"):
        return 502, {"error": "The sandbox reaches no other host."}
    if request.authorization != f"Bearer {TOKEN}":
        return 401, {"error": "The token is missing or wrong."}
    route = azure.route if request.host in azure.HOSTS else gcp.route
    # Not 404, which a live check may take for a definite no.
    return route(world, request) or (501, {"error": "The sandbox does not know this call."})
