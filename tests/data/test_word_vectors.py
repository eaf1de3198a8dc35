import gzip
import struct
import sys

import numpy as np
import pytest
import torch

from czsl_bench.data.word_vectors import read_word_vectors
from czsl_bench.errors import ConfigError, DataError

PLAIN = "wet 1 2 3\n, 0.5 -1e-2 7\ncafé -4 5.5 6e0\n"
GLOVE = "grainy 1 0\nleather 3 2\nnubuck 9 9\nfake 0 4\nfur 2 0\ntower 5 5\n"


@pytest.fixture
def read(tmp_path):
    def run(content, *names):
        path = tmp_path / "vectors.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        vectors = read_word_vectors(path, names)
        assert vectors.dtype == torch.float32
        return vectors.tolist()

    return run


SAVED_AS = {
    "plain": PLAIN,
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(" ", "\t"),
    "aligned": PLAIN.replace(" ", "   "),
    "blank lines": "\n" + PLAIN.replace("\n", "\n \n"),
    "padded": PLAIN.replace("\n", " \n "),
    "no last newline": PLAIN.rstrip(),
    "count header": "3 3\n" + PLAIN,
    "decomposed accent": PLAIN.replace("é", "e\u0301"),
    "odd white space in words": PLAIN + ".\xa0.\xa0. 1 1 1\n\x85 2 2 2\n",
    "words with spaces": ". . . 1 1 1\n" + PLAIN + "wet name@domain.com 2 2 2\n",
    "numberbatch": "4 3\n/c/de/wet 9 9 9\n" + "".join(f"/c/en/{x}\n" for x in PLAIN.splitlines()),
    "a line repeated": PLAIN + "wet 1 2 3\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED_AS[form], "café", "wet") == [[-4, 5.5, 6], [1, 2, 3]]


def test_names_are_lower_cased_aliased_and_averaged(read):
    names = "Leather", "Faux.Fur", "eiffel_tower", "fur_Leather"
    assert read(GLOVE, *names) == [[3, 2], [1, 2], [5, 5], [2.5, 1]]


def test_nubuck_takes_its_alias_although_glove_has_the_word(read):
    assert read(GLOVE, "Nubuck", "nubuck") == [[2, 1], [2, 1]]
    assert read("nubuck 9 9\n", "Nubuck", "nubuck") == [[9, 9], [9, 9]]


def test_a_name_with_its_own_line_takes_it(read):
    own = "Nubuck 6 6\neiffel_tower 7 7\nLeather 8 8\n"
    assert read(GLOVE + own, "Nubuck", "eiffel_tower", "Leather") == [[6, 6], [7, 7], [8, 8]]


def test_all_missing_words_are_listed(read):
    with pytest.raises(DataError, match=r"2 of the names: elk; Patent.Leather \(needs shiny\)"):
        read(GLOVE, "elk", "fur", "Patent.Leather")


@pytest.mark.parametrize(("word", "end"), [("wet", "\n"), ("unneeded", "")], ids=["needed", "last"])
@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ("1 2", "2 numbers, but the file's vectors have 3"),
        ("1  2", "2 numbers"),
        ("1 2 3 4", "4 numbers"),
        ("1 two 3", "could not convert .*'two'"),
        ("1 2,5 3", "could not convert .*'2,5'"),
        ("1 2 -", "could not convert .*'-'"),
        ("1 nan 3", "a number is NaN"),
        ("", "a word with no numbers"),
    ],
)
def test_a_bad_line_is_refused_by_number(read, word, end, numbers, message):
    with pytest.raises(DataError, match=f"line 3: {message}"):
        read(f"dry 1 2 3\n\n{word} {numbers}{end}", "dry", "wet")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("3 4\n" + PLAIN, "line 2: 3 numbers"),
        (PLAIN + "wet 3 2 1\n", "line 4: a second vector for 'wet'"),
        (b"PK\x03\x04\xff\xfe \x80\x81", "is a zip archive"),
    ],
)
def test_an_unusable_file_is_refused(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content, "wet")


def test_a_file_of_another_kind_is_named(tmp_path, lfs_pointer):
    vectors = {"embeddings": torch.ones(2, 3)}
    torch.save(vectors, tmp_path / "new.t7")
    torch.save(vectors, tmp_path / "old.t7", _use_new_zipfile_serialization=False)
    np.save(tmp_path / "rows.npy", np.ones((2, 3)))
    kinds = {"new.t7": "a torch file", "old.t7": "a torch file", "rows.npy": "a NumPy file"}
    for name, kind in (kinds | {lfs_pointer.name: "git lfs pull"}).items():
        with pytest.raises(DataError, match=kind):
            read_word_vectors(tmp_path / name, ["wet"])


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(DataError, match="Check the path"):
        read_word_vectors(tmp_path / "absent.txt", ["wet"])


def test_a_name_with_spaces_takes_its_phrase_or_the_mean_of_its_words(read):
    content = GLOVE + "fake tower 7 7\nfur_tower 8 8\n"
    names = "fake tower", "fake_tower", "fur tower", "fur leather"
    assert read(content, *names) == [[7, 7], [7, 7], [8, 8], [2.5, 1]]


WORD2VEC = b"2 2\nwet " + struct.pack("<2f", 1, 2) + "\ncafé ".encode() + struct.pack("<2f", 5, -4)


@pytest.mark.parametrize("content", [WORD2VEC, "wet 1 2\ncafé 5 -4".encode()], ids=["bin", "text"])
def test_a_file_is_read_plain_or_gzipped_whatever_its_name(read, tmp_path, content):
    assert read(content, "café", "Wet_café") == [[5, -4], [3, -1]]
    (tmp_path / "vectors.gz").write_bytes(gzip.compress(content))
    assert read_word_vectors(tmp_path / "vectors.gz", ["wet"]).tolist() == [[1, 2]]


@pytest.mark.parametrize("content", [WORD2VEC[:-3], b"9999999999" + WORD2VEC[1:]])
def test_a_damaged_binary_file_is_refused_without_its_bytes(read, content):
    with pytest.raises(DataError, match="can't be read as binary word2vec") as refusal:
        read(content, "wet")
    assert "\\x" not in str(refusal.value)


def test_a_binary_file_names_the_extra_that_it_needs(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(ConfigError, match=r"needs gensim.*\[vectors\]"):
        read(WORD2VEC, "wet")


def test_fasttext_composes_a_word_that_it_lacks(tmp_path):
    fasttext = pytest.importorskip("gensim.models.fasttext")
    model = fasttext.FastText([["wet", "dog"]], vector_size=4, min_count=1, bucket=50, workers=1)
    fasttext.save_facebook_model(model, str(tmp_path / "cc.bin"))
    wet, dogs = torch.tensor(model.wv["wet"]), torch.tensor(model.wv["dogs"])
    found = read_word_vectors(tmp_path / "cc.bin", ["Wet", "dogs", "wet_dogs"])
    torch.testing.assert_close(found, torch.stack([wet, dogs, (wet + dogs) / 2]))
