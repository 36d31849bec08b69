from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

F, NEW = "def f(a): return a", "def new(a): ..."


def until(name, condition, after, verdict, **more):
    return Upgrade(name, F, after, NEW, verdict, "vllm.m:f", condition=condition, **more)


CASES = [
    until("it does not hold", "exists('vllm.m:fix')", F, "ok", kinds=[]),
    until(
        "it holds",
        "exists('vllm.m:fix') | released('>=9')",
        f"{F}\nfix = 1",
        "obsolete",
        finding={"detail": "no longer needed: vllm.m:fix exists or vllm is >=9", "fails": False},
    ),
    until("only one of two holds", "exists('vllm.m:f') & released('>=9')", F, "ok"),
    until("the target went with the defect", "missing('vllm.m:f')", "", "obsolete"),
    until("by the number", "released('>=0.2')", F, "obsolete"),
    until(
        "source cannot decide it",
        "exists('vllm.m:fix') | exists('vllm.m:C.fix')",
        f"{F}\nif CUDA: fix = 1\nimport lib\nclass C(lib.Base): ...",
        "unknown",
        finding={"detail": "cannot be decided: it is defined only on one side"},
    ),
    until(
        "nor the parameters of a variable",
        "has_parameter('vllm.m:g', 'a')",
        f"{F}\ng = make()",
        "unknown",
        finding={"detail": "cannot be decided: vllm.m:g has a parameter"},
    ),
    until("its package was not given", "exists('torch:fix')", F, "ok"),
]
