"""Toy packages and packs for testing the machinery."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap

import vllm_compat

PRELUDE = """\
import functools
from vllm_compat import *

def patch(id, **options):
    options.setdefault("remove_when", released(">=999"))
    return Patch(id, why="A test.", **options)

"""
#: The built-in pack is for the real vLLM, not for a toy of that name.
BUILT_IN = "rejection-sampler.*,distributed.*,rope.*,attention.*,graph.*,platform.*,affinity.*"


class Sandbox:
    """A folder on the path. Leaving it reverts all patches and forgets its modules."""

    def __init__(self, root):
        self.root = root
        self.state = root / "state"

    def __enter__(self):
        self._saved = dict(os.environ), sys.dont_write_bytecode
        self.root.mkdir(exist_ok=True)
        for name in [name for name in os.environ if name.startswith("VCOMPAT_")]:
            del os.environ[name]
        os.environ.update(
            VCOMPAT_STATE_DIR=str(self.state),
            VCOMPAT_DISABLE=BUILT_IN,
            PYTHONPATH=str(self.root),
        )
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(self.root))
        return self

    def __exit__(self, *error):
        from vllm_compat._runtime import session

        session._watcher._parked.clear()
        vllm_compat.revert()
        sys.path.remove(str(self.root))
        ours = {path.stem for path in self.root.iterdir()}
        for name in [name for name in sys.modules if name.partition(".")[0] in ours]:
            del sys.modules[name]
        os.environ.clear()
        os.environ.update(self._saved[0])
        sys.dont_write_bytecode = self._saved[1]
        shutil.rmtree(self.root)

    def write(self, **modules):
        """Write modules. Two underscores in a name stand for a dot."""
        for name, text in modules.items():
            *packages, last = name.split("__")
            folder = self.root
            for package in packages:
                single = folder / f"{package}.py"
                folder = folder / package
                folder.mkdir(exist_ok=True)
                if single.exists():
                    single.rename(folder / "__init__.py")
                (folder / "__init__.py").touch()
            (folder / f"{last}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    def pack(self, text, name="pack"):
        self.write(**{name: PRELUDE + textwrap.dedent(text)})
        packs = os.environ.get("VCOMPAT_PACKS")
        os.environ["VCOMPAT_PACKS"] = f"{packs},{name}" if packs else name

    def install(self, distribution, version):
        """Make the metadata say that this release is installed."""
        info = self.root / f"{distribution.replace('-', '_')}-0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        importlib.invalidate_caches()

    def set(self, **settings):
        for name, value in settings.items():
            os.environ[f"VCOMPAT_{name}"] = f"{BUILT_IN},{value}" if name == "DISABLE" else value

    def load(self, name):
        return importlib.import_module(name)

    def applied(self, name):
        vllm_compat.apply()
        return self.load(name)

    def record(self, patch_id):
        return next(record for record in vllm_compat.status() if record.id == patch_id)

    def run(self, script):
        """Run a script in a process of its own."""
        self.write(script=script)
        command = [sys.executable, str(self.root / "script.py")]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def cli(self, *arguments):
        command = [sys.executable, "-m", "vllm_compat", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)
