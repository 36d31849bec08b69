"""A patch and a wrapt tracer on one target: both run in either order, and each is undone alone."""

import pytest
import wrapt

import vllm_compat

TOY = """
def f(): return "old"
class Base:
    def method(self): return "old"
    @classmethod
    def klass(cls): return "old"
    @staticmethod
    def static(): return "old"
class Child(Base): pass
"""
WRAP = "patch('p').wrap({!r})(lambda original: lambda *args: original(*args) + '+p')"


def trace(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs) + "+t"


def by_assignment(owner, name, handle):
    """As ddtrace and OpenTelemetry do."""
    setattr(owner, name, getattr(owner, name).__wrapped__)


def by_handle(owner, name, handle):
    if not hasattr(wrapt, "unwrap_object"):
        pytest.skip("This wrapt cannot unwrap.")
    wrapt.unwrap_object(owner, name, handle)


@pytest.mark.parametrize("tracer_goes_first", [True, False])
@pytest.mark.parametrize("tracer_comes_first", [True, False])
@pytest.mark.parametrize(
    ("patched", "traced", "untrace"),
    [
        ("toy:f", "toy:f", by_assignment),
        ("toy:f", "toy:f", by_handle),
        ("toy:f", "user:f", by_assignment),
        ("toy:Base.method", "toy:Base.method", by_assignment),
        ("toy:Base.method", "toy:Base.method", by_handle),
        ("toy:Base.klass", "toy:Base.klass", by_handle),
        ("toy:Base.static", "toy:Base.static", by_handle),
        ("toy:Base.method", "toy:Child.method", by_assignment),
        ("toy:Base.method", "toy:Child.method", by_handle),
        ("toy:Child.method", "toy:Child.method", by_assignment),
        ("toy:Child.method", "toy:Child.method", by_handle),
    ],
)
def test_both_run_and_each_is_undone_alone(
    box, patched, traced, untrace, tracer_comes_first, tracer_goes_first
):
    box.write(toy=TOY, user="from toy import f")
    box.pack(WRAP.format(patched))
    module, path = traced.split(":")
    owner, name, _ = wrapt.resolve_path(module, path)
    child = box.load("toy").Child()

    def call():
        return getattr(child if "." in path else owner, name)()

    if not tracer_comes_first:
        vllm_compat.apply()
    handle = wrapt.wrap_function_wrapper(module, path, trace)
    vllm_compat.apply()
    assert (call(), box.record("p").state, box.record("p").warnings) == ("old+p+t", "active", ())
    if tracer_goes_first:
        untrace(owner, name, handle)
        assert (call(), box.record("p").state) == ("old+p", "active")
        vllm_compat.revert()
    else:
        vllm_compat.revert()
        assert call() == "old+t"
        untrace(owner, name, handle)
    assert call() == "old"


@pytest.mark.parametrize("apply_at", range(4))
def test_two_tracers_of_which_one_is_undone(box, apply_at):
    box.write(toy=TOY)
    box.pack("patch('p').replace('toy:Base.method', lambda self: 'new')")
    base = box.load("toy").Base
    steps = [lambda: wrapt.wrap_function_wrapper(base, "method", trace)] * 2
    steps.append(lambda: by_assignment(base, "method", None))
    steps.insert(apply_at, vllm_compat.apply)
    for step in steps:
        step()
    assert (base().method(), base.method(base())) == ("new+t", "new+t")
    assert box.record("p").state == "active"
    vllm_compat.revert()
    assert base().method() == "old+t"


def test_a_rival_beneath_a_tracer_is_still_a_rival(box):
    box.write(toy=TOY, rival="import toy\ntoy.f = lambda: 'theirs'")
    box.pack(WRAP.format("toy:f"))
    box.load("rival")
    wrapt.wrap_function_wrapper("toy", "f", trace)
    assert box.applied("toy").f() == "theirs+t"
    assert (box.record("p").state, box.record("p").reason) == ("superseded", "rival owns toy:f")
