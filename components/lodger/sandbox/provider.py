"""Serves a mock cloud to the Pulumi engine, over the protocol that real provider plugins speak."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf import empty_pb2, struct_pb2
from google.rpc import status_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from lodger.model.record import COMPONENT_TYPES
from lodger.model.stored import logical_name, type_in
from lodger.sandbox.cloud import MockCloud, RefusedError
from lodger.sandbox.store import Properties, Record, is_ignored
from lodger.sandbox.unchecked import Unchecked, made_up_name, plain, unchecked_answer
from lodger.sandbox.world import World


def _struct(properties: Properties) -> struct_pb2.Struct:
    struct = struct_pb2.Struct()
    struct.update(properties)
    return struct


def _scalars(inputs: struct_pb2.Struct) -> Properties:
    """Returns the outputs that a preview can foresee. A nested input may come back in another shape."""
    return {key: value for key, value in plain(inputs).items() if not isinstance(value, dict | list)}


class _Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, package: str, version: str, world: World) -> None:
        self._package, self._version, self._world = package, version, world
        self._configure({})

    def _configure(self, settings: Properties) -> None:
        self._settings, self._cloud = settings, self._world.cloud_of(self._package, settings)

    def _for(self, urn: str, *, is_lookup: bool = False) -> MockCloud | Unchecked:
        _, _, types, name = urn.split("::", 3)
        is_in_cluster = not set(types.split("$")).isdisjoint(COMPONENT_TYPES.values())
        # A program may make a cluster the parent of a resource of its own.
        if self._cloud and is_in_cluster and (type_in(urn) in self._cloud.rows or not self._world.is_own_program):
            return self._cloud
        self._world.unchecked.add(f"{types.rpartition(':')[2]} {name}")
        made_up = made_up_name(name, urn)
        return Unchecked(self._world.store, self._cloud, self._settings, type_in(urn), made_up, is_lookup)

    def _unchecked_answer(self, function: str, arguments: Properties) -> Properties:
        self._world.unchecked.add(f"the function {function.rpartition(':')[2]}")
        return unchecked_answer(function, arguments)

    @contextmanager
    def _refusals(self, context: Any) -> Iterator[None]:
        try:
            with self._world.lock:
                yield
        except RefusedError as refusal:
            if refusal.partial:
                details = self._partial_failure(refusal.partial, str(refusal))
                context.set_trailing_metadata([("grpc-status-details-bin", details)])
            context.abort(grpc.StatusCode.UNKNOWN, str(refusal))
        except KeyError as missing:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"The sandbox needs the input {missing} to be set.")

    def _partial_failure(self, record: Record, reason: str) -> bytes:
        """Tells the engine to keep a resource in the state although its creation failed."""
        assert self._cloud
        outputs, inputs = _struct(self._cloud.outputs(record)), _struct(record.inputs)
        failure = pb.ErrorResourceInitFailed(id=record.id, properties=outputs, inputs=inputs, reasons=[reason])
        status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=reason)
        status.details.add().Pack(failure)
        return bytes(status.SerializeToString())

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=self._version)

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return pb.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        return pb.DiffResponse()

    def Configure(self, request: Any, context: Any) -> Any:
        self._configure(plain(request.args))
        return pb.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()

    def Check(self, request: Any, context: Any) -> Any:
        with self._refusals(context):
            name_input = self._for(request.urn).name_input(type_in(request.urn))
        if name_input and name_input not in request.news:
            made_up = made_up_name(logical_name(request.urn), request.urn)
            request.news[name_input] = plain(request.olds).get(name_input, made_up)
        return pb.CheckResponse(inputs=request.news)

    def Diff(self, request: Any, context: Any) -> Any:
        with self._refusals(context):
            old, new, stored = map(plain, (request.old_inputs, request.news, request.olds))
            changes = self._for(request.urn).diff(type_in(request.urn), old, new, stored)
        changes = {path: kind for path, kind in changes.items() if not is_ignored(path, request.ignoreChanges)}
        top_level = {path: path.split(".")[0].split("[")[0] for path in changes}
        replaces = sorted({top_level[path] for path, kind in changes.items() if kind.endswith("_REPLACE")})
        kinds = {path: pb.PropertyDiff.Kind.Value(kind) for path, kind in changes.items()}
        return pb.DiffResponse(
            changes=pb.DiffResponse.DIFF_SOME if changes else pb.DiffResponse.DIFF_NONE,
            diffs=sorted(set(top_level.values())),
            replaces=replaces,
            # Both real providers do this for a resource with a stated name.
            deleteBeforeReplace=bool(replaces),
            detailedDiff={path: pb.PropertyDiff(kind=kind, inputDiff=True) for path, kind in kinds.items()},
            hasDetailedDiff=True,
        )

    def Create(self, request: Any, context: Any) -> Any:
        if request.preview:
            return pb.CreateResponse(properties=_struct(_scalars(request.properties)))
        with self._refusals(context):
            cloud = self._for(request.urn)
            record = cloud.create(type_in(request.urn), plain(request.properties))
            return pb.CreateResponse(id=record.id, properties=_struct(cloud.outputs(record)))

    def Read(self, request: Any, context: Any) -> Any:
        with self._refusals(context):
            cloud = self._for(request.urn, is_lookup=not request.inputs)
            record = cloud.read(type_in(request.urn), request.id)
            if record is None:
                return pb.ReadResponse()
            inputs = cloud.inputs_after_refresh(record, plain(request.inputs), plain(request.properties))
            return pb.ReadResponse(id=record.id, properties=_struct(cloud.outputs(record)), inputs=_struct(inputs))

    def Update(self, request: Any, context: Any) -> Any:
        if request.preview:
            outputs = self._for(request.urn).preview_outputs(_scalars(request.news), plain(request.olds))
            return pb.UpdateResponse(properties=_struct(outputs))
        with self._refusals(context):
            cloud = self._for(request.urn)
            record = cloud.update(type_in(request.urn), request.id, plain(request.news))
            return pb.UpdateResponse(properties=_struct(cloud.outputs(record)))

    def Delete(self, request: Any, context: Any) -> Any:
        with self._refusals(context):
            self._for(request.urn).delete(type_in(request.urn), request.id, plain(request.properties))
        return empty_pb2.Empty()

    def Invoke(self, request: Any, context: Any) -> Any:
        with self._refusals(context):
            # A function has no parent to tell whose it is.
            if_unknown = self._unchecked_answer if self._world.is_own_program else None
            arguments = plain(request.args)
            if self._cloud:
                result = self._cloud.invoke(request.tok, arguments, if_unknown)
            else:
                result = self._unchecked_answer(request.tok, arguments)
        return pb.InvokeResponse(**{"return": _struct(result)})  # type: ignore[arg-type]


@contextmanager
def serve_provider(package: str, version: str, world: World) -> Iterator[int]:
    """Yields the loopback port."""
    server = grpc.server(ThreadPoolExecutor(max_workers=2))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Provider(package, version, world), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=None).wait()
