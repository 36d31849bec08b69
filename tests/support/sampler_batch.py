"""One description of a speculative batch, run through either model runner's real entry points."""

from __future__ import annotations

import dataclasses
from importlib import import_module, metadata
from types import SimpleNamespace

import torch

from vllm_compat._declare.versions import Range, release_of
from vllm_compat_patches.rejection_sampler import V1, V2

RELEASE = release_of(metadata.version("vllm"))
#: Two whole blocks and a short one.
VOCAB = 600


@dataclasses.dataclass
class Batch:
    logits: torch.Tensor  # [requests, steps + 1, vocab], before temperature
    drafts: torch.Tensor  # [requests, steps]
    counts: list[int]
    temperature: list[float]
    draft_logits: torch.Tensor | None = None  # [requests, steps, vocab], before temperature
    seeds: list[int | None] | None = None
    top_k: int | None = None  # V1 only: the V2 runner masks before it calls the sampler
    top_p: float | None = None

    def only(self, requests):
        def pick(value):
            if isinstance(value, list):
                return [value[request] for request in requests]
            return value[requests] if isinstance(value, torch.Tensor) else value

        return Batch(**{name: pick(value) for name, value in vars(self).items()})

    def cells(self, extra):
        """The request and step of each flat position."""
        pairs = [(r, step) for r, count in enumerate(self.counts) for step in range(count + extra)]
        return torch.tensor(pairs, dtype=torch.int64).view(-1, 2).unbind(1)

    def scaled(self, logits):
        divisor = torch.tensor([t or 1.0 for t in self.temperature])
        return (logits / divisor[:, None, None]).to(logits.dtype)


def random_batch(seed, temperature, counts, *, dtype=torch.float32, vocab=VOCAB, with_draft=False):
    """Drafts that are mostly the target's argmax. Logits are whole numbers, so they tie often."""
    generator = torch.Generator().manual_seed(seed)
    shape = (len(counts), max(*counts, 1) + 1, vocab)
    logits = (torch.randn(shape, generator=generator) * 3).round().to(dtype)
    draft = logits[:, :-1] + torch.randn(shape, generator=generator)[:, :-1].to(dtype) / 2
    wrong = torch.rand(draft.shape[:2], generator=generator) < 0.3
    tokens = (logits[:, :-1].argmax(2) + wrong) % vocab
    return Batch(logits, tokens, counts, temperature, draft if with_draft else None)


def v1_metadata(batch, device="cpu"):
    def each(value):
        return None if value is None else torch.tensor([value] * len(batch.counts), device=device)

    greedy = import_module(V1).GREEDY_TEMPERATURE
    return SimpleNamespace(
        temperature=torch.tensor([float(t or greedy) for t in batch.temperature], device=device),
        all_greedy=not any(batch.temperature),
        all_random=all(batch.temperature),
        top_k=each(batch.top_k),
        top_p=each(batch.top_p),
        generators={
            request: torch.Generator().manual_seed(seed)
            for request, seed in enumerate(batch.seeds or ())
            if seed is not None
        },
    )


def prepare_v1(batch, device="cpu", **options):
    """The call, made as the runner makes it. The bonus token is the argmax."""
    upstream = import_module(V1)
    cells = batch.cells(0)
    logits, tokens = batch.logits[cells].to(device), batch.drafts[cells].int().to(device)
    ends = torch.tensor(batch.counts).cumsum(0).int().to(device)
    bonus = batch.logits[range(len(batch.counts)), batch.counts].argmax(1, True).int().to(device)
    probs = None
    if batch.draft_logits is not None:
        probs = batch.scaled(batch.draft_logits)[cells].float().softmax(1).to(device)
    sampling = v1_metadata(batch, device)
    steps = batch.drafts.shape[1]

    def call():
        constrain = getattr(upstream, "compute_probs", None) or upstream.apply_sampling_constraints
        target = constrain(logits, ends, sampling)
        if RELEASE in Range(">=0.11.1,<0.16"):
            target = target.softmax(1, dtype=torch.float32)
        return upstream.rejection_sample(
            tokens, batch.counts, steps, ends, probs, target, bonus, sampling, **options
        )

    return call


def prepare_v2(batch, device="cpu", *, sharded=False, **options):
    """The call, with the requests in slots that are not their places in the batch."""
    size, steps = batch.drafts.shape
    request, step = batch.cells(1)
    slot = size - torch.arange(size)

    def by_slot(values):
        return torch.cat([values.new_zeros(1, *values.shape[1:]), values.flip(0)]).to(device)

    draft = batch.draft_logits
    if draft is not None and RELEASE in Range("<0.28"):
        draft = batch.scaled(draft)
    if draft is not None and sharded:
        draft = SimpleNamespace(values=draft, row_mapping=by_slot(torch.arange(size).int()))
    elif draft is not None:
        draft = by_slot(draft)
        if RELEASE in Range(">=0.34"):
            draft = SimpleNamespace(values=draft, row_mapping=None)
    seeds = [
        int(torch.randint(2**62, ())) if seed is None else seed
        for seed in batch.seeds or [None] * size
    ]
    arguments = (
        batch.scaled(batch.logits)[request, step].to(device),
        draft,
        batch.drafts[request, step - 1].masked_fill(step == 0, 1).int().to(device),
        torch.tensor([-1, *batch.counts]).add(1).cumsum(0).int().to(device),
        (step + 17).to(device),
        slot.int().to(device),
        slot[request].int().to(device),
        step.int().to(device),
        by_slot(torch.tensor(batch.temperature, dtype=torch.float32)),
        by_slot(torch.tensor(seeds)),
        steps,
    )
    return lambda: import_module(V2).rejection_sample(*arguments, **options)


def prepare(runner, batch, device="cpu", **options):
    return (prepare_v1 if runner == "v1" else prepare_v2)(batch, device, **options)


def run(runner, batch, **options):
    """Each request's tokens, once the result's layout has been checked."""
    result = prepare(runner, batch, **options)()
    if runner == "v1":
        tokens, lengths = result, (result != -1).sum(1)
        assert tokens.dtype == torch.int32
    else:
        tokens, lengths = result
        assert (tokens.dtype, lengths.dtype) == (torch.int64, torch.int32)
    assert tokens.shape == (len(batch.counts), batch.drafts.shape[1] + 1)
    assert tokens.is_contiguous()
    rows = [row[:n] for row, n in zip(tokens.tolist(), lengths.tolist(), strict=True)]
    assert all(row and min(row) >= 0 and max(row) < batch.logits.shape[2] for row in rows)
    return rows


def synthetic(runner, rates):
    """The options that accept each step at a fixed rate."""
    options = {"synthetic_conditional_rates": torch.tensor(rates)}
    return options | {"synthetic_mode": True} if runner == "v1" else options
