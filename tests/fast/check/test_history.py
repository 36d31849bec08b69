def test_a_whole_life(bench):
    body = "return sum(item.size for item in a)"
    steps = [
        {"m": ""},
        {"m": "def f(a): return 1"},
        {"m": "def f(a: int):\n 'Doc.'\n return 1"},
        {"m": f"def f(a): {body}"},
        {"m": "def f(:"},
        {"m": f"def f(a, b=0): {body}"},
        {"m": "from .n import f", "n": f"def f(a, b=0): {body}"},
        {"m": "", "n": f"def f(a, b=0): {body}"},
        {"m": "", "n": ""},
    ]
    paths = [bench.release(f"0.{n}.0", **modules) for n, modules in enumerate(steps, 1)]
    events = bench.report("vllm.m.f", *paths, command="history")["events"]
    assert [(paths.index(e["vllm"]), e["event"], e["moved_to"]) for e in events] == [
        (1, "appeared", None),
        (3, "body", None),
        (4, "unknown", None),
        (5, "signature", None),
        (6, "moved", "vllm.n:f"),
        (7, "moved", "vllm.n:f"),
        (8, "vanished", None),
    ]
    assert "(a) -> (a, b=...)" in bench.run("history", "vllm.m:f", *paths)[1]


def test_a_symbol_is_traced_back_from_its_new_name(bench):
    old, new = bench.release("0.1.0", m="def f(): g()"), bench.release("0.2.0", n="def f(): g()")
    events = bench.report("vllm.n:f", old, new, command="history")["events"]
    assert [(e["event"], e["target"]) for e in events] == [
        ("present", "vllm.m:f"),
        ("moved", "vllm.n:f"),
    ]


def test_a_misspelt_symbol(bench):
    release = bench.release("0.35.0", m="def schedule(): ...")
    status, _, err = bench.run("history", "vllm.m:shedule", release)
    assert status == 2
    assert "Did you mean vllm.m:schedule?" in err
