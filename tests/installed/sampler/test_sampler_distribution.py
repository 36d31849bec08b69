"""Random requests must come out distributed as the target model's, whatever was drafted."""

from dataclasses import replace
from importlib import import_module

import pytest

#: On both sides of each block boundary.
SUPPORT = [0, 3, 255, 256, 300, 511, 512, 599]
SIZE, STEPS, TEMPERATURE = 3000, 2, 0.7
#: Seeds are fixed. A correct sampler would fail one comparison in 10,000 on new ones.
ALPHA = 1e-4


def p_value(tokens, expected):
    """Pearson's chi-squared test. A token that is impossible gives 0."""
    import torch

    seen = torch.bincount(torch.as_tensor(tokens), minlength=len(expected)).double()
    possible = expected > 0
    if seen[~possible].any():
        return 0.0
    mean = expected[possible].double() * len(tokens)
    assert mean.min() >= 5, "too few samples for the test to hold"
    statistic = ((seen[possible] - mean) ** 2 / mean).sum()
    return float(torch.special.gammaincc((possible.sum() - 1).double() / 2, statistic / 2))


@pytest.fixture
def make(batches, torch):
    """Many copies of one request, with a different target and drafter at each step."""

    def make(with_draft, dtype="float32"):
        shape = torch.tensor([0.9, 0.1, -0.5, 0.4, -0.2, 0.7, 0.0, -0.6])
        logits = torch.full((2, STEPS + 1, batches.VOCAB), -torch.inf)
        for step in range(STEPS + 1):
            logits[0, step, SUPPORT] = shape.roll(step)
            logits[1, step, SUPPORT] = -shape.roll(step)
        logits[1, :, 100] = -1  # The drafter also proposes a token that the target never would.
        target, draft = logits.to(getattr(torch, dtype))
        tokens = target[:-1].argmax(1).expand(SIZE, -1)
        if with_draft:
            tokens = (draft[:-1].float() / TEMPERATURE).softmax(1).multinomial(SIZE, True).T
        return batches.Batch(
            target.expand(SIZE, -1, -1),
            tokens.clone(),
            [STEPS] * SIZE,
            [TEMPERATURE] * SIZE,
            draft[:-1].expand(SIZE, -1, -1) if with_draft else None,
        )

    return make


def worst_fit(runner, rows, logits):
    """The lowest p-value of any step. The V1 sampler is handed its bonus, so that is left out."""
    expected = (logits.double() / TEMPERATURE).softmax(1)
    return min(
        p_value([row[step] for row in rows if len(row) > step], expected[step])
        for step in range(STEPS + (runner == "v2"))
        if any(len(row) > step for row in rows)
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("with_draft", [False, True])
def test_tokens_follow_the_target_at_the_best_acceptance_rate(
    runner, batches, make, torch, with_draft, dtype
):
    batch = make(with_draft, dtype)
    rows = batches.run(runner, batch)
    assert worst_fit(runner, rows, batch.logits[0]) > ALPHA

    target = batch.scaled(batch.logits)[0, 0].double().softmax(0)
    rate = target.max()
    if with_draft:
        rate = target.minimum(batch.scaled(batch.draft_logits)[0, 0].double().softmax(0)).sum()
    assert p_value([int(len(row) > 1) for row in rows], torch.stack([1 - rate, rate])) > ALPHA


@pytest.mark.parametrize("with_draft", [False, True])
@pytest.mark.parametrize("fault", ["no residual", "lenient", "shared number"])
def test_the_fit_catches_a_biased_sampler(runner, batches, make, monkeypatch, with_draft, fault):
    core = import_module("vllm_compat_patches.rejection_sampler._core")
    choose = core._choose

    def biased(*args, noise, **kwargs):
        if fault == "lenient":
            noise[:, :, 0] *= 0.6
        if fault == "shared number":
            noise, kwargs["draw"] = noise[:, :, :1].expand(-1, -1, 3), None
        if fault == "no residual" and (draw := kwargs.get("draw")):
            kwargs["draw"] = lambda position, refused: draw(position, refused * 0 - 1)
        return core.verify(*args, noise=noise, **kwargs)

    monkeypatch.setattr(f"vllm_compat_patches.rejection_sampler._{runner}.verify", biased)
    if fault == "no residual":
        monkeypatch.setattr(core, "_choose", lambda _, plain, *rest: choose(plain, plain, *rest))
    batch = make(with_draft)
    assert worst_fit(runner, batches.run(runner, batch), batch.logits[0]) < ALPHA


def test_ragged_padded_and_greedy_neighbours_leave_it_unbiased(runner, batches, make):
    batch = make(with_draft=True)
    batch.temperature[::5] = [0.0] * (SIZE // 5)
    batch.counts[::3] = [0] * (SIZE // 3)
    batch.drafts[::2, 0] = -1
    rows = batches.run(runner, batch)
    assert {row[0] for row in rows[::5]} == {SUPPORT[0]}
    random = [row for r, row in enumerate(rows) if r % 5 and (r % 3 or runner == "v2")]
    assert worst_fit(runner, random, batch.logits[0]) > ALPHA


@pytest.mark.parametrize(("k", "p", "kept"), [(3, None, 3), (None, 0.7, 4), (4, 0.5, 2)])
def test_top_k_and_top_p_v1(runner, batches, make, torch, k, p, kept):
    batch = replace(make(True, "bfloat16").only(list(range(1000))), top_k=k, top_p=p)
    logits = batch.logits[0]
    logits = logits.masked_fill(logits < logits.topk(kept).values[:, -1:], -torch.inf)
    assert worst_fit(runner, batches.run(runner, batch), logits) > ALPHA


@pytest.mark.vllm(">=0.23")
def test_draws_in_double_precision(runner, batches, make):
    batch = make(with_draft=True)
    option = "use_fp64_gumbel" if runner == "v1" else "use_fp64"
    assert worst_fit(runner, batches.run(runner, batch, **{option: True}), batch.logits[0]) > ALPHA


def test_consecutive_seeds_are_independent(runner, batches, make):
    batch = replace(make(with_draft=False), seeds=list(range(SIZE)))
    assert worst_fit(runner, batches.run(runner, batch), batch.logits[0]) > ALPHA


def test_one_seed_is_independent_along_the_text_v2(runner, torch):
    from vllm_compat_patches._sampling.noise import race, uniforms

    seed, pos = torch.zeros(20_000, dtype=torch.int64), torch.arange(20_000)
    accepting = (uniforms(seed, pos) * 4).floor()
    drawn = race(lambda _, times: 1 / times, 4, seed, pos, False)
    step = accepting + 4 * drawn
    joint = step[:-1] + 16 * step[1:]
    assert p_value(joint[::2].long(), torch.full((256,), 1 / 256)) > ALPHA


@pytest.mark.vllm(">=0.20")
def test_synthetic_rates(runner, batches, make, torch):
    rows = batches.run(runner, make(with_draft=False), **batches.synthetic(runner, [0.8, 0.25]))
    assert p_value([len(row) - 1 for row in rows], torch.tensor([0.2, 0.6, 0.2])) > ALPHA


def test_the_tail_of_a_full_vocabulary_survives_a_dominant_token(runner, batches, torch):
    """Each other token is 1e-9 of the mass: a float32 sum over the whole row never reaches it."""
    size, vocab = 120, 151_936
    logits = torch.zeros(1, 2, vocab)
    logits[:, :, 0] = 20.7
    draft = torch.full((1, 1, vocab), -torch.inf)
    draft[:, :, 0], draft[:, :, 1] = 0, -9
    logits[:, :, 1] = -torch.inf
    tokens = torch.ones(size, 1, dtype=torch.int64)
    batch = batches.Batch(logits.expand(size, -1, -1), tokens, [1] * size, [1.0] * size)
    rows = batches.run(runner, replace(batch, draft_logits=draft.expand(size, -1, -1)))
    assert p_value([row[0] * 8 // vocab for row in rows], torch.full((8,), 1 / 8)) > ALPHA
    assert len({row[0] for row in rows}) > size - 5
