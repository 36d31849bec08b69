from upgrades import Upgrade, test_check_and_scan_agree  # noqa: F401

WORKER = "class Worker:\n    def run(self): return [step.size for step in self.steps if step]"


def naming(code, verdict="missing", after="", **finding):
    code = code.replace("NAME", "'vllm.m.Worker'") + "  # here" * (verdict != "ok")
    whole = f"import vllm\ndef new(config=None, *args, **kwargs):\n    {code}"
    return Upgrade(code, WORKER, after, whole, verdict, finding=finding)


CASES = [
    naming(
        "config.worker_cls = NAME",
        after={"m": "", "n": WORKER},
        contact="import",
        moved_to="vllm.n:Worker",
        next_step="Name vllm.n:Worker",
        fixable=True,
    ),
    naming("def get_punica_wrapper(): return 'mine.Wrapper' if args else NAME"),
    naming("def get_backend_cls():\n        TRITON = NAME"),
    naming("config.register_model('Toy', 'vllm.m:Worker')"),
    naming("config.update(worker_cls=NAME)"),
    naming("config.worker_cls = NAME if args else None", "ok", after=WORKER + "\nmore = 1"),
    naming("if vllm.__version__ == '0.1.0': config.worker_cls = NAME", "ok"),
    naming("return config.worker_cls == NAME", "ok"),
    naming("classes = [NAME, 'vllm.n.Worker']", "ok"),
    naming("label = NAME", "ok"),
    naming("try: config.resolve_obj_by_qualname(NAME)\n    except ImportError: pass", "ok"),
]
