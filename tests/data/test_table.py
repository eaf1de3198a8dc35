import gzip
import json
import pickle
import shlex
import subprocess
import sys
import unicodedata
from datetime import date

import pytest
from openpyxl import Workbook
from openpyxl.styles import Font

from czsl_bench.data.descriptions import read_descriptions
from czsl_bench.data.importing.table import read_table
from czsl_bench.data.tables.columns import Columns
from czsl_bench.data.tables.sheets import read_sheet
from czsl_bench.errors import DataError

CLEAN = "image,attribute,object,split\np/a 1.jpg,red,car,train\np/b.v2.jpg,dark blue,café,val\n"
ROWS = [("p/a 1.jpg", "red", "car", "train"), ("p/b.v2.jpg", "dark_blue", "café", "val")]
UNTIDY = {
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "empty rows": CLEAN.replace("\n", "\r\n,,,\r\n \r\n"),
    "title": '"My photos, 2024\n\n' + CLEAN,
    "synonyms": CLEAN.replace("image,attribute,object", "File Name,STATE, obj").replace(
        "val", "Valid"
    ),
    "spaces and case": CLEAN.replace("dark blue", " Dark\xa0 Blue ").replace("car", "CAR"),
    "backslashes": CLEAN.replace("/", "\\"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "more columns": ',set,notes,obj,attr,image,\n0,train,"a,\nb",car,red,p/a 1.jpg,\n'
    "1,val,,café,dark_blue,p/b.v2.jpg,x\n",
    "joined": CLEAN + "image,attribute,object,split\nc.jpg,NA,car,train\n",
    "joined, with synonyms": CLEAN + "File,State,Obj,Set\nc.jpg,N/a,car,train\n",
}


def read(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.image, row.attr, row.obj, row.split) for row in read_table(path)]


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_table_reads_as_the_clean_one(tmp_path, name):
    assert read(tmp_path / "t.csv", UNTIDY[name]) == ROWS


def test_a_workbook_reads_as_the_clean_table(tmp_path):
    book = Workbook()
    book.active.append(["About these photos"])
    sheet = book.create_sheet("Labels")
    for row in [["Title"], [], *(line.split(",") for line in CLEAN.splitlines())]:
        sheet.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == ROWS
    sheet.append([None, "c.jpg", date(2020, 1, 2), "car", "test"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="row 6: the attribute is the date"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,colour,object\n", "row 1: there is no attribute column"),
        ("file,path,attr,obj\n", "'file' and 'path' could each be the image"),
        (CLEAN + "c.jpg,,car,test\n", "row 4: the attribute is empty"),
        (CLEAN + "c.jpg,red,car,tset\n", "row 4: the split is 'tset'"),
        (CLEAN + "c.jpg,dark-blue,car,test\n", "row 4"),
        (CLEAN + 'c.jpg,red",car,test\n', "row 4"),
        (CLEAN + "image,object,attribute,split\n", "row 4: a second header"),
        (CLEAN + "c.jpg,red.,car,test\n", "row 4"),
        ("image,attr,obj\na.jpg,red,car\nb.jpg,dark, blue,car\n", "row 3: more cells than the 3"),
        ('image,attr,obj,note\na.jpg,red,car,"x\nb.jpg,old,car,\n', "row 2: a quotation mark"),
        ('image,attr,obj,note\na.jpg,red,car,"\nb.jpg,old,car,"\n', "row 2: a quotation mark"),
        (
            "image,attr,obj\na.jpg,赤い,車\u3000".encode("shift-jis"),
            "row 2: the attribute .* garbled",
        ),
        (CLEAN.encode() + "c.jpg,red,café,test".encode("cp1252"), "row 3: the object .* garbled"),
        (CLEAN + "c.jpg,\x1b[32mred,car,test\n", "row 4: the attribute .* is garbled"),
        ("image,attr,obj\na.jpg,мокрый,кружка".encode("cp1251"), "row 2: the attribute .* garbled"),
        ("image,attr,obj\na.jpg,old,œuf".encode("utf-16-le"), "row 2: the object .* garbled"),
        (CLEAN + "c.jpg,#REF!,car,test\n", "row 4: the attribute '#REF!' is garbled"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_row(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path / "t.csv", content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_a_short_table_with_rare_signs_is_not_taken_for_another_encoding(tmp_path, encoding):
    content = "image\tattr\tobj\nIMG_0.JPG\t“Æ”\tœuf\n".encode(encoding)
    assert read(tmp_path / "t.csv", content) == [("IMG_0.JPG", "“æ”", "œuf", None)]


@pytest.mark.parametrize("last", ["", ",split"])
def test_every_row_with_a_bare_comma_is_named(tmp_path, last):
    attrs = ["red", "dark, blue", "old", "pale, pink", "wet, green"]
    rows = [f"{i}.jpg,{attr},car{last and ',train'}" for i, attr in enumerate(attrs)]
    with pytest.raises(DataError, match=r"(?s)row 3.*row 5.*row 6"):
        read(tmp_path / "t.csv", "\n".join([f"image,attr,obj{last}", *rows]))


def test_every_description_with_a_bare_comma_is_named(tmp_path):
    rows = ["attr,obj,text", "old,car,Worn, and slow", "old,car,Rusty", "old,car,Dented, too"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(DataError, match="row 2; row 4: more cells"):
        read_descriptions(tmp_path / "t.csv", ["old"], ["car"])


def test_pickled_descriptions_are_refused_with_a_command_that_converts_them(tmp_path):
    path = tmp_path / "it's said.pkl"
    path.write_bytes(pickle.dumps({("old", "café"): ["Worn, and dark.", "Shut."]}, protocol=5))
    with pytest.raises(DataError, match="is a Python pickle") as refusal:
        read_descriptions(path, ["old"], ["café"])
    _, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    converted = read_descriptions(tmp_path / "descriptions.csv", ["old"], ["café"])
    assert converted == {(0, 0): ["Worn, and dark.", "Shut."]}


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_a_file_of_another_kind_is_named(tmp_path, lfs_pointer, name):
    contents = {
        "git lfs pull": lfs_pointer.read_bytes(),
        "a Python pickle": pickle.dumps(ROWS),
        "a gzip file": gzip.compress(CLEAN.encode()),
    }
    for message, content in contents.items():
        with pytest.raises(DataError, match=message):
            read(tmp_path / name, content)


def test_cells_that_are_formatted_to_the_last_column_are_not_kept(tmp_path):
    book = Workbook()
    for number, line in enumerate(CLEAN.splitlines(), start=1):
        book.active.append(line.split(","))
        book.active.cell(number, 16_384).font = Font(bold=True)
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text(CLEAN.replace("\n", "," * 16_380 + "\n"), encoding="utf-8")
    for path in (tmp_path / "t.xlsx", tmp_path / "t.csv"):
        assert read(path) == ROWS
        assert {len(cells) for _, cells in read_sheet(path, Columns().count_required)} == {4}
    book.active.cell(1, 16_384, "note")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match=r"16,384 columns .* limit is 1,000"):
        read(tmp_path / "t.xlsx")


def test_reading_a_table_needs_no_torch():
    code = "import sys, czsl_bench.data.importing.table; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


RECORDS = [dict(zip(("file_name", "attr", "obj", "set"), row, strict=True)) for row in ROWS]
AS_JSON = {
    "list": json.dumps(RECORDS, indent=1),
    "lines": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "utf-16": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "under a key": json.dumps({"version": 2, "annotations": RECORDS}),
    "by image": json.dumps({i: {"attr": a, "obj": o, "set": s} for i, a, o, s in ROWS}),
    "lists of one": json.dumps([r | {"attr": [r["attr"]], "box": [1, 2]} for r in RECORDS]),
}


@pytest.mark.parametrize("form", AS_JSON)
def test_json_reads_as_the_clean_table(tmp_path, form):
    assert read(tmp_path / "t.json", AS_JSON[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "is empty"),
        ("[1, 2]", "not a list of objects"),
        (AS_JSON["lines"][:-5], "line 3, column .* is not JSON"),
        (json.dumps([*RECORDS, RECORDS[0] | {"attr": None}]), "record 3: the attribute is empty"),
        (
            json.dumps([RECORDS[0] | {"attr": ["red", "old"]}]),
            "record 1: the attribute is the list",
        ),
        (json.dumps({"train": RECORDS, "test": RECORDS}), "each of the keys 'train', 'test'"),
        (json.dumps([{str(key): 0} for key in range(1001)]), "the limit is 1,000"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_json_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path / "t.jsonl", content)


def test_a_hub_table_keeps_the_split_of_its_folders(tmp_path):
    line = '{"file_name": "test/a.jpg", "attribute": "red", "object": "car"}'
    assert read(tmp_path / "metadata.jsonl", line) == [("test/a.jpg", "red", "car", "test")]


def test_json_with_two_labels_under_one_photo_is_refused(tmp_path):
    content = '{"a.jpg": {"attr": "red", "obj": "car"}, "a.jpg": {"attr": "old", "obj": "car"}}'
    with pytest.raises(DataError, match=r"two values under the key 'a\.jpg'"):
        read(tmp_path / "t.json", content)
