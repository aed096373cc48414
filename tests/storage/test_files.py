"""Bad files get a clear error, and a failed write does no harm."""

import gzip
import io
import json
import lzma
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import jts
from tests.storage.compare import assert_identical

MODEL = jts.sarima.SARIMA(ar=[0.5], sigma2=2.0)


def save_to_bytes(tree=MODEL):
    jts.save(file := io.BytesIO(), tree)
    return file.getvalue()


def edit_manifest(change=lambda manifest: None, compression=zipfile.ZIP_STORED, **replaced):
    """The file of `MODEL`, with its manifest changed in place or members replaced."""
    with zipfile.ZipFile(io.BytesIO(save_to_bytes())) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    change(manifest := json.loads(members["jts.json"]))
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as zipped:
        for name, data in (members | {"jts.json": json.dumps(manifest)} | replaced).items():
            zipped.writestr(name, data)
    return file.getvalue()


def write_to_bytes(function, *args, **options):
    function(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def test_every_truncation_is_refused():
    data = save_to_bytes()
    for length in range(1, len(data)):
        with pytest.raises(ValueError, match="truncated or damaged"):
            jts.load(io.BytesIO(data[:length]))


def test_no_flipped_byte_changes_the_model_silently():
    data, refused = save_to_bytes(), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        try:
            loaded = jts.load(io.BytesIO(damaged))
        except ValueError as error:
            assert str(error).startswith("The file ")
            refused += 1
        else:
            assert_identical(loaded, MODEL)  # Dates and the like in the ZIP headers do not matter.
    assert refused > len(data) / 2


def test_a_flipped_byte_deep_in_a_large_array_is_caught():
    damaged = bytearray(save_to_bytes(np.zeros(200_000)))
    damaged[len(damaged) // 2] = 1
    with pytest.raises(ValueError, match="CRC"):
        jts.load(io.BytesIO(damaged))


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
BAD_FILES = {
    "is empty": b"",
    "not written by jts.save.$": b"unique_id,ds,y\n",
    "looks like a pickle": pickle.dumps([1]),
    "ZIP archive with no jts.json": write_to_bytes(np.savez, np.ones(2)),
    "jts.json is something else": edit_manifest(lambda m: m.update(format="other")),
    "version 99, from jts 9.0.*upgrade": edit_manifest(
        lambda m: m.update(version=99, release="9.0")
    ),
    "'sarima.Future' at tree.*upgrade": edit_manifest(
        lambda m: m["tree"].update({"class": "sarima.Future"})
    ),
    "'sarima.fit' at tree": edit_manifest(lambda m: m["tree"].update({"class": "sarima.fit"})),
    "'pathlib.Path' at tree": edit_manifest(lambda m: m["tree"].update({"class": "pathlib.Path"})),
    r"unknown fields \['tau'\]": edit_manifest(lambda m: m["tree"]["fields"].update(tau=1)),
    r"lacks the fields \['drift'\]": edit_manifest(lambda m: m["tree"]["fields"].pop("drift")),
    "tree.ar is described as": edit_manifest(lambda m: m["tree"]["fields"]["ar"].update(scale=2)),
    "0.npy does not hold plain data": edit_manifest(
        **{"0.npy": write_to_bytes(np.save, np.array([{}]))}
    ),
    r"shape \(1000000000000,\)": edit_manifest(
        **{"0.npy": write_to_bytes(np.lib.format.write_array_header_1_0, HUGE)}
    ),
    "repacked": edit_manifest(compression=zipfile.ZIP_DEFLATED),
    "damaged.*RecursionError": edit_manifest(**{"jts.json": "[" * 200_000}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(message, tmp_path):
    (tmp_path / "bad.jts").write_bytes(BAD_FILES[message])
    with pytest.raises(ValueError, match=f"bad.jts .*{message}"):
        jts.load(tmp_path / "bad.jts")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    jts.save(path := tmp_path / "model.jts", MODEL)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jts.save(path, np.ones(3))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == save_to_bytes()


def test_a_crash_in_mid_write_leaves_the_old_file(tmp_path):
    jts.save(path := tmp_path / "model.jts", MODEL)
    code = (
        "import os, sys, jts, numpy as np;"
        "np.lib.format.write_array = lambda file, *a, **k: (file.write(bytes(10**5)), os._exit(9));"
        "jts.save(sys.argv[1], np.ones(3))"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert_identical(jts.load(path), MODEL)


def test_replacing_a_file_keeps_its_mode_and_links_to_it(tmp_path):
    jts.save(path := tmp_path / "model.jts", 1)
    path.chmod(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    jts.save(link, 2)
    assert link.is_symlink() and jts.load(path) == 2 and path.stat().st_mode & 0o777 == 0o600


def test_paths_that_name_no_file_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="No such directory.*absent"):
        jts.save(tmp_path / "absent" / "model.jts", MODEL)
    with pytest.raises(FileNotFoundError, match="absent"):
        jts.load(tmp_path / "absent")
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(ValueError, match="regular file"):
            jts.save(folder, MODEL)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("opener", "mode"), [(gzip.open, "wb"), (lzma.open, "wb"), (open, "ab")])
def test_a_stream_that_cannot_seek_backwards_gets_the_same_bytes(opener, mode, tmp_path):
    with opener(tmp_path / "model", mode) as file:
        jts.save(file, MODEL)
    with opener(tmp_path / "model", "rb") as file:
        assert file.read() == save_to_bytes()
        assert_identical(jts.load(file), MODEL)


def test_an_open_file_is_overwritten_or_refused(tmp_path):
    jts.save(path := tmp_path / "model", np.ones(1000))
    with open(path, "r+b") as file:
        jts.save(file, MODEL)
    with open(path, "ab") as file, pytest.raises(ValueError, match="mode 'wb'"):
        jts.save(file, 1)
    assert path.read_bytes() == save_to_bytes()


@pytest.mark.parametrize("kind", ["numpy", "jax"])
def test_an_array_that_is_named_many_times_is_loaded_once(kind):
    nodes = [{"array": "0.npy", "kind": kind}] * 1000
    array = write_to_bytes(np.save, np.ones(9, "f4"))
    loaded = jts.load(io.BytesIO(edit_manifest(lambda m: m.update(tree=nodes), **{"0.npy": array})))
    assert len(loaded) == 1000 and len(set(map(id, loaded))) == 1
