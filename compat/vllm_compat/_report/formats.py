"""The formats by name. Each is given the audit, and whether to list everything."""

from __future__ import annotations

import json
from collections.abc import Callable

from vllm_compat._audit.result import Audit
from vllm_compat._report import data, github, markdown, page, sarif, text

FORMATS: dict[str, Callable[[Audit, bool], str]] = {
    "text": text.render,
    "markdown": markdown.render,
    "github": github.render,
    "sarif": sarif.render,
    "html": page.render,
    "json": lambda audit, detail: json.dumps(data.as_json(audit), indent=2),
}


def print_report(audit: Audit, name: str, *, detail: bool) -> None:
    print(FORMATS[name](audit, detail))
    if name == "github":
        github.add_job_summary(audit)
