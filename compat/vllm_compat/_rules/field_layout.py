"""A dataclass of the plugin's can no longer be built on its base, so its file does not import."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from vllm_compat._contacts.lineage import Layer, Lineage, PluginLayer, UpstreamLayer
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.records import Layout, layout, layout_of


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    if _layout(now.cls) is None or _fault(before) or not (fault := _fault(now)):
        return
    what, effect, step = fault
    detail = f"defining {now.cls.home.name} raises TypeError: {effect}"
    yield case.finding(Verdict.SIGNATURE, detail, step, change=case.change(case.target, what))


def _layout(layer: Layer) -> Layout | None:
    if isinstance(layer, UpstreamLayer):
        return layout(layer.release, layer.home)
    return layout_of(layer.node) if isinstance(layer, PluginLayer) else None


def _fault(lineage: Lineage) -> tuple[str, str, str] | None:
    """Upstream's change, what it does to the class, and the way out."""
    layouts = {layer: found for layer in lineage.layers if (found := _layout(layer))}
    own = layouts[lineage.cls]
    for layer, inherited in layouts.items():
        if layer in lineage.theirs and inherited.is_frozen != own.is_frozen:
            what = "is now frozen" if inherited.is_frozen else "is no longer frozen"
            return what, f"{layer.home.name} {what}", f"Pass frozen={inherited.is_frozen}."
    has_default: dict[str, bool] = {}
    by_name: dict[str, bool] = {}
    for each in reversed(layouts.values()):
        for field in each.fields:
            # One that is declared anew keeps its place, and finds the old default on the class.
            has_default[field.name] = field.has_default or has_default.get(field.name, False)
            by_name[field.name] = field.is_by_name
    for first, second in pairwise(name for name in has_default if not by_name[name]):
        if has_default[first] and not has_default[second]:
            effect = f"`{second}` has no default, and now follows `{first}`, which has one"
            step = f"Give `{second}` a default, or pass kw_only=True."
            return f"now has a default for `{first}`", effect, step
    return None
