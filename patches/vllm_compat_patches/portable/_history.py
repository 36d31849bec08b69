"""What the tokens so far do to a request's logits: penalties, bad words and the thinking budget.

Under speculation a request has several rows. The text of the row at `expanded_local_pos` ends with
that many drafts, which are the inputs of that row and of those before it.
"""

from __future__ import annotations

import torch
from torch import Tensor, inf

from .._sampling import host
from .._sampling.vocabulary import slabs_of
from ._logits import unpack
from ._ragged import columns, update

#: The logit of a token that has to come next.
_FORCED = 1e9


def count_tokens(
    grid: tuple[int, int],
    expanded_idx_mapping: Tensor,
    all_token_ids: Tensor,
    prompt_len: Tensor,
    prefill_len: Tensor,
    prompt_bin_mask: Tensor,
    output_bin_counts: Tensor,
    block_size: int,
) -> None:
    """For new requests, set a bit for each token of the prompt, and count those after it."""
    slots, vocab = expanded_idx_mapping.long(), output_bin_counts.shape[1]
    tokens = all_token_ids[:, : grid[1] * block_size][slots].long().clamp_(0, vocab - 1)
    column = columns(tokens, tokens.shape[1])
    in_prompt = column < prompt_len[slots][:, None]
    in_output = ~in_prompt & (column < prefill_len[slots][:, None])
    bins = (slots[:, None] * vocab + tokens).view(-1)
    output_bin_counts.view(-1).index_add_(0, bins, in_output.view(-1).int())

    # Adding up the bits of distinct tokens is the same as or-ing them.
    tokens = tokens.masked_fill_(~in_prompt, -1).sort(1).values
    is_first = tokens > torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=-1)
    words = slots[:, None] * prompt_bin_mask.shape[1] + tokens.clamp_(min=0) // 32
    bits = is_first.int() << (tokens % 32).int()
    prompt_bin_mask.view(-1).index_add_(0, words.view(-1), bits.view(-1))


def penalties(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    token_ids: Tensor,
    expanded_local_pos: Tensor,
    repetition_penalty: Tensor,
    frequency_penalty: Tensor,
    presence_penalty: Tensor,
    prompt_bin_mask: Tensor,
    output_bin_counts: Tensor,
) -> None:
    slots = expanded_idx_mapping
    rows, vocab = logits.shape
    back = columns(logits, _most_drafts(slots))
    drafts = token_ids[(columns(logits, rows)[:, None] - back).clamp_(min=0)].long()
    drafts.masked_fill_(back >= expanded_local_pos[:, None], -1)
    repetition, frequency, presence = (
        _by_row(penalty, slots)
        for penalty in (repetition_penalty, frequency_penalty, presence_penalty)
    )
    repeats = any(value != 1 for value in host.in_batch(repetition_penalty, slots) or [0])
    one = repetition.new_ones(())

    for slab in slabs_of(logits, vocab):
        counts = output_bin_counts[:, slab].index_select(0, slots).float()
        if len(back):
            column = drafts - slab.start
            inside = column.clamp(0, counts.shape[1] - 1)
            counts.scatter_add_(1, inside, (inside == column).float())
        present, scores = counts.clamp(max=1), logits[:, slab].float()
        if repeats:
            words = prompt_bin_mask[:, slab.start // 32 : -(-slab.stop // 32)].index_select(
                0, slots
            )
            seen = unpack(words, 0, 1, torch.float32)[:, : counts.shape[1]].clamp_(min=present)
            # A positive logit is divided and a negative one multiplied, without a branch.
            positive = scores.clamp(min=0).mul_(one.lerp(1 / repetition, seen))
            scores.clamp_(max=0).mul_(one.lerp(repetition, seen)).add_(positive)
        logits[:, slab] = scores.sub_(counts.mul_(frequency)).sub_(present.mul_(presence))


def _by_row(by_slot: Tensor, slots: Tensor) -> Tensor:
    return by_slot.index_select(0, slots).unsqueeze_(1)


def _most_drafts(slots: Tensor) -> int:
    """A bound on the drafts of any one request: each has one row that is no draft's."""
    requests = host.noted(slots)
    return len(slots) - (1 if requests is None else len(requests))


class _Texts:
    """The text of each row, with its drafts."""

    def __init__(
        self, slots: Tensor, local_pos: Tensor, table: Tensor, total_len: Tensor, inputs: Tensor
    ) -> None:
        self._table, self._inputs, self._slot = table, inputs, slots.unsqueeze(1)
        self._has_drafts = _most_drafts(slots) > 0
        self.drafts = local_pos.unsqueeze(1)
        self.length = _by_row(total_len, slots)
        if self._has_drafts:
            self.length += self.drafts

    def at(self, place: Tensor) -> Tensor:
        """The token at this place. Outside the text it is some value that the caller masks."""
        flat = place.add(self._slot, alpha=self._table.shape[1])
        settled = self._table.take(flat.clamp_(0, self._table.numel() - 1))
        if not self._has_drafts:
            return settled
        distance, row = self.length - place, columns(place, len(self._slot))[:, None]
        draft = self._inputs[(row + 1 - distance).clamp_(0, len(self._slot) - 1)]
        return torch.where(distance <= self.drafts, draft, settled)


def bad_words(
    grid: tuple[int, int],
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    bad_word_token_ids: Tensor,
    bad_word_offsets: Tensor,
    num_bad_words: Tensor,
    all_token_ids: Tensor,
    prompt_len: Tensor,
    total_len: Tensor,
    input_ids: Tensor,
    expanded_local_pos: Tensor,
) -> None:
    """Ban the last token of each word whose other tokens are what the output ends with."""
    slots, most_words = expanded_idx_mapping, grid[1]
    width = max(host.in_batch(bad_word_token_ids, slots) or [bad_word_token_ids.shape[1]])
    if not width or not most_words:
        return
    tokens = bad_word_token_ids[:, :width].index_select(0, slots)
    ends = bad_word_offsets[:, 1 : most_words + 1].index_select(0, slots).long()
    no_word = columns(ends, most_words) >= _by_row(num_bad_words, slots)
    # The words lie end to end. Those that a slot's last request left behind get the last place.
    lasts = ends.clamp_(min=1).masked_fill_(no_word, width).sub_(1)
    column = columns(tokens, width).expand_as(tokens).contiguous()
    word = torch.searchsorted(lasts, column).clamp_(max=most_words - 1)

    # Each word is laid over the text so that its last token would come next.
    texts = _Texts(slots, expanded_local_pos, all_token_ids, total_len, input_ids)
    place = column.sub_(lasts.gather(1, word)).add_(texts.length)
    differs = (texts.at(place) != tokens) | (place < _by_row(prompt_len, slots))
    differs &= place < texts.length
    differences = no_word.to(logits.dtype).scatter_add_(1, word, differs.to(logits.dtype))
    ceiling = differences.sub_(0.5).mul_(inf)
    banned = tokens.gather(1, lasts).long().clamp_(0, logits.shape[1] - 1)
    logits.scatter_reduce_(1, banned, ceiling, "amin")


def thinking_markers(
    req_ids: Tensor,
    thinking_token_budget: Tensor,
    all_token_ids: Tensor,
    total_len: Tensor,
    cached_last_start: Tensor,
    cached_last_end: Tensor,
    reasoning_start_token_ids: Tensor,
    natural_reasoning_end_token_ids: Tensor,
) -> None:
    """Note where each request's settled text last began and ended its reasoning, or -1."""
    texts, length = all_token_ids[req_ids], total_len[req_ids][:, None]
    column = columns(texts, texts.shape[1])
    has_budget = thinking_token_budget[req_ids] >= 0
    markers = reasoning_start_token_ids, natural_reasoning_end_token_ids
    for cache, marker in zip((cached_last_start, cached_last_end), markers, strict=True):
        found = column + len(marker) <= length
        for offset in range(len(marker)):
            found &= texts.roll(-offset, 1) == marker[offset]
        last = cache[req_ids]
        update(last, column.where(found, -1).amax(1), has_budget)
        cache[req_ids] = last


def thinking_budget(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    thinking_token_budget: Tensor,
    all_token_ids: Tensor,
    total_len: Tensor,
    input_ids: Tensor,
    expanded_local_pos: Tensor,
    cached_last_start: Tensor,
    cached_last_end: Tensor,
    reasoning_start_token_ids: Tensor,
    natural_reasoning_end_token_ids: Tensor,
    reasoning_end_token_ids: Tensor,
) -> None:
    """Force the next token of the closing marker on each row that has reasoned for too long."""
    slots = expanded_idx_mapping
    texts = _Texts(slots, expanded_local_pos, all_token_ids, total_len, input_ids)
    after = columns(logits, _most_drafts(slots) + 1)

    def ends_with(marker: Tensor, after: Tensor) -> Tensor:
        found = after + len(marker) <= texts.length
        for offset in range(len(marker)):
            found &= texts.at(texts.length - after - len(marker) + offset) == marker[offset]
        return found

    def last_of(marker: Tensor, cache: Tensor) -> Tensor:
        among_drafts = ends_with(marker, after) & (after < texts.drafts)
        starts = torch.where(
            among_drafts, texts.length - after - len(marker), _by_row(cache, slots)
        )
        return starts.amax(1, keepdim=True)

    began = last_of(reasoning_start_token_ids, cached_last_start)
    ended = last_of(natural_reasoning_end_token_ids, cached_last_end)
    budget = _by_row(thinking_token_budget, slots)
    spent = texts.length - began - len(reasoning_start_token_ids)
    must_close = (budget >= 0) & (began > ended) & (spent >= budget)

    written = torch.zeros_like(began)
    for count in range(1, len(reasoning_end_token_ids)):
        written.masked_fill_(ends_with(reasoning_end_token_ids[:count], after[:1]), count)
    token = reasoning_end_token_ids[written].long()
    logits.scatter_(1, token, logits.gather(1, token).masked_fill_(must_close, _FORCED))
