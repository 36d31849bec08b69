"""Living beside other patchers, and naming the references that cannot be repaired."""

import pytest

import vllm_compat

A = "def f(): return 'old'\nclass C:\n def m(self): return 'old'"
PACK = "p = patch('p'); p.wrap('a:f'{options})(lambda original: lambda: original() + '+p')"
RIVALS = {
    "assignment": "import a\ndef theirs(): return 'theirs'\na.f = theirs",
    "wraps": "import a, functools\na.f = functools.wraps(a.f)(lambda: 'theirs')",
    "partial": "import a, functools\na.f = functools.partial(lambda text: text, 'theirs')",
    "wrapt": "import wrapt\nwrapt.wrap_function_wrapper('a', 'f', lambda *args: 'theirs')",
}


@pytest.mark.parametrize("rival_first", [True, False])
@pytest.mark.parametrize("idiom", RIVALS)
def test_never_fights_over_a_symbol(box, idiom, rival_first):
    box.write(a=A, rival=RIVALS[idiom])
    box.pack(PACK.format(options=""))
    if rival_first:
        box.load("rival")
    box.applied("rival")
    vllm_compat.apply()
    record = box.record("p")
    assert (record.state, record.overwritten) == ("superseded", not rival_first)
    assert "rival" in record.reason
    assert box.load("a").f() == "theirs"
    vllm_compat.revert()
    assert box.load("a").f() == "theirs"


def test_a_name_that_a_rival_added_is_theirs_not_upstreams(box):
    box.write(a=A, rival="import a\na.C.new = lambda self: 'theirs'")
    box.pack("p = patch('p', remove_when=exists('a:C.new')); p.add('a:C.new', lambda self: 0)")
    box.load("rival")
    vllm_compat.apply()
    assert (box.record("p").state, box.record("p").reason) == ("superseded", "rival owns a:C.new")


def test_upstreams_own_use_of_a_foreign_decorator_is_no_rival(box):
    box.write(library="def traced(f): return lambda: f()")
    box.write(a="from library import traced\n@traced\ndef f(): return 'old'")
    box.pack(PACK.format(options=""))
    assert box.applied("a").f() == "old+p"


@pytest.mark.parametrize("rival_first", [True, False])
def test_a_repair_goes_on_top_of_the_package_it_names(box, rival_first):
    box.write(a=A, rival="import a\ndef adapt(): a.f = lambda: 'theirs'\nadapt()")
    box.pack(PACK.format(options=", repairs='rival:adapt'"))
    if rival_first:
        box.load("rival")
    box.applied("rival")
    assert (box.load("a").f(), box.record("p").state) == ("theirs+p", "active")
    vllm_compat.revert()
    assert box.load("a").f() == "theirs"


@pytest.mark.parametrize(
    ("holder", "target", "named"),
    [
        ("TABLE = {'key': f}", "f", "the dict a.TABLE"),
        ("def g(call=f): pass", "f", "a default argument of a.g"),
        ("import functools; P = functools.partial(f)", "f", "the partial a.P"),
        ("g = (lambda h: lambda: h())(f)", "f", "a closure"),
        ("BOUND = C().m", "C.m", "a bound method of an existing C"),
    ],
)
def test_references_beyond_repair_are_named(box, caplog, holder, target, named):
    box.write(a=f"{A}\n{holder}")
    box.pack(f"p = patch('p'); p.wrap('a:{target}')(lambda original: lambda *a: original(*a))")
    box.applied("a")
    [warning] = box.record("p").warnings
    assert f"held by {named}." in warning
    assert warning in caplog.text


def test_repaired_references_raise_no_warning(box):
    box.write(a=A, b="from a import f\nalso = f")
    box.pack(PACK.format(options=""))
    box.load("b")
    vllm_compat.apply()
    assert box.record("p").warnings == ()


def test_class_swap_names_subclasses_and_pydantic_holders(box):
    box.write(
        a="class Old: pass",
        user="""
            import pydantic
            from a import Old
            class Sub(Old): pass
            class Settings(pydantic.BaseModel, arbitrary_types_allowed=True):
                part: Old | None = None
        """,
        new="import a\nclass New(a.Old): pass",
        fan="from new import New",
    )
    box.pack("p = patch('p'); p.replace('a:Old', 'new:New')")
    user, fan = box.load("user"), box.load("fan")
    old, new = user.Old, fan.New
    vllm_compat.apply()
    warning = box.record("p").warnings[0]
    assert "user.Sub," in warning
    assert "user.Settings.part" in warning
    assert user.Old is new
    vllm_compat.revert()
    assert (user.Old, fan.New, box.load("new").New) == (old, new, new)


def test_patching_a_running_function_warns(box):
    box.write(a="import vllm_compat\ndef f(): vllm_compat.apply()")
    box.pack(PACK.format(options=""))
    box.load("a").f()
    assert "is running" in box.record("p").warnings[0]


def test_patching_a_models_capability_flag_warns(box):
    box.write(vllm__model_executor__models__toy="class Model: supports_pp = False")
    box.pack("p = patch('p'); p.replace('vllm.model_executor.models.toy:Model.supports_pp', True)")
    box.applied("vllm.model_executor.models.toy")
    assert "modelinfos" in box.record("p").warnings[0]


def test_tables_of_classes_caches_and_static_methods_are_named_too(box):
    box.write(
        a="""
            import functools
            class Model: pass
            @functools.cache
            def cached(): pass
            class C:
                @staticmethod
                def static(): pass
            TABLE = [Model, cached, C.static]
        """
    )
    box.pack("""
        patch("class").replace("a:Model", type("New", (), {}))
        patch("cache").replace("a:cached", lambda: 0)
        patch("static").replace("a:C.static", lambda: 0)
    """)
    box.applied("a")
    for patch_id in ("class", "cache", "static"):
        assert "held by the list a.TABLE." in box.record(patch_id).warnings[0]


def test_our_own_patches_are_no_rivals(box):
    box.write(a=A, b="from a import C\nclass Sub(C): pass", c="class Old:\n def m(self): return 0")
    box.write(new="class New:\n def m(self): return 'new'")
    box.pack("""
        patch("swap").replace("c:Old", "new:New")
        for id, target in [("base", "a:C.m"), ("sub", "b:Sub.m"), ("method", "c:Old.m")]:
            patch(id).wrap(target)(lambda original, id=id: lambda self: f"{original(self)}+{id}")
    """)
    assert box.applied("b").Sub().m() == "old+base+sub"
    assert box.load("c").Old().m() == "new+method"


def test_a_library_behind_upstreams_helper_is_no_rival(box):
    box.write(library="def traced(f): return lambda: f()")
    box.write(up__tools="def traced(f):\n    import library\n    return library.traced(f)")
    box.write(up__a="from up.tools import traced\n@traced\ndef f(): return 'old'")
    box.pack(PACK.format(options="").replace("a:f", "up.a:f"))
    assert box.applied("up.a").f() == "old+p"


def test_a_plugin_that_upstream_imports_on_demand_is_still_a_rival(box):
    box.write(a=f"{A}\ndef on_npu():\n    import rival\n", rival=RIVALS["assignment"])
    box.pack(PACK.format(options=""))
    box.load("rival")
    assert box.applied("a").f() == "theirs"


def test_revert_of_a_swap_leaves_later_users_of_the_new_class_alone(box):
    box.write(a="class Old: pass", new="class New: pass")
    box.write(user="from a import Old\nfrom new import New")
    box.pack("patch('p').replace('a:Old', 'new:New')")
    user = box.applied("user")
    vllm_compat.revert()
    assert (user.Old.__name__, user.New.__name__) == ("Old", "New")


def test_layers_of_an_earlier_selection_raise_no_warning(box):
    box.write(a=A)
    box.pack(PACK.format(options=""))
    box.applied("a")
    box.set(ENABLE="p")
    vllm_compat.apply()
    assert box.record("p").warnings == ()


METHOD = """
    p = patch('p'{patch})
    @p.wrap('up.a:C.m'{wrap})
    def _(original):
        return lambda self: original(self) + '+p'
"""
# How another package takes `C.m`, and what its function gives with the original's result in {}.
TAKERS = {
    "global": ("old = C.m\ndef m(self): return old(self) + '+r'\nC.m = m", "{}+r"),
    "closure": ("C.m = (lambda old: lambda self: old(self) + '+r')(C.m)", "{}+r"),
    "default": ("C.m = lambda self, old=C.m: old(self) + '+r'", "{}+r"),
    "attribute": ("C._m = C.m\nC.m = lambda self: self._m() + '+r'", "{}+r"),
    "table": ("OLD = {'m': C.m}\nC.m = lambda self: OLD['m'](self) + '+r'", "{}+r"),
    "helper": ("old = C.m\ndef go(x): return old(x)\nC.m = lambda self: go(self) + '+r'", "{}+r"),
    "super": ("class D(C):\n def m(self): return super().m() + '+r'\na.C = user.C = D", "{}+r"),
    "assignment": ("C.m = lambda self: 'r'", "r"),
    "saved, unused": ("old = C.m\nC.m = functools.wraps(old)(lambda self: 'r')", "r"),
    "subclass": ("class D(C):\n def m(self): return 'r'\na.C = user.C = D", "r"),
    "in the importer": ("class D(C):\n def m(self): return 'r'\nuser.C = D", "r"),
    "partial": ("class D(C):\n def m(self): return 'r'\nuser.C = functools.partial(D)", "r"),
}


def beside(box, taker, patch="", wrap=""):
    box.write(up__a=A, up__user="from up.a import C\ndef run(): return C().m()")
    box.write(vllm_rival=f"import functools\nfrom up import a, user\nC = a.C\n{taker}")
    box.pack(METHOD.format(patch=patch, wrap=wrap))
    return box.applied("up.user")


@pytest.mark.parametrize("idiom", TAKERS)
def test_a_wrap_is_active_just_if_the_newcomer_calls_it_and_a_loss_is_logged(box, caplog, idiom):
    user = beside(box, TAKERS[idiom][0])
    box.load("vllm_rival")
    still_runs = "+p" in user.run()
    assert still_runs == ("{}" in TAKERS[idiom][1])
    assert caplog.text.count("the patch no longer runs") == (not still_runs)
    assert box.record("p").state == ("active" if still_runs else "superseded")
    assert "vllm_rival" in box.record("p").reason


@pytest.mark.parametrize("rival_first", [True, False])
@pytest.mark.parametrize("idiom", TAKERS)
def test_a_wrap_stays_over_a_package_and_runs_once(box, caplog, idiom, rival_first):
    code, result = TAKERS[idiom]
    user = beside(box, code, wrap=", over='vllm_rival'")
    if rival_first:
        vllm_compat.revert()
    box.load("vllm_rival")
    if rival_first:
        vllm_compat.apply()
    assert user.run() == result.format("old") + "+p"
    assert (box.record("p").state, caplog.text) == ("active", "")
    vllm_compat.revert()
    assert user.run() == result.format("old")


def test_over_follows_assignments_that_no_import_makes(box):
    taker = "def again():\n old = C.m\n C.m = lambda self: old(self) + '+r'"
    user = beside(box, taker, wrap=", over='vllm_rival'")
    for expected in ("old+r+p", "old+r+r+p"):
        box.load("vllm_rival").again()
        vllm_compat.apply()
        assert user.run() == expected


def test_over_leaves_other_wraps_where_they_are_and_fights_no_other_package(box):
    box.pack("patch('q', order=9).wrap('up.a:C.m')(lambda f: lambda self: f(self) + '+q')", "more")
    user = beside(box, TAKERS["global"][0], wrap=", over='vllm_rival'")
    box.load("vllm_rival")
    assert (user.run(), box.record("q").state) == ("old+q+r+p", "active")
    box.write(third="from up.a import C\nC.m = lambda self: 'third'")
    box.applied("third")
    vllm_compat.apply()
    assert (user.run(), box.record("p").state) == ("third", "superseded")


def test_a_swap_in_one_of_two_importers_is_a_warning(box):
    box.write(up__other="from up.a import C\ndef run(): return C().m()")
    beside(box, TAKERS["in the importer"][0])
    box.load("up.other")
    box.load("vllm_rival")
    assert box.record("p").state == "active"
    assert "calls that go there skip the patch" in box.record("p").warnings[0]


def test_a_class_that_vllm_swaps_for_a_registered_one_is_lost(box):
    box.write(vllm__model_executor__custom_op="op_registry_oot = {}")
    registers = "from vllm.model_executor.custom_op import op_registry_oot as ops\nops['C'] = D"
    beside(box, f"class D(C):\n def m(self): return 'r'\n{registers}")
    box.load("vllm_rival")
    assert box.record("p").state == "superseded"


def test_a_required_patch_fails_where_it_would_be_superseded(box):
    beside(box, TAKERS["assignment"][0], patch=", required=True")
    with pytest.raises(vllm_compat.PatchError, match=r"required, and up\.a:C\.m was overwritten"):
        box.load("vllm_rival")
    vllm_compat.revert()
    with pytest.raises(vllm_compat.PatchError, match="required, and vllm_rival owns"):
        vllm_compat.apply()
