"""For a pull request or a job's summary."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._audit.result import Audit
from vllm_compat._report import escaping, wording
from vllm_compat._report.groups import ChangeGroup, Section, sections

#: GitHub refuses a longer comment.
_COMMENT_LIMIT = 65_536
_LEFT_OUT = "{} more did not fit here. `--format text --detail` lists everything."


def render(audit: Audit, detail: bool) -> str:
    return within(None if detail else _COMMENT_LIMIT, audit, detail)


def within(limit: int | None, audit: Audit, detail: bool) -> str:
    """A group that would take the report over `limit` bytes is left out, and counted."""
    found = sections(audit)
    *others, outcome = map(escaping.prose, wording.closing(audit, found))
    blocks = [f"## vllm-compat {audit.command}", escaping.markdown(wording.heading(audit))]
    blocks += [f"**{outcome}**", *others]
    blocks += [escaping.markdown_grid(*grid) for grid in wording.grids(audit, found)]
    blocks.append("\n".join(f"- {escaping.prose(wording.note_text(n))}" for n in audit.notes))
    size, left_out = _size("\n\n".join([*blocks, _LEFT_OUT.format(10**9)])), 0
    for block in _listed(found, detail):
        if limit is None or size + _size(block) <= limit:
            blocks.append(block)
            size += _size(block)
        else:
            left_out += 1
    if left_out:
        blocks.append(_LEFT_OUT.format(left_out))
    return "\n\n".join(filter(None, blocks))


def _size(block: str) -> int:
    return len(f"{block}\n\n".encode())


def _listed(found: list[Section], detail: bool) -> Iterator[str]:
    for section in found:
        if detail or section.fails or section.key == "on-base":
            heading = f"### {escaping.markdown(section.heading)}\n\n"
            for group in section.groups:
                yield heading + "\n\n".join(_group(group, detail))
                heading = ""


def _group(group: ChangeGroup, detail: bool) -> Iterator[str]:
    yield f"#### {escaping.prose(group.headline)}"
    if group.upstream:
        yield escaping.code_block("\n".join(group.upstream), "diff")
    for effect in group.effects():
        if effect.reason:
            yield escaping.prose(effect.reason)
        if effect.code:
            yield escaping.code_block(effect.code)
        yield "\n".join(f"- {escaping.markdown(place)}" for place in effect.places)
        if effect.source:
            yield escaping.code_block(effect.source, "python")
        if effect.next_step:
            yield f"**Next:** {escaping.prose(effect.next_step)}"
    for diff in group.diffs if detail else ():
        code = escaping.code_block(diff, "diff")
        yield f"<details><summary>Upstream's diff</summary>\n\n{code}\n\n</details>"
