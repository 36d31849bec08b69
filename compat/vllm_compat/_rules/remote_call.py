"""A worker's method cannot take the arguments that the executor now sends to it by name."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.lineage import Lineage
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Change, Finding, Verdict
from vllm_compat._rules._subclassing import only_raises, remote_calls_to, takes
from vllm_compat._upstream.call_texts import RemoteCall
from vllm_compat._upstream.signatures import refusal


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    worker = now.ours[0]
    refused = {call.method for call in remote_calls_to(before) if _complaint(before, call)}
    for call in remote_calls_to(now):
        why = _complaint(now, call)
        if why and call.method not in refused:
            refused.add(call.method)
            yield case.finding(
                Verdict.SIGNATURE,
                f"{call.method} cannot take the remote call at {call.place}: {why}",
                "Give it the parameters of vLLM's own worker.",
                place=Place(worker.scope.file.path, worker.methods[call.method].lineno),
                target=f"{case.contact.name}.{call.method}",
                through=ContactKind.OVERRIDE,
                change=Change(f"{case.target}.{call.method}", "is called with other arguments"),
            )


def _complaint(worker: Lineage, call: RemoteCall) -> str | None:
    """For a method in the class's own body."""
    node = worker.ours[0].methods.get(call.method)
    if node is None or only_raises(node):
        return None
    return refusal(takes(node), call.shape)
