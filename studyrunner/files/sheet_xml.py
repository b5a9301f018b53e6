"""What only a workbook's own XML tells: its hidden rows, and its formulas that were never calculated.

Rows and columns count from 0. The formats are those of ECMA-376, part 1, and of OpenDocument 1.3, part 3.
"""

import io
import re
from functools import reduce
from xml.etree import ElementTree
from zipfile import ZipFile

STRICT = {
    b"http://purl.oclc.org/ooxml/spreadsheetml/main": b"http://schemas.openxmlformats.org/spreadsheetml/2006/main",
    b"http://purl.oclc.org/ooxml/officeDocument/": b"http://schemas.openxmlformats.org/officeDocument/2006/",
}
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
YES = ("1", "true")


def part(archive: ZipFile, name: str) -> bytes:
    return archive.read(name) if name in archive.namelist() else b""


def is_strict(archive: ZipFile) -> bool:
    return any(namespace in part(archive, "xl/workbook.xml") for namespace in STRICT)


def transitional(archive: ZipFile) -> io.BytesIO:
    """A Strict workbook with the usual names for its namespaces, which are the only ones that openpyxl knows."""
    with ZipFile(content := io.BytesIO(), "w") as usual:
        for name in archive.namelist():
            usual.writestr(name, reduce(lambda xml, pair: xml.replace(*pair), STRICT.items(), archive.read(name)))
    return content


def hidden_and_uncalculated(archive: ZipFile, sheet: str) -> tuple[list[int], list[tuple[int, int]]]:
    """The hidden rows, and the row and column of each formula with no stored value."""
    if not (book := part(archive, "xl/workbook.xml")):
        return _hidden_in_ods(part(archive, "content.xml"), sheet), []
    xml = _sheet_part(archive, book, sheet)
    if not re.search(rb"""hidden=["'][1t]|[<:]f[ >/]""", xml):
        return [], []
    hidden, empty, zeros, is_calculated, row = [], [], [], False, -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if not element.tag.endswith("}row"):
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        if element.get("hidden") in YES:
            hidden.append(row)
        for cell in element:
            column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if cell.find("{*}f") is None:
                continue
            value = cell.findtext("{*}v")
            if value == "0":
                zeros.append((row, column))
            elif value or (value == "" and cell.get("t") == "str") or cell.find("{*}is") is not None:
                is_calculated = True
            else:
                empty.append((row, column))
        element.clear()
    # XlsxWriter, which pandas uses, stores 0 for every formula and asks for a calculation when the file is opened.
    are_placeholders = not is_calculated and re.search(rb'fullCalcOnLoad="[1t]', book)
    return hidden, empty + zeros if are_placeholders else empty


def _sheet_part(archive: ZipFile, book: bytes, name: str) -> bytes:
    sheet = next(sheet for sheet in ElementTree.fromstring(book).iterfind(".//{*}sheet") if sheet.get("name") == name)
    link = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return part(archive, target[1:] if target.startswith("/") else f"xl/{target}")


def _column(reference: str) -> int:
    """The column of a cell such as AB7."""
    return reduce(lambda number, letter: 26 * number + ord(letter) - 64, reference.rstrip("0123456789"), 0) - 1


def _hidden_in_ods(xml: bytes, name: str) -> list[int]:
    if b"table:visibility" not in xml:
        return []
    tables = ElementTree.fromstring(xml).iter(f"{ODS_TABLE}table")
    sheet = next(table for table in tables if table.get(f"{ODS_TABLE}name") == name)
    hidden: list[int] = []
    first = 0
    for row in sheet.iter(f"{ODS_TABLE}table-row"):
        repeats = int(row.get(f"{ODS_TABLE}number-rows-repeated", 1))
        if row.get(f"{ODS_TABLE}visibility", "visible") != "visible" and any(row.itertext()):
            hidden += range(first, first + repeats)
        first += repeats
    return hidden
