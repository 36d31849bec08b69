from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

NEW = "def new(*args, **kwargs): ..."
SWAP = "import importlib, os\nimportlib.import_module(os.environ['M']).f = lambda: 1"

CASES = [
    Upgrade(
        "the target is not known",
        *("", "", NEW, "ok"),
        assignment=SWAP,
        scanned="unknown",
        finding={"detail": "does not show which object", "next_step": "ignore"},
    ),
    Upgrade("the file has nothing to do with vLLM", "", "", f"{SWAP}\n{NEW}", "ok", kinds=[]),
    Upgrade(
        "another package", "", "", NEW, "ok", assignment="import torch\ntorch.add = new", kinds=[]
    ),
]
