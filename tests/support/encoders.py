"""Small encoders with random weights, and schemas that between them use every kind of head."""

import json
import string
from dataclasses import replace

from edgellm.grammar.heads import heads_of
from edgellm.grammar.numbers import NUMBER_WORDS
from edgellm.grammar.reading import KNOTS
from edgellm.grammar.shapes import Number
from edgellm.model import Commands, Model
from edgellm.spec import EncoderSpec, FfnSpec, ModelSpec, NormSpec, PoolingSpec, RopeSpec
from edgellm.tensors import tensor_shapes
from edgellm.tokenizer.words import FEATURES, Vocabulary
from tests.support import models
from tests.support.models import attention, layer, random_model, tiny
from tests.support.schemas import HOSTILE_NAMES, array, integer, record, text
from tests.support.text import word_pieces

EVERYTHING = record(
    optional=["urgent", "note", "gain", "level"],
    urgent={"type": "boolean"},
    mode={"enum": ["heat", "heating", "é", 1, 10, None]},
    where=record(
        ["street"], street=text(12, 2), at=record(floor=integer(-17, 203)), v={"const": 2}
    ),
    serial=integer(-(2**40), 2**62),
    gain={"type": "number", "exclusiveMinimum": -0.1, "maximum": 12.25},
    note={"type": ["string", "null"], "maxLength": 4},
    level={"anyOf": [integer(0, 100), {"enum": ["low", "high"]}]},
    guests=array({"type": "string"}, 2),
    sizes=array(integer(1, 9), 3, 1),
)
INTENTS = record(intent={"enum": [f"intent {n}" for n in range(300)]})
LEVELS = record(["value"], device={"enum": ["fan", "light"]}, value=integer(0, 100))
HOSTILE = record(["a"], **{name: {"enum": HOSTILE_NAMES[:9]} for name in HOSTILE_NAMES})

_PIECES = [
    *string.ascii_lowercase,
    "##s",
    "##ing",
    "##a",
    "##é",
    "set",
    "se",
    "日",
    "%",
    *NUMBER_WORDS,
]


def random_encoder(schema=EVERYTHING, seed=0, dim=40, n_layers=2, threshold=0.5):
    heads, vocabulary = heads_of(schema), Vocabulary.of(_PIECES[seed:], 99, 64)
    mixer = models.attention(2, 2, 16, causal=False, rope=RopeSpec(base=100, interleaved=True))
    ffn = FfnSpec(width=52, activation="relu", gated=False, taps=3)
    spec = ModelSpec(
        vocab_size=vocabulary.size,
        dim=dim,
        layers=(models.layer(mixer, ffn),) * n_layers,
        max_context=37,
        encoder=EncoderSpec(
            features=FEATURES, pool_width=70, n_choices=heads.n_choices, n_tags=heads.n_tags or None
        ),
    )
    commands = Commands(
        schema=json.dumps(schema),
        vocabulary=vocabulary,
        implied=tuple(
            (head.source.low, head.source.high)[seed % 2 :]
            if isinstance(head.source, Number)
            else ()
            for head in heads.slots
        ),
        calibration=tuple(round(65535 * (knot / 65536) ** 0.25) for knot in KNOTS),
        threshold=round(threshold * 65536),
    )
    tensors = models.random_tensors(tensor_shapes(spec), seed)
    tensors["heads.choices.weight"] *= 4 + 5 * seed  # so that some answers are confident
    return Model(spec, tensors, commands=commands)


def text_encoder(mode="mean", normalize=True):
    """A small BERT, which gives embeddings."""
    norm = NormSpec(kind="layer", bias=True)
    ffn = FfnSpec(width=72, activation="gelu", gated=False, bias=True)
    each = layer(attention(3, 3, rope=None, causal=False), ffn, norm=norm, norm_after=True)
    spec = tiny(each, each, vocab_size=word_pieces().size, learned_positions=True, final_norm=None)
    spec = replace(spec, embed_norm=norm, pooling=PoolingSpec(mode=mode, normalize=normalize))
    return replace(random_model(spec), tokenizer=word_pieces())
