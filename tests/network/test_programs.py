import functools
import io
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pocl_network.errors import NetworkError
from pocl_network.fabric import programs


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_FABRIC_BIN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def release(tmp_path):
    """Where the archive goes, and the address of a server that offers it."""
    path = tmp_path / "site" / f"v{programs.VERSION}" / programs.release_name()
    path.parent.mkdir(parents=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield path, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def archive(names=programs.PROGRAMS):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name in ("../../outside", "config/core.yaml", *(f"bin/{name}" for name in names)):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    return buffer.getvalue()


def test_install_takes_the_programs_and_nothing_else_and_only_once(release, tmp_path):
    path, url = release
    path.write_bytes(archive())
    assert programs.missing()
    folder = programs.install(url)
    assert not programs.missing()
    assert (folder / "peer").read_text() == "bin/peer"
    files = {file.name for file in tmp_path.rglob("*") if file.is_file()}
    assert files - {"lock", path.name} == set(programs.PROGRAMS)
    path.unlink()
    assert programs.install(url) == folder


@pytest.mark.parametrize(
    "content", [None, b"<html>", archive()[:120], archive(programs.PROGRAMS[1:])], ids=range(4)
)
def test_a_bad_download_leaves_nothing_and_says_what_to_get_and_where_to_put_it(release, content):
    path, url = release
    if content:
        path.write_bytes(content)
    with pytest.raises(NetworkError) as caught:
        programs.install(url)
    assert f"Get {url}/v3.1.4/{path.name}" in str(caught.value)
    assert str(programs.folder()) in str(caught.value)
    assert {file.name for file in programs.folder().parent.iterdir()} <= {"lock"}


def test_an_endless_download_is_cut_off(release, monkeypatch):
    path, url = release
    path.write_bytes(archive())
    monkeypatch.setattr(programs, "MAX_BYTES", 100)
    with pytest.raises(NetworkError, match="more than 100 bytes"):
        programs.install(url)


def test_a_chosen_folder_is_never_filled_for_the_user(release, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_FABRIC_BIN", str(tmp_path))
    (tmp_path / "peer").touch(0o755)
    with pytest.raises(NetworkError, match=r"POCL_FABRIC_BIN .* lacks orderer, configtxgen"):
        programs.install(release[1])
