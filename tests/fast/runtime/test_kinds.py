"""What gets installed keeps its target's kind, and what cannot work is refused."""

import asyncio
import copy
import functools
import inspect
import pickle
import types

import pytest

import vllm_compat
from vllm_compat import PatchError

TOY = '''
import abc, contextlib, dataclasses, functools

def f(x):
    """The docs."""
    return x

@functools.lru_cache(maxsize=7)
def cached(x): return x
async def coroutine(x): return x
def generator(x): yield x
async def stream(x):
    sent = yield x
    yield sent
@contextlib.contextmanager
def context(): yield 1

class Base:
    def method(self, x): return x
    @staticmethod
    def static(x): return x
    @classmethod
    def klass(cls, x): return cls.__name__
    @property
    def prop(self): return self.__dict__.get("value", 1)
    @prop.setter
    def prop(self, value): self.value = value
    @functools.cached_property
    def once(self): return 1

class Child(Base):
    def own(self): return "own"
    def method2(self, x): return x
class Sibling(Base): pass

class Backend(abc.ABC):
    @staticmethod
    @abc.abstractmethod
    def get_name(): raise NotImplementedError
class Nameless(Backend): pass
class Deeper(Nameless): pass

@dataclasses.dataclass
class Config:
    size: int = 1
'''
TAGGING = """
p = patch("p")
@p.wrap({target!r})
def _(original):
    def tagged(*args, **kwargs):
        return ("patched", original(*args, **kwargs))
    return tagged
"""
PASSING = """
p = patch("p")
@p.wrap({target!r})
def _(original):
    return lambda x: original(x + 1)
"""


@pytest.fixture
def toy(box):
    box.write(toy=TOY)

    def patched(pack, **fields):
        box.pack(pack.format(**fields) if fields else pack)
        return box.applied("toy")

    return patched


@pytest.mark.parametrize("owner", ["Base", "Child"])
@pytest.mark.parametrize(
    ("name", "kind", "use", "plain"),
    [
        ("method", types.FunctionType, lambda c: c().method(3), 3),
        ("static", staticmethod, lambda c: c().static(3), 3),
        ("klass", classmethod, lambda c: c.klass(3), "Child"),
        ("prop", property, lambda c: c().prop, 1),
        ("once", functools.cached_property, lambda c: c().once, 1),
    ],
)
def test_descriptors_keep_their_kind_and_revert_exactly(box, toy, owner, name, kind, use, plain):
    module = box.load("toy")
    before = dict(vars(getattr(module, owner)))
    toy(TAGGING, target=f"toy:{owner}.{name}")
    assert type(vars(getattr(module, owner))[name]) is kind
    assert use(module.Child) == ("patched", plain)
    assert isinstance(use(module.Sibling), tuple) == (owner == "Base")
    vllm_compat.revert()
    assert dict(vars(getattr(module, owner))) == before
    assert use(module.Child) == plain


def test_property_keeps_its_setter(toy):
    instance = toy(TAGGING, target="toy:Base.prop").Base()
    instance.prop = 5
    assert instance.prop == ("patched", 5)


@pytest.mark.parametrize(
    "pack", [TAGGING, "patch('p').replace({target!r}, lambda x: ('patched', x))"]
)
def test_lru_cache_keeps_its_api_attributes_and_contents(box, toy, pack):
    module = box.load("toy")
    original = module.cached
    original.label, original.count = "mine", 1
    assert original(1) == 1
    toy(pack, target="toy:cached")
    assert module.cached(1) == module.cached(1) == ("patched", 1)
    assert module.cached.cache_info()[:3] == (1, 1, 7)
    assert module.cached.label == "mine"
    assert box.record("p").warnings == ()
    module.cached.count += 1
    vllm_compat.revert()
    assert module.cached is original
    assert (original.count, original(1), original.cache_info().misses) == (2, 1, 1)


def test_a_wrap_does_not_make_a_second_of_what_a_cache_made_once(box):
    box.write(toy="import functools\n@functools.cache\ndef pool(): return object()")
    first = box.load("toy").pool()
    box.pack(TAGGING.format(target="toy:pool"))
    module = box.applied("toy")
    assert module.pool() == ("patched", first)
    module.pool.cache_clear()
    assert module.pool()[1] is not first


def test_a_recursive_cache_keeps_no_patched_result(box):
    box.write(toy="import functools\n@functools.cache\ndef down(n): return n and down(n - 1)")
    assert box.load("toy").down(1) == 0
    box.pack(TAGGING.format(target="toy:down"))
    module = box.applied("toy")
    assert module.down(2) == ("patched", ("patched", ("patched", 0)))
    vllm_compat.revert()
    assert module.down(2) == 0


BARE = """
class Plain: pass
class Sized:
    def __init__(self, size): self.size = size
class Mixed(Plain, Sized): pass
class Number(Plain):
    def __new__(cls, value): return object.__new__(cls)
"""


def test_wrap_of_the_init_of_object_keeps_every_way_to_construct(box):
    box.write(toy=BARE)
    box.pack("""
        @patch("p").wrap("toy:Plain.__init__")
        def _(original):
            def __init__(self, *args, **kwargs):
                original(self, *args, **kwargs)
                self.marked = True
            return __init__
    """)
    toy = box.applied("toy")
    assert vars(toy.Plain()) == vars(toy.Number(1)) == {"marked": True}
    assert vars(toy.Mixed(3)) == {"size": 3, "marked": True}
    with pytest.raises(TypeError):
        toy.Plain(1)
    vllm_compat.revert()
    assert [vars(x) for x in (toy.Plain(), toy.Number(1), toy.Mixed(3))] == [{}, {}, {"size": 3}]


FACTORY = """
from toy import Base as Saved
def make(original):
    class Made(original):
        def method(self, x): return Saved.method(self, x) + 1
    return Made
"""


@pytest.mark.parametrize(
    "change",
    ["wrap('toy:Base')(make)", "replace('toy:Base', make(Saved))", "add('toy:New', make(Saved))"],
)
def test_a_class_made_in_a_function_pickles(toy, change):
    module = toy(f"{FACTORY}patch('p').{change}")
    made = getattr(module, "New", module.Base)
    twin = pickle.loads(pickle.dumps(made()))
    assert (type(twin), twin.method(1)) == (made, 2)
    vllm_compat.revert()
    assert (made.__module__, made.__qualname__) == ("pack", "make.<locals>.Made")


def test_sync_wrapper_of_a_coroutine_stays_async(toy):
    module = toy(PASSING, target="toy:coroutine")
    assert inspect.iscoroutinefunction(module.coroutine)
    assert asyncio.run(module.coroutine(1)) == 2


def test_sync_wrapper_of_a_generator_stays_a_generator(toy):
    module = toy(PASSING, target="toy:generator")
    assert inspect.isgeneratorfunction(module.generator)
    assert list(module.generator(1)) == [2]


def test_async_generator_still_takes_sent_values(toy):
    module = toy(PASSING, target="toy:stream")

    async def drive():
        stream = module.stream(1)
        return [await anext(stream), await stream.asend("sent"), [rest async for rest in stream]]

    assert inspect.isasyncgenfunction(module.stream)
    assert asyncio.run(drive()) == [2, "sent", []]


def test_replacement_is_its_own_code_under_the_targets_name(box, toy):
    box.write(new="def mine(x, y=2): return x * y")
    module = toy("p = patch('p'); p.replace('toy:f', 'new:mine')")
    mine = box.load("new").mine
    assert type(module.f) is types.FunctionType
    assert module.f.__code__ is mine.__code__
    assert (module.f(4), module.f.__name__, module.f.__doc__) == (8, "f", "The docs.")
    vllm_compat.revert()
    assert box.load("new").mine is mine
    assert mine.__name__ == "mine"


@pytest.mark.parametrize("pack", [TAGGING, "p = patch('p'); p.replace({target!r}, lambda *a: 0)"])
@pytest.mark.parametrize("name", ["f", "Base.method", "Base.static"])
def test_installed_and_displaced_functions_pickle(box, toy, pack, name):
    module = box.load("toy")
    original = functools.reduce(getattr, name.split("."), module)
    toy(pack, target=f"toy:{name}")
    installed = functools.reduce(getattr, name.split("."), module)
    assert installed is not original
    assert pickle.loads(pickle.dumps(installed)) is installed
    assert pickle.loads(pickle.dumps(original)) is original
    vllm_compat.revert()
    assert original.__qualname__ == name


@pytest.mark.parametrize("owner", ["Base", "Child"])
def test_bound_method_pickles_and_copies(toy, owner):
    bound = toy(TAGGING, target=f"toy:{owner}.method").Child().method
    assert pickle.loads(pickle.dumps(bound))(1) == copy.deepcopy(bound)(1) == ("patched", 1)


@pytest.mark.parametrize("action", ["add", "replace"])
def test_filling_an_abstract_method_frees_every_subclass(toy, action):
    module = toy(f"p = patch('p'); p.{action}('toy:Nameless.get_name', lambda: 'NAME')")
    assert module.Deeper().get_name() == module.Nameless.get_name() == "NAME"
    assert inspect.isabstract(module.Backend)
    vllm_compat.revert()
    assert inspect.isabstract(module.Deeper)


def test_wrapped_abstract_method_stays_abstract(toy):
    assert inspect.isabstract(toy(TAGGING, target="toy:Backend.get_name").Deeper)


def test_wrap_of_an_inherited_method_sees_a_later_change_to_the_base(toy):
    module = toy(TAGGING, target="toy:Child.method")
    module.Base.method = lambda self, x: "later"
    assert module.Child().method(1) == ("patched", "later")


def test_super_in_a_replacement_means_the_targets_base(box, toy):
    box.write(new="class Donor:\n def method2(self, x): return super().method(x) + 10")
    module = toy("p = patch('p'); p.replace('toy:Child.method2', 'new:Donor.method2')")
    assert module.Child().method2(1) == 11


def test_add_and_constants(box, toy):
    box.write(numbers_="LIMIT = 5\nOTHER = 5")
    module = toy("""
        p = patch("p")
        p.add("toy:Base.fresh", staticmethod(lambda: 7))
        p.replace("numbers_:LIMIT", 6)
    """)
    numbers = box.load("numbers_")
    assert (module.Child.fresh(), numbers.LIMIT, numbers.OTHER) == (7, 6, 5)
    vllm_compat.revert()
    assert not hasattr(module.Base, "fresh")
    assert numbers.LIMIT == 5


EXTRA = """
import pydantic
from pydantic.dataclasses import dataclass

@dataclass
class Checked:
    size: int = 1
    @pydantic.field_validator("size")
    @classmethod
    def check(cls, value): return value

class KernelInterface:
    def __getitem__(self, grid): return print
kernel = KernelInterface()
def __getattr__(name):
    if name == "COMPUTED": return 3
    raise AttributeError(name)
"""
NEW = """
import toy, wrapt
async def coroutine(x): pass
def bare_super(self, x): return super().method(x)
def generator(): yield
class Sub(toy.Child):
    def own(self): return super().own()
proxy = wrapt.FunctionWrapper(lambda x: x, lambda *a: 0)
"""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("replace('toy:f', 'new:coroutine')", "upstream's is sync and the new one is async"),
        ("replace('toy:coroutine', lambda x: x)", "upstream's is async"),
        ("replace('toy:context', 'new:generator')", "contextmanager"),
        ("replace('toy:f', 'new:proxy')", "wrapt proxy"),
        ("replace('toy:f', lambda: 0)", r"upstream takes \(x\)"),
        ("replace('toy:f', 'new:absent')", "AttributeError"),
        ("replace('toy:Child.method2', 'new:bare_super')", r"super\(Child, self\)"),
        ("replace('toy:Child.own', 'new:Sub.own')", "Use wrap"),
        ("replace('toy:Base.method', property(lambda self: 0))", "property"),
        ("replace('toy:Base', lambda: 0)", "it is a class"),
        ("replace('toy:Base.methods', lambda self, x: 0)", "no 'methods' .there is 'method'"),
        ("replace('toy:Gone.method', lambda self: 0)", "no 'Gone'"),
        ("replace('toy:Config.size', 2)", "it is a field"),
        ("add('toy:Config.__post_init__', lambda self: 0)", "never call it"),
        ("add('toy:f', lambda x: 0)", "already has it"),
        ("add('toy:Child.method', lambda self, x: 0)", "already has it"),
        ("wrap('toy:f')(lambda original: None)", "Return the new function"),
        ("replace('extra:Checked.check', lambda cls, value: 0)", "pydantic validator"),
        ("replace('extra:kernel', lambda: 0)", "Triton kernel"),
        ("replace('extra:COMPUTED', 4)", "lazy module"),
    ],
)
def test_refusals_name_patch_target_cause_and_way_out(box, change, cause):
    box.write(toy=TOY, new=NEW)
    if "extra:" in change:
        box.write(extra=EXTRA)
        box.load("extra")
    box.load("toy")
    box.pack(f"p = patch('acme.p'); p.{change}")
    target = change.split("'")[1]
    with pytest.raises(PatchError, match=f"acme.p .* {target}: .*{cause}.*DISABLE=acme.p"):
        vllm_compat.apply()
    assert box.record("acme.p").state == "failed"


def test_attributes_that_do_not_bind_and_implicit_classmethods(box):
    box.write(toy="class C:\n size = len")
    box.pack("""
        p = patch("p")
        p.wrap("toy:C.size")(lambda original: lambda items: original(items) + 1)
        p.add("toy:C.__class_getitem__", lambda cls, key: (cls.__name__, key))
    """)
    toy = box.applied("toy")
    assert (toy.C().size([]), toy.C[1]) == (1, ("C", 1))


def test_an_unknown_descriptor_is_refused(box):
    box.write(toy="import functools\nclass C:\n m = functools.partialmethod(print)")
    box.pack(TAGGING.format(target="toy:C.m"))
    with pytest.raises(PatchError, match="it is a partialmethod"):
        box.applied("toy")


def test_a_classmethod_can_replace_a_function(box, toy):
    box.write(new="class K:\n @classmethod\n def make(cls, x): return cls.__name__")
    assert toy("patch('p').replace('toy:f', 'new:K.make')").f(0) == "K"


@pytest.mark.parametrize("slots", ["", "__slots__ = ['size']"])
def test_an_instances_attribute_is_restored(box, slots):
    box.write(toy=f"class C:\n 0\n {slots}\nONE = C()\nONE.size = 1")
    box.pack("patch('p').replace('toy:ONE.size', 2)")
    one = box.applied("toy").ONE
    assert one.size == 2
    vllm_compat.revert()
    assert one.size == 1
