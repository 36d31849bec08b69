"""Whether a function of the plugin's can take the calls that upstream makes to its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from inspect import Signature
from typing import NamedTuple

from vllm_compat._rules._finding import Verdict
from vllm_compat._upstream.callers import UpstreamCall
from vllm_compat._upstream.signatures import (
    CallShape,
    applied,
    covers,
    lacking,
    misfit,
    refusal,
    sparest_calls,
    written,
)
from vllm_compat._upstream.symbols import Callee


class Misfit(NamedTuple):
    """``signature`` where a call does not fit, ``unknown`` where one might not, or a remark."""

    verdict: Verdict
    detail: str
    cause: str = ""
    call: UpstreamCall | None = None


def misfits(
    callee: Callee,
    replacement: Signature,
    implicit: int,
    find_calls: Callable[[], Sequence[UpstreamCall]],
) -> Iterator[Misfit]:
    """A replacement that takes all that upstream's signature allows needs no search for calls.

    Otherwise those decide, and where none is found, upstream's required parameters do. `implicit`
    is how many of the replacement's parameters Python fills in.
    """
    filled = CallShape(implicit, is_open=True)
    if refusal(replacement, filled):
        yield Misfit(Verdict.SIGNATURE, "the replacement has no parameter for self", "self")
        return
    theirs, ours = (
        applied(callee.signature, CallShape(callee.implicit)),
        applied(replacement, filled),
    )
    if covers(ours, theirs):
        return
    calls = [call for call in find_calls() if not refusal(theirs, call.shape)]
    certain = [call for call in calls if call.is_certain]
    found = list(_of_calls(theirs, ours, certain))
    if not found and all(call.shape.is_open for call in certain):
        found = list(_of_required(theirs, ours))
    yield from found or _doubts(theirs, ours, calls)


def _of_calls(theirs: Signature, ours: Signature, calls: list[UpstreamCall]) -> Iterator[Misfit]:
    for call in calls:
        if why := misfit(theirs, ours, call.shape):
            detail = f"the replacement cannot take the call at {call.place}: {why}"
            cause = f"{why} {call.shape.positionals}" if "too many" in why else why
            yield Misfit(
                Verdict.SIGNATURE, f"{detail} (upstream takes {written(theirs)})", cause, call
            )


def _of_required(theirs: Signature, ours: Signature) -> Iterator[Misfit]:
    reasons = [misfit(theirs, ours, shape) for shape in sparest_calls(theirs)]
    if all(reasons):
        detail = f"upstream takes {written(theirs)} and the replacement {written(ours)}"
        yield Misfit(
            Verdict.SIGNATURE, f"{detail}: {reasons[0]}", f"{reasons[0]} {written(theirs)}"
        )


def _doubts(theirs: Signature, ours: Signature, calls: list[UpstreamCall]) -> list[Misfit]:
    for call in calls:
        if why := misfit(theirs, ours, call.shape):
            return [Misfit(Verdict.UNKNOWN, f"if the call at {call.place} reaches it: {why}", why)]
    names = ", ".join(lacking(ours, theirs))
    if not names:
        return []
    for call in calls:
        if call.shape.is_open and call.is_certain:
            detail = f"the replacement lacks {names}, which the call at {call.place} may unpack"
            return [Misfit(Verdict.UNKNOWN, detail, names)]
    return [Misfit(Verdict.OK, f"the replacement lacks {names}, which no call found passes")]
