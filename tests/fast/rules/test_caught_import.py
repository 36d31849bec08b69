from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

G = "def g(a): return sum(item.size for item in a)"
MOVED = {"m": "", "n": G}


def trying(name, handler, verdict="ok", before=G, after=MOVED, top="", **finding):
    mark = "  # here" * (verdict != "ok")
    code = f"""{top}
def new(*args, **kwargs):
    try:
        from vllm.m import g{mark}
        g(args)
    except ImportError:
        {handler}
"""
    return Upgrade(name, before, after, code, verdict, finding=finding)


CASES = [
    trying(
        "the name only moved",
        "return 'random'",
        "missing",
        kind="no-op",
        contact="import",
        moved_to="vllm.n:g",
        next_step="Import vllm.n:g.",
        detail="the error is swallowed",
    ),
    trying(
        "the fallback is for a still older release",
        "from vllm.hooks import older",
        "missing",
        after="",
        detail="its fallback fails too: vllm.m has no 'g'",
    ),
    trying("it is still there", "pass", after=G + "\nmore = 1"),
    trying("it went with its feature", "pass", after=""),
    trying("the base lacks it too", "pass", before=MOVED),
    trying("the handler tries its new home", "from vllm.n import g"),
    trying(
        "another function does",
        "pass",
        top="def other():\n    from vllm.n import h, g\n",
        before={"m": G, "n": "h = 1\nfrom vllm.m import g"},
        after={"m": "", "n": "h = 1\n" + G},
    ),
    Upgrade(
        "a version guard skips it",
        G,
        MOVED,
        """
        import vllm
        def new(*args, **kwargs):
            if vllm.__version__ == "0.1.0":
                try:
                    from vllm.m import g
                except ImportError:
                    pass
        """,
        "ok",
    ),
]
