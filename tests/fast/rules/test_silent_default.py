from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

OLD = {"config.a": "class ModelConfig:\n    trace: bool = False"}
GONE = {"config.a": "class ModelConfig: ...\nclass DebugConfig: ..."}
MOVED = {"config.a": GONE["config.a"].removesuffix(" ...") + "\n    trace: bool = False"}
HEAD = (
    "from vllm.config.a import ModelConfig\ndef new(c: ModelConfig = None, x=None, *a, **k):\n    "
)
ASK = "getattr(c, 'trace', False)"


def asking(name, after, code, verdict="ok", **finding):
    return Upgrade(name, OLD, after, HEAD + code, verdict, finding=finding)


CASES = [
    asking(
        "the field moved",
        MOVED,
        f"return {ASK}  # here",
        "missing",
        kind="no-op",
        moved_to="vllm.config.a:DebugConfig.trace",
        detail="so this getattr always gives its default",
    ),
    asking(
        "the object is only known by its name",
        MOVED,
        "getattr(x.model_config, 'trace', None)  # here",
        "missing",
    ),
    asking("the field stays", {"config.a": OLD["config.a"] + "\nmore = 1"}, ASK),
    asking("it went with its feature", GONE, ASK),
    asking(
        "its namesake is in another package", {**GONE, "other.b": "class B:\n    trace: int"}, ASK
    ),
    asking("the code tries a second object", MOVED, f"return {ASK} or getattr(x, 'trace', False)"),
    asking("the code knows the new class", MOVED, f"return {ASK} or x.debug_config.is_on"),
    Upgrade(
        "a patch puts it back, on some class",
        *(OLD, MOVED, HEAD + ASK, "ok"),
        assignment="import vllm.config.a\nvllm.config.a.ModelConfig.trace = property(new)",
        declaration="patch.add('vllm.config.a:ModelConfig.trace', 'PLUGIN.new:new')",
    ),
    asking("it only asks", MOVED, "hasattr(c, 'trace')"),
    asking(
        "it is gone, and the plugin also reads it outright",
        GONE,
        f"print(c.trace)  # here\n    return {ASK}  # here",
        "missing",
        kind="no-op",
        detail="though the plugin relies on it at",
    ),
]
