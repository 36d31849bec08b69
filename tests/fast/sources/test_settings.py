import base64
import shutil
import ssl
import subprocess
import traceback

import pytest

from index_server import Index, wheel
from vllm_compat import CompatError
from vllm_compat._fetch import cache, open_source
from vllm_compat._fetch.indexes import configured_indexes

A, B, C = (f"https://{name}.invalid/simple" for name in "abc")
BASIC = "Basic " + base64.b64encode("me:s3cret@/é".encode()).decode()


def with_login(url, password="s3cret%40%2F%C3%A9"):
    return url.replace("://", f"://me:{password}@")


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
    assert configured_indexes().urls == expected


def test_pips_file_gives_way_to_its_variable(config, monkeypatch, index):
    config("pip", f"[global]\nindex-url={C}\nextra_index_url=\n  {B}\n[install]\nindex-url={A}\n")
    assert configured_indexes().urls == (index.url, B)
    monkeypatch.delenv("PIP_INDEX_URL")
    assert configured_indexes().urls == (A, B)


def test_uvs_file(config, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "s3cret@/é")
    config(
        "uv",
        f'[[index]]\nurl="{A}"\ndefault=true\n[[index]]\nurl="{B}"\nname="my-own"\n'
        f'[[index]]\nurl="{C}"\nexplicit=true\n',
    )
    assert configured_indexes().urls == (with_login(B), A)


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
        for n, (name, value) in enumerate({**settings, "PIP_TRUSTED_HOST": "127.0.0.1"}.items()):
            index.publish(str(n))
            with monkeypatch.context() as scope:
                scope.setenv(name, str(value))
                assert open_source(str(n), index_url=index.url).version == str(n)
        monkeypatch.setenv("PIP_CERT", str(tmp_path / "absent.pem"))
        with pytest.raises(CompatError, match=r"absent\.pem.*settings"):
            open_source("9", index_url=index.url)
