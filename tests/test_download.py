"""WARD's download, from a mirror on this computer that holds a tiny stand-in."""

import io
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image

from star_reid.data.download import content_digest, download_ward
from star_reid.data.research_sets import ward

PICTURE = "WARD/000100010001.png"


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        whole = self.server.archive
        bodies = {
            "/whole": whole,
            "/unsized": whole,
            "/dropped": whole[:50],
            "/page": b"<html>Sign in</html>",
        }
        self.server.asked.append(self.path)
        self.send_response(200 if self.path in bodies else 404)
        if self.path in ("/whole", "/dropped"):
            self.send_header("Content-Length", str(len(whole)))
        self.end_headers()
        self.wfile.write(bodies.get(self.path, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (tmp_path / "WARD").mkdir()
    Image.new("RGB", (4, 8)).save(tmp_path / PICTURE)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        for name in (PICTURE, "WARD/notes.txt", "VIPeR/000100010001.png"):
            packed.write(tmp_path / PICTURE, f"top/toolbox/Datasets/{name}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.archive, server.asked, server.digest = archive.getvalue(), [], content_digest(ward(tmp_path))
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["/whole", "/unsized"])
def test_only_the_expected_files_are_kept_and_they_are_fetched_once(mirror, monkeypatch, path):
    monkeypatch.setenv("STAR_REID_WARD_URL", mirror.url + path)
    folder = download_ward(digest=mirror.digest)
    assert [file for file in folder.rglob("*") if file.is_file()] == [folder / PICTURE]
    assert download_ward() == folder and mirror.asked == [path]


def test_the_credit_and_the_progress_go_to_the_error_stream(mirror):
    script = "import sys; from star_reid.data.download import download_ward; download_ward(*sys.argv[1:])"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TQDM_")}
    line = [sys.executable, "-c", script, mirror.url + "/whole", mirror.digest]
    done = subprocess.run(line, env=variables, capture_output=True, text=True, check=True)
    assert done.stdout == "" and "Martinel" in done.stderr and "100%" in done.stderr


@pytest.mark.parametrize(
    "path, cause",
    [
        ("/missing", "404"),
        ("/dropped", "Connection broken"),
        ("/page", "not a zip file"),
        ("/whole", "not the published WARD"),
    ],
)
def test_a_failure_is_named_and_leaves_no_folder(mirror, cache, path, cause):
    with pytest.raises(OSError, match=f"could not download WARD from {mirror.url}{path}: .*{cause}"):
        download_ward(mirror.url + path)
    assert not [each for each in (cache / "data").iterdir() if each.is_dir()]
