"""Declarations, and the parsers behind them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from vllm_compat import DeclarationError, Gate, Patch, exists, has_parameter, missing, released
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import Range, release_of


def patch(patch_id="p", **options):
    return Patch(patch_id, **{"why": "A test.", "remove_when": released(">=9"), **options})


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: patch("has space"), "not a patch id"),
        (lambda: patch("all"), "reserved"),
        (lambda: patch(why=" "), "needs why"),
        (lambda: patch(remove_when="upstream fixes it"), "needs a condition"),
        (lambda: patch(when=True), "Gate"),
        (lambda: patch().replace("vllm.config.f", len), "package.module:name"),
        (lambda: patch().replace("a:f", "b.f"), "package.module:name"),
        (lambda: patch().wrap("a:f", versions="0.20")(len), "not a version range"),
        (lambda: patch().add("a:f", len, versions=">=0.30,<0.20"), "covers no release"),
        (lambda: exists("a:f") or exists("a:g"), r"with \| and &"),
        (lambda: released(""), "needs a range"),
    ],
)
def test_mistakes_are_refused_where_they_are_made(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


def test_variants_of_one_target_are_disjoint():
    p = patch()
    p.replace("a:f", len, versions=">=0.20,<0.24")
    p.replace("a:f", len, versions=">=0.24")
    with pytest.raises(DeclarationError, match="overlap"):
        p.replace("a:f", len, versions="<=0.20")


def test_conditions_and_gates_say_themselves():
    condition = (exists("a:f") | missing("b")) & has_parameter("a:f", "x") & released(">=2")
    assert patch(remove_when=condition, package="vllm_omni").removal == (
        "(a:f exists or b is gone) and a:f has a parameter 'x' and vllm-omni is >=2"
    )
    yes, no = Gate("it rains", lambda: True), Gate("it snows", lambda: False)
    assert str((yes | no) & ~no) == "(it rains or it snows) and not (it snows)"
    assert ((yes | no) & ~no).is_open()
    assert not (yes & no).is_open()


@pytest.mark.parametrize(
    ("version", "inside", "outside"),
    [
        ("0.20.1+cpu", "==0.20.1", "!=0.20.1"),
        ("0.25.1+empty", "==0.25.1", ">0.25.1"),
        ("0.11.0rc1", ">=0.11", "<0.11"),
        ("0.35.0.dev3", "==0.35.0", "<0.35"),
        ("0.35.0.post1", "<=0.35.0", ">0.35.0"),
        ("0.6.4.post1", "==0.6.4.post1", "==0.7.*"),
    ],
)
def test_versions_count_as_their_release(version, inside, outside):
    assert release_of(version) in Range(inside)
    assert release_of(version) not in Range(outside)


def test_a_build_without_tags_is_unknown_not_old():
    assert release_of("0.1.dev7557+g977180c") is None
    assert release_of("0.1.7") == Version("0.1.7")


NOISE = st.text("0123456789.,<>=!~*+:abdevrcpost_ \n\0é", max_size=24) | st.just("9" * 5000)


@given(NOISE)
@pytest.mark.parametrize("parse", [Target.parse, Range, release_of])
def test_parsers_answer_or_raise_our_error(parse, text):
    try:
        parsed = parse(text)
    except DeclarationError as error:
        assert len(str(error)) < 300
    else:
        assert not isinstance(parsed, Target) or str(parsed) == text


RELEASES = [Version(f"0.{minor}.{micro}") for minor in range(5) for micro in range(4)]
CLAUSE = st.builds(
    "{}{}".format,
    st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "~="]),
    st.sampled_from(["0.1", "0.2.0", "0.2.1", "0.3"]),
) | st.sampled_from(["==0.2.*", "!=0.2.*"])
RANGE = st.lists(CLAUSE, max_size=3).map(lambda clauses: Range(",".join(clauses)))


@given(RANGE, RANGE)
def test_overlap_agrees_with_trying_every_release(one, other):
    shared = one.overlap(other)
    if shared is None:
        assert not any(release in one and release in other for release in RELEASES)
    else:
        assert shared in one
        assert shared in other
