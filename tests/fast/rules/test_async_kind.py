from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

SYNC, ASYNC, YIELDS = "def f(a): ...", "async def f(a): ...", "def f(a): yield a"
CONTEXT = f"@contextmanager\n{YIELDS}"
IN_CLASS = "class f:\n {}"


def pair(name, before, after, ours, verdict, **more):
    code = "from contextlib import contextmanager\n" + ours.replace("f(", "new(")
    return Upgrade(name, before, after, code, verdict, "vllm.m:f", **more)


CASES = [
    pair(
        "upstream becomes async",
        *(SYNC, ASYNC, SYNC, "signature"),
        finding={"detail": "f is async, and the replacement is sync", "change": "f is async"},
    ),
    pair("upstream becomes sync", ASYNC, SYNC, ASYNC, "signature", finding={"on_base": False}),
    pair("async for sync", SYNC, SYNC, ASYNC, "signature", finding={"on_base": True}),
    pair("both are async", ASYNC, ASYNC, ASYNC, "ok"),
    pair("upstream returns a future", *["def f(a) -> Future: ..."] * 2, ASYNC, "ok"),
    pair("a decorator decides", *[f"@make_async\n{SYNC}"] * 2, ASYNC, "ok"),
    pair("a list for a generator", SYNC, YIELDS, SYNC, "body"),
    pair("a generator for a list", YIELDS, SYNC, YIELDS, "body"),
    pair("upstream becomes a context manager", YIELDS, CONTEXT, YIELDS, "signature"),
    pair("both are context managers", CONTEXT, CONTEXT, CONTEXT, "ok"),
    pair("it always returned a coroutine", ASYNC, ASYNC, SYNC, "signature", scanned="ok"),
    Upgrade(
        "a wrap hands the coroutine on",
        *(SYNC, ASYNC, "def new(f):\n    return lambda a: f(a)", "body", "vllm.m:f", "wrap"),
    ),
    Upgrade(
        "a swapped class's method",
        *(IN_CLASS.format(SYNC), IN_CLASS.format(ASYNC), f"class new:\n def own(a): ...\n {SYNC}"),
        *("signature", "vllm.m:f"),
        finding={"change": "vllm.m:f.f is async"},
    ),
    pair(
        "a wrapper hands the coroutine of another function on",
        SYNC,
        ASYNC,
        "async def mine(a): ...\ndef f(*args, **kwargs): return mine(*args, **kwargs)",
        "signature",
        scanned="body",
    ),
]
