import argparse
import base64
import shutil
import socket
import ssl
import subprocess
import time
import traceback
from email.utils import formatdate

import pytest

from index_server import Index, wheel, write
from vllm_compat import CompatError
from vllm_compat._fetch import cache, open_source, open_sources
from vllm_compat._fetch.indexes import configured_indexes

A, B, C = (f"https://{name}.invalid/simple" for name in "abc")
BASIC = "Basic " + base64.b64encode("me:s3cret@/é".encode()).decode()


def with_login(url, password="s3cret%40%2F%C3%A9"):
    return url.replace("://", f"://me:{password}@")


def urls():
    return tuple(index.url for index in configured_indexes().all)


def code(spec):
    return (open_source(spec).root / "vllm/__init__.py").read_text()


@pytest.fixture
def extra():
    with Index() as server:
        yield server


@pytest.fixture
def down():
    """The URL of an index that refuses connections."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}/simple"


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("vllm_compat._fetch.transport.time.sleep", taken.append)
    return taken


@pytest.fixture
def config(monkeypatch, tmp_path):
    """Write pip's or uv's configuration file."""

    def write(tool, text):
        (tmp_path / tool).write_text(text)
        monkeypatch.setenv(f"{tool.upper()}_CONFIG_FILE", str(tmp_path / tool))
        monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))

    return write


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (None,)),
        ({"PIP_INDEX_URL": A, "PIP_EXTRA_INDEX_URL": f"{B} {C}"}, (A, B, C)),
        ({"PIP_EXTRA_INDEX_URL": B}, (None, B)),
        ({"UV_DEFAULT_INDEX": A, "UV_INDEX": f"vendor={B}", "PIP_INDEX_URL": C}, (B, A)),
        ({"UV_INDEX_URL": A}, (A,)),
        ({"VCOMPAT_INDEX_URL": A, "UV_INDEX": B, "PIP_EXTRA_INDEX_URL": C}, (A,)),
    ],
)
def test_variables(monkeypatch, variables, expected):
    monkeypatch.delenv("PIP_INDEX_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert urls() == expected


def test_pips_file_gives_way_to_its_variable(config, monkeypatch, index):
    config("pip", f"[global]\nindex-url={C}\nextra_index_url=\n  {B}\n[install]\nindex-url={A}\n")
    assert urls() == (index.url, B)
    monkeypatch.delenv("PIP_INDEX_URL")
    assert urls() == (A, B)


def test_uvs_file(config, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "s3cret@/é")
    config(
        "uv",
        f'[[index]]\nurl="{A}"\ndefault=true\n[[index]]\nurl="{B}"\nname="my-own"\n'
        f'[[index]]\nurl="{C}"\nexplicit=true\n',
    )
    assert urls() == (with_login(B), A)


@pytest.mark.parametrize(
    ("variables", "text", "expected"),
    [
        ({"UV_INDEX": B}, f'[[index]]\nurl="{A}"\ndefault=true', (B, A)),
        ({"UV_DEFAULT_INDEX": A}, f'index-url="{C}"\n[[index]]\nurl="{B}"', (B, A)),
        ({"UV_INDEX": f"own={B}"}, f'[[index]]\nname="own"\nurl="{C}"', (B, None)),
        ({"PIP_INDEX_URL": A}, f'[[index]]\nurl="{B}"', (A,)),
        ({"PIP_INDEX_URL": A, "UV_INDEX": B}, f'index-url="{C}"', (B, A)),
        ({"UV_INDEX": B}, f'[[index]]\nurl="{A}"\ndefault=true\nexplicit=true', (B,)),
        ({}, f'index-url="{C}"\n[pip]\nindex-url="{A}"', (A,)),
    ],
)
def test_uvs_variables_join_its_file(config, monkeypatch, variables, text, expected):
    monkeypatch.delenv("PIP_INDEX_URL")
    config("uv", text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert urls() == expected


@pytest.mark.parametrize(
    ("strategy", "latest", "has_both"),
    [("", "1.0", False), ("unsafe-first-match", "1.0", True), ("unsafe-best-match", "2.0", True)],
)
def test_uvs_index_strategies(index, extra, monkeypatch, strategy, latest, has_both):
    extra.publish("1.0")
    index.publish("2.0")
    monkeypatch.setenv("UV_INDEX", extra.url)
    monkeypatch.setenv("UV_INDEX_STRATEGY", strategy)
    assert open_source("latest").version == latest
    if has_both:
        assert open_source("2.0").version == "2.0"
        return
    with pytest.raises(CompatError, match="only the first index that has vllm counts"):
        open_source("2.0")
    assert index.requests == []


def test_a_release_cached_from_the_default_index_does_not_outrank_uvs(index, extra, monkeypatch):
    index.publish(code="public")
    extra.publish(code="vendor")
    assert code("1.0") == "public"
    monkeypatch.setenv("UV_INDEX", extra.url)
    assert code("1.0") == "vendor"


def test_pip_goes_on_without_an_index_that_is_down(index, down, monkeypatch, capsys):
    index.publish()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", down)
    [source] = open_sources(["latest"], argparse.Namespace(offline=False, index_url=None))
    assert source.version == "1.0"
    assert capsys.readouterr().err.count(f"without one index. Cannot fetch {down}") == 1
    with pytest.raises(CompatError, match="no connection"):
        open_source("2.0")


def test_uv_does_not_look_past_a_first_index_that_fails(index, extra, down, config, monkeypatch):
    index.publish()
    monkeypatch.setenv("UV_INDEX", down)
    with pytest.raises(CompatError, match="no connection"):
        open_source("latest")
    monkeypatch.delenv("UV_INDEX")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    extra.absent = 401
    config("uv", f'[[index]]\nurl="{extra.url}"')
    with pytest.raises(CompatError, match="access was refused"):
        open_source("latest")
    config("uv", f'[[index]]\nurl="{extra.url}"\nignore-error-codes=[401]')
    assert open_source("latest").version == "1.0"


@pytest.mark.parametrize("form", ["folder", "file", "page", "uv variable", "uv file", "uv flat"])
def test_find_links(index, extra, config, monkeypatch, tmp_path, form):
    index.publish(code="index")
    name = extra.publish(code="linked")
    extra.publish("9.0", name="vllm-ascend")
    folder = write(tmp_path / "wheels", extra.files)
    links = {"folder": folder, "file": folder / name, "page": f"{extra.origin}/flat/links"}
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    if form in links:
        monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path}/absent {links[form]}")
    elif form == "uv variable":
        monkeypatch.setenv("UV_FIND_LINKS", f"{tmp_path},{folder}")
    elif form == "uv file":
        config("uv", 'find-links=["wheels"]')
    else:
        config("uv", '[[index]]\nurl="wheels"\nformat="flat"')
    assert code("latest") == code("1.0") == "linked"


def test_no_index(index, monkeypatch, tmp_path):
    index.publish("1.0")
    index.publish("3.0")
    open_source("1.0")
    index.requests.clear()
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for text in ("built", "built again"):
        write(tmp_path, {"vllm-2.0-py3-none-any.whl": wheel("2.0", code=text)})
        assert code("latest") == code("2.0") == text
    assert open_source("1.0").version == "1.0"
    with pytest.raises(CompatError, match="PIP_NO_INDEX"):
        open_source("3.0")
    assert index.requests == []
    monkeypatch.setenv("PIP_NO_INDEX", "off")
    assert open_source("3.0").version == "3.0"


@pytest.mark.parametrize("in_file", [False, True])
def test_uv_offline(index, config, monkeypatch, in_file):
    index.publish()
    if in_file:
        config("uv", "offline = true")
    else:
        monkeypatch.setenv("UV_OFFLINE", "1")
    for spec in ("1.0", "latest"):
        with pytest.raises(CompatError, match=r"Working offline \(UV_OFFLINE"):
            open_source(spec)
    assert index.requests == []
    monkeypatch.setenv("UV_OFFLINE", "0")
    assert open_source("1.0").version == "1.0"


@pytest.mark.parametrize("where", ["/simple/", "/files/"])
def test_retry_after(index, pauses, where):
    index.publish()
    index.busy_at = where
    index.busy = [(429, "7"), (503, formatdate(time.time() + 100, usegmt=True))]
    assert open_source("1.0").version == "1.0"
    assert pauses == [7, pytest.approx(70, abs=30)]


def test_a_wait_past_the_limit_is_not_begun(index, pauses):
    index.busy = [(429, "3600")]
    with pytest.raises(CompatError, match="limit of 120 seconds"):
        open_source("1.0")
    assert pauses == []


@pytest.mark.parametrize(("variable", "retries"), [("PIP_RETRIES", 0), ("UV_HTTP_RETRIES", 4)])
def test_retries(index, monkeypatch, variable, retries):
    index.busy = [(503, "soon")] * 9
    monkeypatch.setenv(variable, str(retries))
    with pytest.raises(CompatError, match="HTTP 503"):
        open_source("1.0")
    assert len(index.requests) == 1 + retries


@pytest.mark.parametrize("variable", ["PIP_DEFAULT_TIMEOUT", "UV_HTTP_TIMEOUT"])
def test_timeout(monkeypatch, variable):
    monkeypatch.setenv(variable, "0.05")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}/simple"
        monkeypatch.setattr("vllm_compat._fetch.transport._TIMEOUT", -1)  # It would be refused.
        with pytest.raises(CompatError, match="timed out"):
            open_source("1.0", index_url=url)


def test_two_logins_for_one_host(index, monkeypatch):
    other = "Basic " + base64.b64encode(b"me:other").decode()
    index.logins = [("/first/", BASIC), ("/second/", other)]
    index.publish()
    monkeypatch.setenv("PIP_INDEX_URL", with_login(f"{index.origin}/first/simple"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", with_login(f"{index.origin}/second/simple", "other"))
    open_source("latest")
    sent = [headers["Authorization"] for _, headers in index.requests]
    assert sent[:2] == [BASIC, other]
    assert set(sent[2:]) == {BASIC}


@pytest.mark.parametrize(
    ("tool", "text"), [("pip", with_login(A)), ("uv", with_login(A)), ("uv", "index = 1")]
)
def test_a_broken_file_is_named_but_not_quoted(config, monkeypatch, tmp_path, tool, text):
    monkeypatch.delenv("PIP_INDEX_URL")
    config(tool, text)
    with pytest.raises(CompatError, match=f"settings in {tmp_path / tool}") as caught:
        configured_indexes()
    assert "s3cret" not in str(caught.value)


def test_an_extra_index_supplies_what_the_first_lacks(index, monkeypatch, tmp_path):
    index.publish("1.0")
    project = tmp_path / "simple/vllm"
    project.mkdir(parents=True)
    name = "vllm-2.0-py3-none-any.whl"
    (project / name).write_bytes(wheel("2.0"))
    (project / "index.html").write_text(f'<a href="{name}">{name}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{tmp_path.as_uri()}/none {project.parent.as_uri()}")
    assert open_source("latest").version == "2.0"
    assert open_source("2.0", offline=True).fetched_bytes == 0


def test_403_means_absent_only_where_there_is_another_index_to_ask(index, monkeypatch):
    index.publish()
    with Index() as bucket:
        bucket.absent = 403
        monkeypatch.setenv("UV_INDEX", bucket.url)
        assert open_source("1.0").version == "1.0"
        with pytest.raises(CompatError, match="access was refused"):
            open_source("1.0", index_url=bucket.url)


def test_credentials_reach_the_index_but_not_the_disk(index):
    index.authorization = BASIC
    index.publish()
    source = open_source("1.0", index_url=with_login(index.url))
    assert open_source("1.0", index_url=with_login(index.url, "rotated"), offline=True) == source
    for path in cache.folder().rglob("*"):
        assert "s3cret" not in (path.read_text() if path.is_file() else "") + path.name


def test_credentials_do_not_follow_a_link_to_another_server(index):
    with Index() as files:
        index.authorization, index.files_origin, files.files = BASIC, files.origin, index.files
        index.publish()
        open_source("1.0", index_url=with_login(index.url))
    assert {headers["Authorization"] for headers in files.downloads()} == {None}


def test_netrc(index, tmp_path):
    index.authorization = "Basic " + base64.b64encode(b"me:s3cret").decode()
    index.publish()
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    assert open_source("1.0").version == "1.0"


@pytest.mark.parametrize(
    ("password", "spec", "message"),
    [
        ("s3cret", "1.0", "access was refused"),
        ("s3cret%40%2F%C3%A9", "2.0", "not published"),
        ("s3cret%40%2F%C3%A9", "other==1", "no distribution"),
        ("s3cret/raw", "1.0", "percent-encoded"),
        ("[s3cret", "1.0", "percent-encoded"),
        ("s3cret raw", "1.0", "percent-encoded"),
    ],
)
def test_no_error_shows_a_password(index, password, spec, message):
    index.authorization = BASIC
    index.publish()
    with pytest.raises(CompatError, match=message) as caught:
        open_source(spec, index_url=with_login(index.url, password))
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "PIP_PROXY"])
def test_proxy(index, monkeypatch, variable):
    with Index() as proxy:
        proxy.files_origin = index.origin
        proxy.publish()
        monkeypatch.setenv(variable, proxy.origin)
        assert open_source("1.0").version == "1.0"
    assert index.requests == []
    assert all(path.startswith(index.origin) for path, _ in proxy.requests)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates(monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    settings = dict.fromkeys(["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], certificate)
    with Index(tls) as index:
        with pytest.raises(CompatError, match=r"TLS failed.*PIP_CERT"):
            open_source("1", index_url=index.url)
        settings.update(PIP_TRUSTED_HOST="127.0.0.1", UV_INSECURE_HOST=index.origin)
        for n, (name, value) in enumerate(settings.items()):
            index.publish(str(n))
            with monkeypatch.context() as scope:
                scope.setenv(name, str(value))
                assert open_source(str(n), index_url=index.url).version == str(n)
        monkeypatch.setenv("PIP_CERT", str(tmp_path / "absent.pem"))
        with pytest.raises(CompatError, match=r"absent\.pem.*settings"):
            open_source("9", index_url=index.url)
