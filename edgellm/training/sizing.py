"""The encoder's shapes. They depend on the schema and the size limit alone, never on the examples,
so that firmware can take a retrained model's weights."""

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError
from edgellm.grammar.heads import Heads
from edgellm.graph.constants import weight_bytes
from edgellm.model import Commands, Model
from edgellm.quant import shape_graph
from edgellm.spec import (
    AttentionSpec,
    EncoderSpec,
    FfnSpec,
    LayerSpec,
    ModelSpec,
    NormSpec,
    RopeSpec,
)
from edgellm.tensors import tensor_shapes
from edgellm.tokenizer.words import FEATURES, Vocabulary

WEIGHT_BYTES = 380_000  # with its vocabulary and firmware, that leaves some of 512 KiB spare
CONTEXT = 40  # words

_HEAD_DIM = 16
_NORM = NormSpec(kind="layer")  # PyTorch has a fast kernel for it, and none for RMS
# For a schema of enums alone, and for one with fields that are read from the sentence.
_LAYERS, _FFN_RATIO, _POOL_RATIO = (1, 2), (2, 1.5), (4, 2)
_ROWS_PER_BUCKET = 4  # at least
_LEAST_ROWS, _MOST_ROWS = 512, 40_000
# Each width, after the least size that is better spent on it than on more words.
_WIDTHS = ((900_000, 96), (150_000, 64), (0, 32))


def choose_shapes(heads: Heads, max_weight_bytes: int) -> tuple[ModelSpec, Vocabulary]:
    """The vocabulary has no pieces yet. It gets the bytes that the layers leave."""
    dim = next(width for least, width in _WIDTHS if max_weight_bytes >= least)
    least, more = (size_of(_spec(heads, dim, rows)) for rows in (_LEAST_ROWS, _LEAST_ROWS + 1))
    if least > max_weight_bytes:
        raise DoesNotFitError(
            f"A model for this schema takes at least {least:,} bytes. Raise --max-weight-bytes.",
            weight_bytes=least,
        )
    rows = min(_LEAST_ROWS + (max_weight_bytes - least) // (more - least), _MOST_ROWS) // 32 * 32
    buckets = 1 << (rows // _ROWS_PER_BUCKET).bit_length() - 1
    return _spec(heads, dim, rows), Vocabulary((), rows - buckets, buckets)


def _spec(heads: Heads, dim: int, rows: int) -> ModelSpec:
    """Finding a string's ends takes a second layer. Many choices take a wide pool."""
    n_heads, rope = dim // _HEAD_DIM, RopeSpec(base=100, interleaved=True)
    attention = AttentionSpec(
        n_heads=n_heads, n_kv_heads=n_heads, head_dim=_HEAD_DIM, rope=rope, causal=False
    )
    width = round(_FFN_RATIO[bool(heads.slots)] * dim)
    layer = LayerSpec(
        mixer=attention,
        norm=_NORM,
        ffn=FfnSpec(width=width, activation="relu", gated=False, taps=3),
    )
    encoder = EncoderSpec(
        features=FEATURES,
        pool_width=_POOL_RATIO[bool(heads.slots)] * dim,
        n_choices=heads.n_choices,
        n_tags=heads.n_tags or None,
    )
    layers = (layer,) * _LAYERS[bool(heads.slots)]
    return ModelSpec(
        vocab_size=rows,
        dim=dim,
        layers=layers,
        final_norm=_NORM,
        max_context=CONTEXT,
        encoder=encoder,
    )


def size_of(spec: ModelSpec) -> int:
    unread = dict.fromkeys(tensor_shapes(spec), lambda: ())
    blank = Commands(
        schema="", vocabulary=Vocabulary((), 0, 0), implied=(), calibration=(), threshold=0
    )
    return weight_bytes(shape_graph(Model(spec, unread, commands=blank), Options()).constants)
