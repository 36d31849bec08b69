"""The formats by name. Each is given the audit, and whether to list everything."""

from __future__ import annotations

import json
from collections.abc import Callable

from vllm_compat._audit.result import Audit
from vllm_compat._report import data, github, markdown, page, text

FORMATS: dict[str, Callable[[Audit, bool], str]] = {
    "text": text.render,
    "markdown": markdown.render,
    "github": github.render,
    "html": page.render,
    "json": lambda audit, detail: json.dumps(data.as_json(audit), indent=2),
}
