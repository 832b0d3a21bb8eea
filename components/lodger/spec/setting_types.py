"""What the models say of a path of keys: whether it is a setting, and whether it holds text."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from lodger.spec.base import Settings
from lodger.spec.layers import KeyPath
from lodger.spec.models import LAUNCH_KEYS, ClusterSpec
from lodger.spec.values import Output


def is_setting(path: KeyPath) -> bool:
    return type_at(path) is not None


def is_list(path: KeyPath) -> bool:
    return get_origin(type_at(path)) is tuple


def is_map(path: KeyPath) -> bool:
    """One whose keys the user chooses."""
    return get_origin(type_at(path)) is dict


def takes_text(path: KeyPath) -> bool:
    """Also for a list of text, which may be written as its only item."""
    kind = _item(type_at(path))
    return kind is str or get_origin(kind) is Literal


def type_at(path: KeyPath) -> Any:
    kind: Any = ClusterSpec
    for key in path:
        kind = _item(kind)
        if isinstance(key, int):
            continue
        if get_origin(kind) is dict:
            kind = _bare(get_args(kind)[1])
        elif kind is ClusterSpec and key in LAUNCH_KEYS:
            continue  # They hold overrides, in the shape of the cluster.
        elif isinstance(kind, type) and issubclass(kind, Settings) and key in kind.model_fields:
            kind = _bare(kind.model_fields[key].annotation)
        else:
            return None
    return kind


def _item(kind: Any) -> Any:
    return _bare(get_args(kind)[0]) if get_origin(kind) is tuple else kind


def _bare(kind: Any) -> Any:
    """Without its validators, and without the alternatives that no one can type."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        typed = [each for each in get_args(kind) if each is not NoneType and get_origin(each) is not Output]
        return _bare(typed[0]) if len(typed) == 1 else kind
    return kind
