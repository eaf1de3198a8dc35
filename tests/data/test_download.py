"""Downloads from a loopback server, of small archives laid out like the real ones."""

import io
import random
import shutil
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import requests
import torch
from shared_files import shared

from czsl_bench.data.layout import METADATA, PAIR_LISTS, read_dataset
from czsl_bench.data.metadata import load_records
from czsl_bench.runs.feasibility import feasibility_file

PADDING = {"padding": random.Random(0).randbytes(1_500_000)}  # several of the library's chunks


class Handler(BaseHTTPRequestHandler):
    """Serves `files`. Each of `faults` spoils one answer: a status, or "cut"."""

    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        body = server.files.get(self.path[1:])
        fault = server.faults.pop(0) if server.faults else None
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        in_range = asked and server.resumes
        first, last = asked.removeprefix("bytes=").split("-") if in_range else (0, "")
        start, end = int(first), int(last or len(body) - 1) + 1
        if start >= len(body):
            return self.send_error(416)
        server.starts.append(start)
        self.send_response(206 if in_range else 200)
        if in_range:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(body)}")
        self.send_header("Content-Length", str(end - start))
        self.end_headers()
        self.wfile.write(body[start : len(body) // 2 if fault == "cut" else end])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.files, httpd.faults, httpd.starts, httpd.resumes = {}, [], [], True
    httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
    httpd.handle_error = lambda *args: None  # a client that resumes drops its first answer
    real = requests.Session.send

    def only_from_here(session, request, **options):
        assert request.url.startswith(httpd.url), "a test must never ask a card's real address"
        return real(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", only_from_here)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w:gz"):
    """A value that is text makes a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def files_of(folder, top=""):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {top + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def cgqa(data, server, toy_folder, tmp_path):
    """Downloads the toy dataset as C-GQA, from the named files of the server."""
    server.files["good.zip"] = zipped(files_of(toy_folder, "cgqa/") | PADDING)

    def download(*names):
        sources = [word for name in names for word in ("--source", server.url + name)]
        code, _, err = data("download", "cgqa", "--data-root", tmp_path / "data", *sources)
        assert code or files_of(tmp_path / "data/cgqa") == files_of(toy_folder)
        return code, err

    return download


@pytest.mark.parametrize("name", ["mit-states", "ut-zappos"])
def test_two_archives_are_arranged(data, server, own_toy, tmp_path, name):
    records, images = load_records(own_toy / METADATA), {}
    for record in records:
        file, attr, obj = record["image"], record["attr"], record["obj"]
        record |= {"image": f"{attr}_{obj}/{file}", "_image": f"Boots/A. B./{file}"}
        folder = f"release_dataset/images/{attr} {obj}"
        folder = folder if name == "mit-states" else "ut-zap50k-images/Boots/A. B%2E"
        images[f"{folder}/{file}"] = (own_toy / "images" / file).read_bytes()
    expected = read_dataset(own_toy).content_hash
    shutil.rmtree(own_toy / "images")
    torch.save(records, own_toy / METADATA)
    server.files["s.tgz"] = tarred(
        files_of(own_toy, "./mit-states/") | files_of(own_toy, "ut-zap50k/")
    )
    (tmp_path / "by hand.zip").write_bytes(zipped(images))

    options = ["--source", f"splits={server.url}s.tgz", "--from", tmp_path / "by hand.zip"]
    code, _, err = data("download", name, "--data-root", tmp_path, *options)
    licence = {"mit-states": "None stated", "ut-zappos": "Academic, non-commercial"}[name]
    assert code == 0 and f"Licence: {licence}" in err and f"not the standard {name}" in err
    assert read_dataset(tmp_path / name).content_hash == expected
    assert {path.name for path in (tmp_path / name).iterdir()} == {"images", METADATA, PAIR_LISTS}


def test_sources_are_tried_in_order(cgqa, server, toy_folder):
    server.files |= {"page.zip": b"<!DOCTYPE html>", "flat.zip": zipped(files_of(toy_folder))}
    code, err = cgqa("gone.zip", "page.zip", "flat.zip", "good.zip")
    assert code == 0 and "404" in err and "no zip or tar archive" in err and "good.zip" not in err


def test_a_lost_connection_is_resumed(cgqa, server):
    server.faults = ["cut"]
    assert cgqa("good.zip")[0] == 0
    assert server.starts[-1] >= 2**19, "what arrived before the cut was fetched again"


def test_a_server_that_cannot_resume_needs_the_partial_file_deleted(cgqa, server, tmp_path):
    server.faults, server.resumes = ["cut"], False
    code, err = cgqa("good.zip")
    [partial] = (tmp_path / "data/.downloads/cgqa").glob("*/*")
    assert code == 2 and f"{partial}; delete that file" in err
    partial.unlink()
    assert cgqa("good.zip")[0] == 0


def test_an_archive_with_one_bad_member_is_kept(cgqa, server, toy_folder, tmp_path):
    server.files["a.tgz"] = tarred(files_of(toy_folder) | {"images/link": ".."})
    code, err = cgqa("a.tgz")
    [kept] = (tmp_path / "data/.downloads/cgqa").glob("*/*")
    assert code == 2 and "images/link" in err and str(kept) in err
    assert kept.read_bytes() == server.files["a.tgz"]
    server.files["a.tgz"] = tarred(files_of(toy_folder))
    assert cgqa("a.tgz")[0] == 0


def test_a_rerun_resumes_and_then_leaves_the_dataset_alone(cgqa, server, tmp_path):
    server.faults = ["cut", 503]
    code, err = cgqa("good.zip")
    assert code == 2 and "The 524,288 bytes so far are kept" in err and "Run this again" in err
    assert not (tmp_path / "data/cgqa").exists()
    assert cgqa("good.zip")[0] == 0 and server.starts[-1] > 0
    assert not (tmp_path / "data/.downloads/cgqa").exists()
    server.files.clear()
    assert cgqa("good.zip")[0] == 0


def test_a_full_disk_keeps_the_archive_for_the_rerun(cgqa, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
        code, err = cgqa("good.zip")
    assert code == 2 and "No space left" in err
    server.starts.clear()
    server.files["good.zip"] = b"never read"
    assert cgqa("good.zip")[0] == 0


BAD = {
    "outside its folder": lambda files: zipped(files | {"images/../../../../../out": b"x"}),
    "a path outside": lambda files: tarred(files | {"..\\out": b"x"}),
    "is a link": lambda files: tarred(files | {"images/link": ".."}),
    "cut short": lambda files: zipped(files)[:-100],
    "no end mark": lambda files: tarred(files, "w").rstrip(b"\0"),
    "CRC": lambda files: tarred(files)[:-8] + bytes(8),
    "more than the limit": lambda files: zipped(files | {"images/zeros": bytes(70 * 2**20)}),
    "does not hold": lambda files: zipped({"other": b"x"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", BAD)
def test_a_bad_archive_changes_nothing(data, toy_folder, tmp_path, cause):
    (tmp_path / "bad").write_bytes(BAD[cause](files_of(toy_folder) | {"last": b"x" * 512}))
    (tmp_path / "data/cgqa").mkdir(parents=True)
    (tmp_path / "data/cgqa/notes").write_text("mine")
    before = files_of(tmp_path)
    options = ["--from", tmp_path / "bad", "--data-root", tmp_path / "data"]
    code, _, err = data("download", "cgqa", *options)
    assert code == 2 and cause in err
    assert {k: v for k, v in files_of(tmp_path).items() if not k.endswith(".lock")} == before


def test_glove_lands_where_a_run_looks(data, server, own_toy, tmp_path):
    server.files["g.zip"] = zipped({"glove.6B.50d.txt": b"a 1", "glove.6B.300d.txt": b"a 2"})
    assert (
        data("download", "glove", "--data-root", tmp_path, "--source", server.url + "g.zip")[0] == 0
    )
    assert feasibility_file("glove", read_dataset(own_toy)).read_bytes() == b"a 2"
    assert len(files_of(tmp_path / "glove")) == 1


@pytest.mark.slow
def test_set_cards_is_rebuilt_from_its_authors_layout(data, tmp_path):
    reference, files = read_dataset(shared("data/set-cards")), {}
    for path in (path for split in reference.splits for path in split.paths):
        shading, colour, number, shape = path.parent.name.split("_")
        card = f"{['one', 'two', 'three'].index(number) + 1}-{colour}-{shading}-{shape}"
        files[f"set-game-bd047ec/data/train-v2/labelled/{card}/{path.name}"] = path.read_bytes()
    (tmp_path / "repo.tar").write_bytes(tarred(files, "w"))
    options = ["--from", tmp_path / "repo.tar", "--data-root", tmp_path]
    code, report, _ = data("download", "set-cards", *options)
    assert (code, report["warnings"]) == (0, [])
    rebuilt = read_dataset(tmp_path / "set-cards")
    assert [s.images for s in rebuilt.splits] == [s.images for s in reference.splits]


def test_the_datasets_folder_may_be_a_mounted_disk(data, toy_folder, other_disk, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped(files_of(toy_folder)))
    options = ["--data-root", other_disk.parent, "--from", tmp_path / "a.zip"]
    assert data("download", "cgqa", *options)[0] == 0
    assert read_dataset(other_disk).content_hash == read_dataset(toy_folder).content_hash


def test_an_archive_put_among_the_downloads_by_hand_is_kept(data, toy_folder, tmp_path):
    (archive := tmp_path / ".downloads/cgqa/cgqa.zip").parent.mkdir(parents=True)
    archive.write_bytes(zipped(files_of(toy_folder)))
    assert data("download", "cgqa", "--data-root", tmp_path, "--from", archive)[0] == 0
    assert archive.exists()
