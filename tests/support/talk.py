"""A small model that chats, and a session that says what it is told to."""

import functools
import random
import tempfile
from dataclasses import replace

from edgellm.files import resources
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import Draw
from tests.support import models
from tests.support.exports import quick_export
from tests.support.text import text_model

LAMP = {
    "type": "object",
    "properties": {
        "room": {"type": "string", "enum": ["hall", "den"]},
        "note": {"type": "string"},
        "level": {"type": "integer", "minimum": 0, "maximum": 100},
        "on": {"type": "boolean"},
    },
    "required": ["room", "on"],
}
SHORT = LAMP | {"properties": LAMP["properties"] | {"note": {"type": "string", "maxLength": 3}}}


def tool(name="lamp", parameters=LAMP):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def user(content):
    return {"role": "user", "content": content}


@functools.cache
def talker(recurrent=False, **settings):
    model = text_model("qwen")
    if recurrent:
        layers = (models.layer(models.ConvSpec(taps=3)), models.layer())
        other = models.random_model(replace(model.spec, layers=layers))
        model = replace(other, tokenizer=model.tokenizer, stop_tokens=model.stop_tokens)
    resources.cache_folder().mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(dir=resources.cache_folder(), prefix="talker-")
    return quick_export(model, folder, **{"context": 700, "portable": True} | settings)


class Scripted(SimulatedDevice):
    """Draws its script and then a stop token. Under a mask it takes any allowed token."""

    def __init__(self, export, script):
        super().__init__(export)
        self.script, self.n_masks, self.fed = iter(script), 0, []
        self.rng = random.Random(0)

    def feed(self, tokens):
        self.fed += tokens

    def draw(self, sampler=None, after=(), allowed=None, n_best=None):
        self.feed(after)
        self.n_masks += allowed is not None
        stop = self.graph.stop_tokens[0]
        token = (
            next(self.script, stop)
            if allowed is None
            else int(self.rng.choice(allowed.nonzero()[0]))
        )
        return Draw(token, token in self.graph.stop_tokens)
