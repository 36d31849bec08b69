from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

G = "def g(): ..."
OTHER = "vllm.__version__ != '0.1.0'"
GONE = "from vllm.m import g"


def running(name, *lines, verdict="refused", top="", after=G, **more):
    body = "".join(f"\n    {line}" for line in lines)
    code = f"import os, vllm.m\n{top}\ndef new(*args, **kwargs):{body}"
    return Upgrade(name, G, after, code, verdict, **more)


CASES = [
    running(
        "a variable can lift it", f"if not os.getenv('SKIP') and {OTHER}:  # here", "    raise E"
    ),
    running("an option asks for it", f"if kwargs and {OTHER}:", "    raise E", verdict="ok"),
    running(
        "the plugin refuses the release",
        f"if {OTHER}:  # here",
        "    raise RuntimeError",
        finding={
            "kind": "crash",
            "change": "vllm is refused by the plugin",
            "detail": "this test of the release leads to an error",
            "next_step": "Let the release through",
        },
    ),
    running(
        "no branch is for it",
        "if vllm.__version__ == '0.1.0':",
        "    pass",
        "elif vllm.__version__ == '0.1.5':  # here",
        "    pass",
        "else:",
        "    raise RuntimeError",
    ),
    running("by an assertion", "assert vllm.__version__ == '0.1.0'  # here"),
    running(
        "what lies behind the pin is judged too",
        "if vllm.__version__ == '0.1.0':  # here",
        f"    {GONE}  # here",
        "else:",
        "    raise RuntimeError",
        after="",
    ),
    running(
        "and behind one that cannot be evaluated",
        "if vllm.__version__ != open('pin').read():",
        "    raise RuntimeError",
        f"{GONE}  # here",
        verdict="missing",
        after="",
    ),
    running(
        "by a feature test, which still guards what follows",
        "if not hasattr(vllm.m, 'g'):  # here",
        "    raise RuntimeError",
        "vllm.m.g()",
        after="",
    ),
    running(
        "it takes an option too", f"if args and {OTHER}:", "    raise ValueError", verdict="ok"
    ),
    running(
        "only older releases are refused",
        "if vllm.__version__ == '0.1.0':",
        "    raise RuntimeError",
        verdict="ok",
    ),
    running(
        "a caller catches it",
        "try:",
        "    require()",
        "except RuntimeError:",
        "    pass",
        top=f"def require():\n    if {OTHER}:\n        raise RuntimeError",
        verdict="ok",
    ),
    Upgrade(
        "a module asks for what another of the plugin's has added",
        G,
        "",
        "import vllm.m\nif not hasattr(vllm.m, 'added'):\n    raise RuntimeError\n"
        f"{GONE}  # here\ndef new(*args, **kwargs): ...",
        "missing",
    ),
    running("it exits", f"if {OTHER}:  # here", "    sys.exit(1)", top="import sys"),
    running(
        "no case is for it",
        "match vllm.__version__:",
        "    case '0.1.0':  # here",
        "        pass",
        "    case _:",
        "        raise RuntimeError",
    ),
]
