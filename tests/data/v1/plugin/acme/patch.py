"""One finding of each kind on the toy releases. The baseline beside this folder accepts them."""

import sys

import vllm
from vllm import core, ops
from vllm.legacy import Runner
from vllm.ops import relocated

original = core.Scheduler.finish


def finish(self, request):
    return original(self, request)


def lazily():
    from vllm.ops import dropped

    return dropped, relocated


class Pool(core.Pool):
    def take(self, count):
        return count


def anywhere(name):
    setattr(ops, name, print)


core.Scheduler.finish = finish
core.Pool = Pool
core.Scheduler.old_name = lambda self: 1
core.Scheduler.new_name = lambda self: 1
Runner.run = lambda self: 1
ops.dropped = print
ops.edited = lambda x: 1
ops.edited = lambda x: 2
ops.same = lambda: 1
ops.widened = lambda x: 1
ops.TABLE[sys.argv[0]] = 1
if hasattr(ops, "never"):
    ops.never = print
if vllm.__version__ == "0.0.1":
    ops.relaxed = print
