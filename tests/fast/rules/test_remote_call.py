from subclassing import subclass
from upgrades import test_check_and_scan_agree  # noqa: F401


def sending(arguments):
    call = f"x.collective_rpc('profile', {arguments})"
    return f"class WorkerBase: ...\nclass Base: ...\ndef f(x): {call}"


OLD, NEW = sending("args=(start,)"), sending("args=(start, prefix)")
MINE = "class Mine(WorkerBase):\n    def profile(self, start): ..."
HERE = MINE + "  # here"

CASES = [
    subclass(
        "one more argument",
        OLD,
        NEW,
        HERE,
        "signature",
        contact="override",
        target="vllm.m.WorkerBase.profile",
        change="vllm.m:WorkerBase.profile is called with other arguments",
        detail="profile cannot take the remote call at vllm/m.py:3: too many positional arguments",
        next_step="Give it the parameters of vLLM's own worker.",
    ),
    subclass("a keyword", OLD, sending("kwargs=dict(start=1, prefix=2)"), HERE, "signature"),
    subclass("a key", OLD, sending("args=(1,), kwargs={'prefix': 2}"), HERE, "signature"),
    subclass("a key that it takes", OLD, sending("kwargs={'start': 2}, timeout=1"), MINE),
    subclass("an argument is dropped", OLD, sending("timeout=1"), HERE, "signature"),
    subclass("the arguments are hidden", OLD, sending("args=given"), MINE),
    subclass("they are unpacked", OLD, sending("args=(*given,)"), MINE),
    subclass("it did not fit on the base", NEW, sending("args=(1, 2, 3)"), MINE),
    subclass("it only raises", OLD, NEW, MINE.replace("...", "raise NotImplementedError")),
    subclass("it is no worker", OLD, NEW, MINE.replace("WorkerBase", "Base")),
    subclass(
        "below a base of the plugin's",
        *(OLD, NEW, "class Mid(WorkerBase): ...\n" + HERE.replace("WorkerBase", "Mid")),
        "signature",
    ),
]
