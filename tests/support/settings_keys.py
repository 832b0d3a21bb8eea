"""Every dotted key under lodger:cluster, taken from the JSON Schema and so not from how a reader finds them."""

from collections import defaultdict

from lodger.settings.models import ClusterSpec

_SCHEMA = ClusterSpec.model_json_schema()


def _walk(schema, path):
    if "$ref" in schema:
        schema = _SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]]
    yield ".".join(path), schema.get("type")
    for each in schema.get("anyOf", ()):
        yield from _walk(each, path)
    by_name = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for key, inner in [*schema.get("properties", {}).items(), *(("main", each) for each in by_name)]:
        yield from _walk(inner, (*path, key)) if isinstance(inner, dict) else ()


def _types_by_key():
    types = defaultdict(list)
    for key, kind in _walk(_SCHEMA, ()):
        types[key].append(kind)
    return {key: kinds for key, kinds in types.items() if key}


#: The JSON types that each key takes. `main` stands for any name in a map.
TYPES = _types_by_key()
