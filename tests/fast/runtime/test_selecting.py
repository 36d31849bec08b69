"""Which patch and which variant applies: versions, conditions, gates, settings and the lock."""

import sys
import types

import pytest

import vllm_compat
from vllm_compat import PatchError
from vllm_compat._runtime import session

F = "def f(x): return 'old'"
VARIANTS = """
p = patch("p")
p.replace("vllm.a:f", lambda x: "before", versions="<0.11")
p.replace("vllm.a:f", lambda x: "since", versions=">=0.11,<0.30")
"""


@pytest.mark.parametrize(
    ("version", "result", "state"),
    [
        ("0.7.2", "before", "active"),
        ("0.11.0rc1", "since", "active"),
        ("0.20.1+cpu", "since", "active"),
        ("0.35.0", "old", "skipped"),
    ],
)
def test_the_installed_version_picks_the_variant(box, version, result, state):
    box.write(vllm__a=F)
    box.install("vllm", version)
    box.pack(VARIANTS)
    assert (box.applied("vllm.a").f(0), box.record("p").state) == (result, state)


def test_unknown_version_is_not_old_and_the_message_names_the_override(box):
    box.write(vllm__a=F)
    box.install("vllm", "0.1.dev7557+g977180c")
    box.pack(VARIANTS)
    assert box.applied("vllm.a").f(0) == "old"
    assert "VCOMPAT_VLLM_VERSION" in box.record("p").reason
    box.set(VLLM_VERSION="0.28.0")
    assert box.applied("vllm.a").f(0) == "since"


@pytest.mark.parametrize(("name", "value"), [("VLLM_VERSION", "newest"), ("ON_ERROR", "ignore")])
def test_a_bad_setting_is_one_clear_error(box, name, value):
    box.set(**{name: value})
    with pytest.raises(PatchError, match=f"VCOMPAT_{name}.*{value}"):
        vllm_compat.apply()


def test_ranges_and_released_can_refer_to_another_distribution(box):
    box.write(omni=F)
    box.pack("""
        p = patch("p", package="toy-omni", remove_when=released(">=0.30"))
        p.replace("omni:f", lambda x: "new", versions=">=0.26")
    """)
    assert box.record("p").reason == "toy-omni is not installed"
    for version, state in [("0.25.0", "skipped"), ("0.28.0", "selected"), ("0.30.0", "obsolete")]:
        box.install("toy-omni", version)
        assert box.record("p").state == state


@pytest.mark.parametrize(
    ("condition", "obsolete"),
    [
        ("exists('a:f')", True),
        ("exists('a:added')", False),
        ("missing('a:gone') & has_parameter('a:f', 'x')", True),
        ("has_parameter('a:f', 'y') | missing('a')", False),
        ("""source_contains('a:f', 'return  "old"')""", True),
        ("source_contains('a:f', 'a remark')", False),
        ("source_lacks('a:f', 'old')", False),
        ("source_lacks('a:renamed', 'old')", False),
    ],
)
def test_conditions_are_judged_on_pristine_upstream(box, condition, obsolete):
    box.write(a=F + "  # a remark")
    box.pack(f"""
        first = patch("first")
        first.add("a:added", lambda: 0)
        first.wrap("a:f")(lambda original: lambda x, y=0: original(x))
        p = patch("p", remove_when={condition})
        p.add("a:mine", lambda: 0)
    """)
    assert hasattr(box.applied("a"), "mine") is not obsolete
    assert box.record("p").state == ("obsolete" if obsolete else "active")


def test_a_module_without_source_is_judged_live(box, monkeypatch):
    module = types.ModuleType("sourceless")
    module.f = module.fixed = len
    monkeypatch.setitem(sys.modules, "sourceless", module)
    box.pack("p = patch('p', remove_when=exists('sourceless:fixed')); p.add('sourceless:g', len)")
    vllm_compat.apply()
    assert box.record("p").state == "obsolete"


GATED = "p = patch('acme.p', when=Gate('it rains', lambda: {})); p.replace('a:f', lambda x: 'new')"


@pytest.mark.parametrize(
    ("test", "settings", "result", "reason"),
    [
        ("True", {}, "new", "in place"),
        ("False", {}, "old", "applies only where it rains"),
        ("False", {"ENABLE": "x, acme.*"}, "new", "in place"),
        ("True", {"DISABLE": "acme.?", "ENABLE": "acme.p"}, "old", "disabled by VCOMPAT_DISABLE"),
        ("True", {"DISABLE": "all"}, "old", "disabled by VCOMPAT_DISABLE"),
    ],
)
def test_gates_and_their_overrides(box, test, settings, result, reason):
    box.write(a=F)
    box.pack(GATED.format(test))
    box.set(**settings)
    assert (box.applied("a").f(0), box.record("acme.p").reason) == (result, reason)


def test_a_gate_that_raises_fails_the_patch(box):
    box.write(a=F)
    box.pack(GATED.format("1 / 0"))
    with pytest.raises(PatchError, match=r"its gate \(it rains\) raised ZeroDivisionError"):
        box.applied("a")


def test_a_gate_waits_while_vllm_chooses_its_platform(box):
    box.write(
        vllm__a=F,
        vllm__platforms="""
            _current_platform = None
            def __getattr__(name):
                global _current_platform
                if name != "current_platform": raise AttributeError(name)
                if _current_platform is None:
                    import vendor
                    _current_platform = vendor.Platform()
                return _current_platform
        """,
        vendor="import enum, vllm.a\nclass Platform: _enum = enum.Enum('Kind', 'OOT').OOT",
    )
    box.pack("p = patch('p', when=out_of_tree); p.replace('vllm.a:f', lambda x: 'new')")
    assert box.applied("vllm.platforms").current_platform
    assert sys.modules["vllm.a"].f(0) == "new"


def test_packs_are_found_by_entry_point_and_load_only_their_declarations(box):
    box.write(a=F, acme__heavy="raise SystemExit('imported too early')")
    box.pack("p = patch('p', remove_when=released('>9')); p.add('a:g', len)", "acme__area")
    box.set(PACKS="")
    box.install("acme", "1")
    (box.root / "acme-0.dist-info/entry_points.txt").write_text("[vllm_compat.packs]\nx = acme")
    assert box.applied("a").g is len


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        ("p = patch('p')", "has no target"),
        ("", "holds no Patch"),
        (
            "ps = [patch('p'), patch('p')]\nfor p in ps: p.add('a:g', len)",
            "Two patches have the id",
        ),
    ],
)
def test_a_malformed_pack_is_refused(box, pack, message):
    box.pack(pack)
    with pytest.raises(PatchError, match=message):
        vllm_compat.apply()


OLD, NEW = "def f(x): return 'old'", "def f(x): return 'ol' + 'd'"
LOCKED = """
p = patch("p", remove_when=exists("vllm.a:fixed"))
p.replace("vllm.a:f", lambda x: "for 0.28", versions="<0.30")
p.{}
"""
REPLACE = "replace('vllm.a:f', lambda x: 'for 0.35', versions='>=0.30')"
WRAP = "wrap('vllm.a:f', versions='>=0.30')(lambda original: lambda x: 'for 0.35')"


@pytest.fixture
def locked(box):
    """A pack locked against two toy releases. Returns a function that installs a third build."""

    def install(variant, version, source):
        box.pack(LOCKED.format(variant))
        arguments = []
        for release, text in [("0.28.0", OLD), ("0.35.0", NEW)]:
            folder = box.root / release / "vllm"
            folder.mkdir(parents=True)
            (folder / "__init__.py").touch()
            (folder / "_version.py").write_text(f"__version__ = '{release}'")
            (folder / "a.py").write_text(text)
            arguments += ["--vllm", str(folder.parent)]
        done = box.cli("lock", "--pack", "pack", *arguments)
        assert done.returncode == 0, done.stderr
        box.write(vllm__a=source)
        box.install("vllm", version)

    return install


@pytest.mark.parametrize("version", ["0.1.dev9+gabc", "0.99.0"])
@pytest.mark.parametrize(("source", "result"), [(OLD, "for 0.28"), (NEW, "for 0.35")])
def test_an_untracked_build_gets_the_variant_whose_fingerprint_matches(
    box, locked, version, source, result
):
    locked(REPLACE, version, source)
    assert box.applied("vllm.a").f(0) == result
    assert box.record("p").warnings == ()


def test_with_no_match_a_replacement_is_refused(box, locked):
    locked(REPLACE, "0.99.0", "def f(x): return 'changed'")
    with pytest.raises(PatchError, match=r"matches no locked release.*VCOMPAT_VLLM_VERSION"):
        vllm_compat.apply()


def test_with_no_match_a_wrap_that_binds_applies_with_a_warning(box, locked):
    locked(WRAP, "0.1.dev9", "def f(x): return 'changed'")
    assert box.applied("vllm.a").f(0) == "for 0.35"
    assert "matches no locked release" in box.record("p").warnings[0]


def test_with_no_match_a_wrap_that_does_not_bind_is_refused(box, locked):
    locked(WRAP, "0.99.0", "def f(x, fresh=None): return 'changed'")
    with pytest.raises(PatchError, match=r"upstream takes \(x, fresh\)"):
        box.applied("vllm.a")


def test_a_backport_counts_although_the_lock_knows_the_version(box, locked):
    locked(REPLACE, "0.35.0+vendor", NEW + "\nfixed = True")
    assert box.record("p").state == "obsolete"


def test_a_damaged_lock_fails_its_pack_but_not_the_kill_switch(box, locked):
    locked(REPLACE, "0.35.0", NEW)
    (box.root / "pack.lock.json").write_text("{")
    with pytest.raises(PatchError, match="cannot be read"):
        vllm_compat.apply()
    box.set(DISABLE="all")
    assert box.applied("vllm.a").f(0) == "old"


def test_no_declared_patch_is_lost(box):
    box.write(a=F, acme__ported="class LlamaPatch(object): raise SystemExit('imported')")
    box.pack("", "acme__tools")
    area = "from acme.tools import patch\nfor name in 'gh': patch(name).add(f'a:{name}', len)"
    box.write(acme__sub__area=area)
    (box.root / "acme/sub/__init__.py").unlink()
    box.set(PACKS="acme")
    assert box.applied("a").g is box.load("a").h is len


def test_a_repeated_id_costs_only_its_pack_in_warn_mode(box):
    box.write(a=F)
    box.pack("patch('p').add('a:g', len)")
    box.pack("patch('p').add('a:h', len)", "second")
    box.set(ON_ERROR="warn")
    assert box.applied("a").g is len
    assert box.record("pack:second").state == "failed"


@pytest.mark.parametrize(
    "change", ["replace('vllm.a:f', lambda x: 'new'", "edit('vllm.a:f', old='old', new='new'"]
)
def test_a_required_patch_fails_outside_its_range_until_it_is_obsolete(box, change):
    box.write(vllm__a=F)
    box.pack(f"""
        p = patch('p', required=True, remove_when=released('>=0.37'))
        p.{change}, versions='==0.35.0')
    """)
    for version, state in [("0.35.0", "selected"), ("0.37.0", "obsolete"), ("0.36.0", "failed")]:
        box.install("vllm", version)
        assert box.record("p").state == state
    with pytest.raises(PatchError, match=r"required and not yet obsolete.*vllm 0\.36\.0"):
        vllm_compat.apply()


@pytest.mark.parametrize(
    "misfit",
    [
        "p.wrap('gone:f')(lambda original: original)",
        "p.wrap('a:gone')(lambda original: original)",
        "p.wrap('a:g')(lambda original: 1 / 0)",
        "p.edit('a:g', old='gone', new='1')",
        "p.edit('a:g', old='pass', new='1'); patch('theirs').edit('a:g', old='pass', new='2')",
        "p.when = Gate('it is broken', lambda: 1 / 0)",
        "patch('theirs').replace('a:f', lambda x: 'old')",
        "patch('theirs', when=lambda: True).replace('a:f', lambda x: 'old')",
    ],
)
def test_an_optional_patch_stands_down_whole_with_one_warning(box, caplog, misfit):
    box.write(a=f"{F}\ndef g(): pass")
    box.pack(f"p = patch('p', optional=True); p.replace('a:f', lambda x: 'new'); {misfit}")
    assert box.applied("a").f(0) == "old"
    vllm_compat.apply()
    record = box.record("p")
    assert (record.state, record.warnings) == ("skipped", (record.reason,))
    assert caplog.text.count("Patch p: stood down, as it cannot apply") == 1


def test_an_optional_patch_that_is_asked_for_fails_loudly(box):
    box.write(a=F)
    box.pack("patch('p', optional=True).wrap('a:gone')(lambda original: original)")
    box.set(ENABLE="p")
    with pytest.raises(PatchError, match="has no 'gone'"):
        box.applied("a")


@pytest.mark.parametrize("name", ["builtin", "vllm_compat_patches"])
def test_a_pack_is_left_out_by_either_name_without_being_imported(box, name):
    box.write(a=F)
    box.pack("patch('p').replace('a:f', lambda x: 'new')")
    box.pack("raise ValueError", "broken")
    box.set(DISABLE=f"pack:{name}, Pack: broken")
    assert [record.id for record in vllm_compat.apply()] == ["p"]


def test_files_that_editors_leave_in_a_pack_change_nothing(box):
    box.write(a=F)
    box.pack("patch('p').replace('a:f', lambda x: 'new')", "pack__fix")
    box.set(PACKS="pack")
    box.applied("a")
    digest = session.current().digest()
    vllm_compat.revert()
    (box.root / "pack" / ".#fix.py").symlink_to("nobody@host.1234")
    (box.root / "pack" / "._fix.py").write_bytes(b"\0\5Patch(")
    assert (box.applied("a").f(0), session.current().digest()) == ("new", digest)


@pytest.mark.parametrize(("version", "says"), [("0.35.0", "0.35.0:"), ("0.99.0", "(untracked):")])
def test_the_start_up_line_says_when_the_release_is_untracked(box, version, says):
    box.install("vllm", version)
    vllm_compat.apply()
    assert says in session.current().summary()


def test_ray_is_given_the_settings_that_workers_read_and_no_others(box, monkeypatch):
    box.write(
        vllm__ray__ray_env="""
            def get_env_vars_to_copy(exclude_vars=None, additional_vars=None):
                return set(additional_vars or ()) - set(exclude_vars or ())
        """
    )
    box.pack("patch('p', variables=['ACME_SIZE']).add('vllm:x', 1)")
    box.set(INDEX_URL="with a password", NPU_COUNT="8", ON_ERROR="warn")
    monkeypatch.setenv("ACME_SIZE", "1")
    copied = box.applied("vllm.ray.ray_env").get_env_vars_to_copy({"VCOMPAT_STATE_DIR"}, {"X"})
    assert copied == {"X", "ACME_SIZE", "VCOMPAT_DISABLE", "VCOMPAT_ON_ERROR", "VCOMPAT_PACKS"}
