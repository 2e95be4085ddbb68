"""Quick exports for tests."""

from edgellm.bundle.options import Options
from edgellm.exporter import export
from tests.support.needs import shared_file


def quick_options(**settings):
    return Options.of(effort="quick", **settings)


def quick_export(source, out, board="host", **settings):
    return export(source, board, out, quick_options(**settings))


def stories_export(out, board="sim-m4", **settings):
    tokenizer = shared_file("tok512.bin")
    return quick_export(shared_file("stories260K.bin"), out, board, tokenizer=tokenizer, **settings)
