from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

NEW = "def new(self): ..."
BARE, OWN = "class C: ...", "class C:\n def f(self): ..."
ABSTRACT = "class B:\n @abstractmethod\n def f(self): ...\nclass C(B): ..."


def adding(name, after, verdict, **more):
    return Upgrade(name, BARE, after, NEW, verdict, "vllm.m:C.f", "add", **more)


CASES = [
    adding("there is still room", BARE, "ok", kinds=[]),
    adding(
        "an assignment now hides upstream's own",
        OWN,
        "collides",
        scanned="body",
        kinds=["changed"],
        finding={"detail": "its own, at vllm/m.py:2", "change": "vllm.m:C.f is new"},
    ),
    adding("the runtime refuses a declared one", OWN, "collides", condition="released('>9')"),
    adding("an inherited abstract method leaves room", ABSTRACT, "ok", kinds=[]),
    adding(
        "an inherited method does not", ABSTRACT.replace("abstract", ""), "collides", scanned="body"
    ),
    adding(
        "nor does the class's own abstract method",
        "class C:\n @abstractmethod\n def f(self): ...",
        "collides",
        scanned="body",
    ),
    Upgrade("a replacement", OWN, OWN, NEW, "ok", "vllm.m:C.f", kinds=[]),
    adding(
        "the first of two definitions is named",
        "class C:\n if X:\n  def f(self): ...\n else:\n  def f(self): return 1",
        "collides",
        scanned="body",
        finding={"detail": "at vllm/m.py:3"},
    ),
]


def test_each_new_body_is_a_finding_of_its_own(scan_on):
    scan = scan_on(adding("", OWN, ""), OWN.replace("...", "print()"))
    assert {finding["rule"] for finding in scan.findings} == {"collides"}
    assert sorted(finding["releases"] for finding in scan.findings) == [["later"], ["new"]]
