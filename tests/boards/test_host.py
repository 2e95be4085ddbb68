"""The firmware as a process, at the limits of what it sends."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edgellm.device.launch import serve
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.importers import load_model
from edgellm.targets.protocol import MAX_BUFFER_WORDS
from tests.support.devices import copy_of, exported, host_program
from tests.support.exports import quick_export
from tests.support.models import layer, random_model, tiny


def test_a_buffer_past_16_bit_offsets_is_used_only_as_far_as_they_reach():
    spec = replace(tiny(layer(), vocab_size=MAX_BUFFER_WORDS + 100), max_context=8192)
    export = exported("host", spec, score_rows=8192)
    with serve(host_program(export)) as device:
        device.feed([1, 2])
        np.testing.assert_array_equal(device.logits(), export.simulator().feed([1, 2])[-1])
        with pytest.raises(InputError, match="8192 parts"):
            device.score([[1]] * 8192)


def test_the_terminal_shows_text_but_no_control_character(tmp_path):
    demo = load_model(resources.DEMO_MODEL)
    spec = tiny(layer(), vocab_size=demo.spec.vocab_size)
    export = quick_export(replace(random_model(spec), tokenizer=demo.tokenizer), tmp_path / "out")
    text = "<\0\x1b\x7f\x80\x9b\x9f\t\xa0\u041b>"  # the last letter ends with the byte 0x9B too
    literal = "".join(f"\\{byte:03o}" for byte in text.encode()).encode()
    edit = lambda source: source.replace(b"Type a line.", literal)  # noqa: E731
    edited = copy_of(export, tmp_path / "copy", "firmware/terminal.c", edit)
    assert "<\t\xa0\u041b>" in subprocess.check_output(host_program(edited), input=b"\r").decode()
