"""Match the tensors that a spec needs with those that a checkpoint holds."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from edgellm.errors import InputError
from edgellm.model import StoredTensor
from edgellm.spec import ModelSpec
from edgellm.spec_check import check_spec
from edgellm.tensors import Shapes, tensor_shapes

Stored = dict[str, StoredTensor]

# From the spec's names to the checkpoint's. `*` stands for the layer's number, and a name without
# `.weight` or `.bias` covers both. Tensors that map to one name are its rows, in the order listed.
Names = Mapping[str, str]


def in_layers(prefix: str, names: Names) -> dict[str, str]:
    """Names for every layer, where the checkpoint's layers are `prefix.0`, `prefix.1` and so on."""
    return {f"layers.*.{ours}": f"{prefix}.*.{theirs}" for ours, theirs in names.items()}


def by_role(tensor: StoredTensor, n_heads: int, n_roles: int) -> StoredTensor:
    """From rows that hold each head's query, key and so on in turn, to all the queries first."""
    return tensor.changed(
        lambda rows: rows.reshape(n_heads, n_roles, -1).swapaxes(0, 1).reshape(rows.shape)
    )


def lookup(name: str, names: Names) -> tuple[str, str] | None:
    """The most specific key that covers a spec's tensor, and the checkpoint's name for it."""
    layer = re.match(r"layers\.(\d+)\.", name)
    for spelling in (name, name.replace(layer[1], "*", 1)) if layer else (name,):
        for key in (spelling, re.sub(r"\.(weight|bias)$", "", spelling)):
            if key in names:
                theirs = names[key] + spelling[len(key) :]
                return key, theirs.replace("*", layer[1]) if layer else theirs
    return None


def map_tensors(
    spec: ModelSpec,
    names: Names,
    stored: Stored,
    where: str,
    *,
    harmless: Collection[str] = (),
    other_names: Names | None = None,
) -> Stored:
    """Every tensor of the spec, unread. Missing, misshapen and unused tensors are refused.

    `harmless` holds patterns of tensors that may go unused. `other_names` are tried where the
    checkpoint lacks the usual name.
    """
    check_spec(spec)
    shapes = tensor_shapes(spec)
    order = {key: place for place, key in enumerate(names)}
    users: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in shapes:
        key, theirs = lookup(name, names) or (name, name)
        other = lookup(name, other_names or {})
        if theirs not in stored and other and other[1] in stored:
            key, theirs = other
        users[theirs].append((order.get(key, 0), name))
    tensors: Stored = {}
    for theirs, parts in users.items():
        if theirs not in stored:
            raise InputError(_missing(where, theirs, parts[0][1]))
        tensors |= _split(stored[theirs], {name: shapes[name] for _, name in sorted(parts)})
    unused = [
        name
        for name in stored
        if name not in users and not any(fnmatchcase(name, pattern) for pattern in harmless)
    ]
    if unused:
        more = f" and {len(unused) - 3} more" if len(unused) > 3 else ""
        raise InputError(
            f"{where} holds tensors that its settings give no use for: {', '.join(unused[:3])}"
            f"{more}. Leaving them out could change the model. Check that the settings belong to "
            "these weights, and merge any adapter first."
        )
    return tensors


def _missing(where: str, theirs: str, ours: str) -> str:
    remedy = "Check that the settings belong to these weights and that every file is there."
    if ours == "head.weight":
        remedy = "The head is declared untied; if it is the embedding, declare it tied."
    return f"{where} lacks the tensor {theirs}, which is the model's {ours}. {remedy}"


def _split(whole: StoredTensor, parts: Shapes) -> Stored:
    """Cut a stored tensor into runs of rows. Axes of length 1, as in a convolution, are dropped."""
    columns = {shape[1:] for shape in parts.values()}
    needed = (sum(shape[0] for shape in parts.values()), *min(columns))
    if len(columns) > 1 or [n for n in whole.shape if n != 1] != [n for n in needed if n != 1]:
        raise InputError(
            f"The tensor {whole} has shape {list(whole.shape)}, but the settings need "
            f"{list(needed)} for {' and '.join(parts)}. Check that they belong to these weights."
        )

    def rows(start: int, shape: tuple[int, ...]) -> StoredTensor:
        return whole.changed(lambda values: values.reshape(needed)[start : start + shape[0]], shape)

    tensors, start = {}, 0
    for name, shape in parts.items():
        tensors[name] = rows(start, shape)
        start += shape[0]
    return tensors
