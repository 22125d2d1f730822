"""Records as bytes: a JSON tree, then its arrays. Decoding builds only known records and runs no code."""

import json
import struct
from math import prod
from typing import Any

import numpy as np

from covey.problem.arrays import FORM_BY_CLASS, FORM_BY_NAME

LENGTH = struct.Struct("<Q")


def encode(value: Any) -> bytes:
    blobs: list[bytes] = []
    end = 0

    def blob(data: bytes) -> int:
        nonlocal end
        blobs.append(data)
        end += len(data)
        return end - len(data)

    def tree(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, tuple | list):
            return [tree(member) for member in item]
        if isinstance(item, dict):
            return {"dict": {key: tree(member) for key, member in item.items()}}
        if isinstance(item, bytes):
            return {"bytes": len(item), "at": blob(item)}
        if isinstance(item, np.ndarray) and item.dtype.kind in "OUT":
            texts = item.ravel().tolist()
            if all(isinstance(text, str) for text in texts):
                return {"texts": texts, "shape": item.shape}
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            # The memory order is kept, because BLAS gives other bits for a transposed layout.
            order = "F" if item.flags.f_contiguous and not item.flags.c_contiguous else "C"
            data = item.tobytes("F") if order == "F" else item.tobytes()
            return {"array": item.dtype.str, "shape": item.shape, "order": order, "at": blob(data)}
        if form := FORM_BY_CLASS.get(type(item)):
            members = {stored: tree(getattr(item, own)) for own, stored in form.names.items()}
            version = {"version": form.version} if form.version else {}
            return {"record": form.name, "fields": members, **version}
        raise TypeError(f"a checkpoint cannot hold a {type(item).__name__}")

    text = json.dumps(tree(value), separators=(",", ":")).encode()
    return b"".join([LENGTH.pack(len(text)), text, *blobs])


def decode(data: bytes) -> Any:
    start = LENGTH.size + LENGTH.unpack_from(data)[0]

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(build(member) for member in node)
        if not isinstance(node, dict):
            return node
        if "dict" in node:
            return {key: build(member) for key, member in node["dict"].items()}
        if "bytes" in node:
            return data[start + node["at"] : start + node["at"] + node["bytes"]]
        if "texts" in node:
            return np.array(node["texts"], str).reshape(node["shape"])
        if "array" in node:
            flat = np.frombuffer(data, node["array"], prod(node["shape"]), start + node["at"])
            return flat.copy().reshape(node["shape"], order=node["order"])
        form = FORM_BY_NAME[node["record"]]
        if node.get("version", 0) != form.version:
            raise ValueError(f"its {form.name} is of another version")
        own = {stored: name for name, stored in form.names.items()}
        members = node["fields"].items()
        return form.cls(**{own[key]: build(member) for key, member in members if key not in form.retired})

    return build(json.loads(data[LENGTH.size : start]))


def decode_private(data: bytes) -> Any:
    """A method's own state; None if there is none, or if this version of the method keeps another kind."""
    try:
        return decode(data) if data else None
    except (KeyError, TypeError, ValueError):
        return None
