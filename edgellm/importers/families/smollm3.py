"""SmolLM3: Llama in which some layers have no RoPE."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.settings import Settings
from edgellm.spec import ModelSpec


def read_spec(config: Settings) -> ModelSpec:
    config.assume(
        num_key_value_heads=4,
        max_position_embeddings=32768,
        rope_theta=2e6,
        tie_word_embeddings=True,
    )
    config.ignore("max_window_layers")
    n_layers, period = decoder.n_layers(config), config.size("no_rope_layer_interval", 4)
    rotates = [(index + 1) % period != 0 for index in range(n_layers)]
    if "no_rope_layers" in config:  # despite its name, 1 marks a layer that has RoPE
        rotates = config.choices("no_rope_layers", n_layers, {0: False, 1: True})
    slides = config.flag("use_sliding_window") and "sliding_window" in config
    windows = decoder.windows(config, lambda index: slides and not rotates[index])
    mixer = decoder.attention(config)
    mixers = [
        replace(mixer, window=window, rope=mixer.rope if rotary else None)
        for window, rotary in zip(windows, rotates, strict=True)
    ]
    return decoder.model(config, decoder.layers(config, mixers))


FAMILY = decoder.Family(read_spec)
