"""`scan --emit-pack` on the real vLLM: the pack does what the plugin's assignments did."""

import os
import re
import subprocess
import sys

import pytest

from source_trees import write

pytestmark = pytest.mark.vllm(">=0.35")

MAIN = """
    import functools
    import os

    import vllm.utils
    from vllm.logprobs import FlatLogprobs
    from vllm.sampling_params import SamplingParams
    from vllm.utils import math_utils

    saved = vllm.utils.random_uuid
    def random_uuid():
        return "acme" + saved()[:0]
    vllm.utils.random_uuid = random_uuid
    math_utils.round_up = lambda x, y: -1

    def install():
        if getattr(SamplingParams, "_acme_patched", False) or os.getenv("ACME_OFF"):
            return
        SamplingParams._acme_patched = True
        clone = SamplingParams.clone
        @functools.wraps(clone)
        def cloned(self):
            return ["cloned", clone(self).max_tokens]
        SamplingParams.clone = cloned
        kind = SamplingParams.all_stop_token_ids.fget
        SamplingParams.all_stop_token_ids = property(lambda self: ["stops", kind(self)])
    install()

    class Members:
        _orig_len = FlatLogprobs.__len__
        def __len__(self):
            return self._orig_len() + 7
        @classmethod
        def maker(cls):
            return cls.__name__

    def copy_onto(target, members):
        for name, value in members.__dict__.items():
            if name not in ("__module__", "__dict__", "__weakref__", "__doc__"):
                setattr(target, name, value)
    copy_onto(FlatLogprobs, Members)
"""
SHOW = """
import vllm.utils
from vllm.logprobs import FlatLogprobs
from vllm.sampling_params import SamplingParams
from vllm.utils.math_utils import round_up
params = SamplingParams(max_tokens=3)
print(vllm.utils.random_uuid(), round_up(1, 2), params.clone(), params.all_stop_token_ids)
print(len(FlatLogprobs()), FlatLogprobs.maker())
"""
SEEN = "acme -1 ['cloned', 3] ['stops', set()]\n7 FlatLogprobs\n"


def test_the_pack_takes_the_place_of_the_assignments(tmp_path):
    def python(*argv, **more):
        env = {**os.environ, "VLLM_LOGGING_LEVEL": "ERROR", **more}
        done = subprocess.run(
            [sys.executable, *argv], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    write(tmp_path, {"acme/__init__.py": "", "acme/main.py": MAIN})
    scan = "-m vllm_compat scan . --base installed --offline --emit-pack pack.py"
    python(*scan.split(), VCOMPAT_CACHE=str(tmp_path / "cache"))
    pack, main = (tmp_path / "pack.py").read_text(), tmp_path / "acme/main.py"
    assert "Not carried over" not in pack
    lines = main.read_text().split("\n")
    for number in map(int, re.findall(r"#   acme/main.py:(\d+)", pack)):
        lines[number - 1] = re.sub(r"\S.*", "pass", lines[number - 1])
    main.write_text("\n".join(lines))
    assert python("-c", "import vllm_compat.auto" + SHOW, VCOMPAT_PACKS="pack") == SEEN
