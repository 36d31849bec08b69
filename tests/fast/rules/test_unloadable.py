import pytest

from upgrades import Upgrade, run_both, test_check_and_scan_agree  # noqa: F401

CASES = [Upgrade("it loads", "", "", "def new(*args, **kwargs): ...", "ok")]


@pytest.mark.parametrize(
    ("code", "files", "cause"),
    [
        ("def new(:", {}, "new.py does not parse"),
        ("def other(): ...", {}, "has no 'new'"),
        (
            "from . import more\ndef new(*a, **k): ...",
            {"more": "def f(:"},
            "more.py does not parse",
        ),
    ],
)
def test_check_fails_where_the_replacement_cannot_be_imported(code, files, cause):
    check, _ = run_both(Upgrade("", "", "", code, "", files=files))
    assert [(f["verdict"], cause in f["detail"]) for f in check.findings] == [("missing", True)] * 2
    assert check.code == 1
