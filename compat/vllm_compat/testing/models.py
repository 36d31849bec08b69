"""A model small enough for any CI runner, and the tokens that transformers gives for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


def make_tiny_model(folder: Path, noise: float = 0.0, vocab_size: int = 256) -> Path:
    """Save a seeded, random, two-layer Qwen3 with no tokenizer.

    With ``noise`` it is a perturbed copy, which as a draft model is right only some of the time.
    """
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    # Qwen3, since vLLM runs it on its own layers; Llama goes through its Transformers backend.
    config = Qwen3Config(
        vocab_size=vocab_size,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=512,
        # Wide enough that the next token depends on the context, so that a wrong cache shows.
        initializer_range=0.1,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = Qwen3ForCausalLM(config)
        for weight in model.parameters():
            weight += noise * weight.std() * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def transformers_tokens(
    model: str | Path, prompts: Sequence[Sequence[int]], max_tokens: int
) -> list[list[int]]:
    """The greedy continuation of each prompt, computed without vLLM."""
    import torch
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(model).float()
    continuations = []
    for prompt in prompts:
        ids = torch.tensor([prompt])
        tokens = network.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, do_sample=False
        )
        continuations.append(tokens[0, len(prompt) :].tolist())
    return continuations
