import pytest

from edgellm.files import resources
from edgellm.grammar import compile_schema
from edgellm.tokenizer import load_tokenizer


@pytest.fixture(scope="session")
def tokenizer():
    return load_tokenizer(resources.DEMO_MODEL / "tokenizer.json")


@pytest.fixture
def compiled(tokenizer):
    return lambda schema: compile_schema(schema, tokenizer, [1])
