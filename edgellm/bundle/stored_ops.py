"""How program.json spells each op.

These names, keys and defaults are part of the format, and `model_id` hashes them. They stay as they
are when a class or a field is renamed. A new setting needs a default that means the old behaviour.
"""

from typing import Any

from edgellm.errors import InputError
from edgellm.graph import ops
from edgellm.graph.ops import Op, View

_NEEDED: Any = object()  # has no default, so it is always written


def _keys(needed: str, **defaults: Any) -> dict[str, Any]:
    return dict.fromkeys(needed.split(), _NEEDED) | defaults


_CACHE_READER = _keys("q keys n_heads scale", window=None, causal=True, mask=None)
_LINEAR = _keys("x weight", blocks=1)

# Every op also has `out` and `width`.
STORED_OPS: dict[str, tuple[type[Op], dict[str, Any]]] = {
    "Add": (ops.Add, _keys("a b")),
    "Attention": (
        ops.Attention,
        _CACHE_READER
        | _keys("values", softcap=None, slopes=None, sink_logits=None, selection=None)
        | {"pinned": 0, "pinned_q": None},
    ),
    "Delta": (ops.Delta, _keys("q k v beta step rate n_key_heads")),
    "Embed": (ops.Embed, _keys("weight", scale=1.0, by_position=False)),
    "EmbedSum": (ops.EmbedSum, _keys("weight features")),
    "Gate": (ops.Gate, _keys("x function", other=None)),
    "Head": (ops.Head, _LINEAR | _keys("", scale=1.0, softcap=None, screen=None, shortlist=None)),
    "Indexer": (ops.Indexer, _CACHE_READER | _keys("weights top_k")),
    "Join": (ops.Join, _keys("a b n_heads", shared=False)),
    "Linear": (ops.Linear, _LINEAR),
    "Neighbours": (ops.Neighbours, _keys("x taps")),
    "Norm": (ops.Norm, _keys("x weight eps", n_heads=1, center=False)),
    "Pool": (ops.Pool, _keys("x bias")),
    "Quantize": (ops.Quantize, _keys("x", blocks=1)),
    "Rope": (ops.Rope, _keys("x phases n_heads pairs", interleaved=False, gain=1.0, limit=None)),
    "ShortConv": (ops.ShortConv, _keys("x weight taps")),
    "Shortlist": (ops.Shortlist, _keys("x count")),
    "Store": (ops.Store, _keys("x n_heads type", window=None)),
}
_NAMES = {kind: name for name, (kind, _) in STORED_OPS.items()}


def stored_name(op: Op) -> str:
    return _NAMES[type(op)]


def describe_op(op: Op) -> dict[str, Any]:
    """Defaults are left out, so that adding a setting to an op changes no older program."""
    name = stored_name(op)
    described = {"op": name, "out": op.out, "width": op.width}
    for key, default in STORED_OPS[name][1].items():
        if (value := getattr(op, key)) != default:
            is_view = isinstance(value, View)
            described[key] = [value.tensor, value.width, value.start] if is_view else value
    return described


def read_op(values: dict[str, Any]) -> Op:
    if (name := values["op"]) not in STORED_OPS:
        raise _too_new(f"the op {name}")
    kind, keys = STORED_OPS[name]
    if unknown := [key for key in values if key not in (*keys, "op", "out", "width")]:
        raise _too_new(f"{name}'s setting `{unknown[0]}`")
    settings: dict[str, Any] = {"out": values["out"], "width": values["width"]}
    for key, default in keys.items():
        value = values[key] if default is _NEEDED else values.get(key, default)
        settings[key] = View(*value) if isinstance(value, list) else value
    return kind(**settings)


def _too_new(what: str) -> InputError:
    return InputError(f"The export uses {what}, which this edgellm lacks. Upgrade edgellm.")
