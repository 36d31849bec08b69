"""Whatever is done to a lock file, it is read whole or refused with our own error."""

import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_compat import CompatError
from vllm_compat._select.lock import read_lock
from vllm_compat._select.packs import load_pack

PACK = load_pack("vllm_compat_patches")
TEXT = PACK.lock_path.read_text()
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6) | st.just("0.35.0"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


def read_and_use(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lock.json")
        path.write_bytes(content)
        try:
            lock = read_lock(path)
        except CompatError as error:
            assert "vllm-compat lock" in str(error)
            return
        for patch in PACK.patches:
            assert lock.obsolete(patch, "0.28.0") in (True, False, None)
            for target in patch.targets[:1]:
                assert isinstance(lock.fingerprint(target, "0.35"), str | None)
        path.write_text(lock.text())
        assert read_lock(path).text() == lock.text()


@settings(max_examples=150)
@given(st.lists(st.integers(0, 99), min_size=1, max_size=5), JUNK, st.booleans())
def test_a_value_is_replaced_or_deleted(route, junk, delete):
    document = node = json.loads(TEXT)
    for step in route:
        if not node or not isinstance(node, dict | list):
            break
        holder = node
        key = list(node)[step % len(node)] if isinstance(node, dict) else step % len(node)
        node = holder[key]
    if delete:
        del holder[key]
    else:
        holder[key] = junk
    read_and_use(json.dumps(document).encode())


@given(st.integers(0, len(TEXT)), st.integers(0, 40), st.binary(max_size=4))
def test_bytes_are_damaged(at, length, junk):
    read_and_use(TEXT.encode()[:at] + junk + TEXT.encode()[at + length :])
