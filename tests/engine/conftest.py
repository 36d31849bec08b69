import pytest

from engine_case import MAX_TOKENS, PROMPTS
from vllm_compat.testing.models import transformers_tokens


@pytest.fixture(scope="session")
def expected_tokens(tiny_model):
    return transformers_tokens(tiny_model, PROMPTS, MAX_TOKENS)
