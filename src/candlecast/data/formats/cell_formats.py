"""Percent and currency formats of workbook cells, which the workbook library does not expose."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_CURRENCY = re.compile(r'\[\$([^\]-]+)|"\s*([A-Z]{3}|[A-Z]{0,2}\$)\s*"|(?<![\[_])([$€£¥₹₩])')
_ODS_TABLE, _ODS_OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
_MAX_REPEAT = 1000

type CellUnit = tuple[str, int, int, str]
"""A sheet name, a 0-based row and column, and `%` or a currency sign."""


def parse_column_letters(letters: str) -> int:
    """Return the 1-based index of a column name such as `AB`."""
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def iter_cell_units(data: bytes) -> Iterator[CellUnit]:
    """Yield the cells of an .xlsx or .ods workbook that are formatted as a percentage or a currency."""
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if {"xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
            yield from _iter_xlsx_units(archive)
        elif "content.xml" in archive.namelist():
            yield from _iter_ods_units(archive)


def _find_elements(archive: zipfile.ZipFile, member: str, path: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read(member)).findall(path)


def _parse_unit(number_format: str) -> str:
    if "%" in _LITERAL.sub("", number_format):  # A quoted percent sign does not scale the number.
        return "%"
    return "".join(match.groups("")) if (match := _CURRENCY.search(number_format)) else ""


def _iter_xlsx_units(archive: zipfile.ZipFile) -> Iterator[CellUnit]:
    formats = _BUILT_IN_FORMATS | {
        element.get("numFmtId", ""): element.get("formatCode", "")
        for element in _find_elements(archive, "xl/styles.xml", "{*}numFmts/*")
    }
    units = {
        str(index): unit
        for index, style in enumerate(_find_elements(archive, "xl/styles.xml", "{*}cellXfs/*"))
        if (unit := _parse_unit(formats.get(style.get("numFmtId", ""), "")))
    }
    members = {
        link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/")
        for link in _find_elements(archive, "xl/_rels/workbook.xml.rels", "*")
    }
    for sheet in _find_elements(archive, "xl/workbook.xml", "{*}sheets/*") if units else ():
        member = next((members.get(value) for key, value in sheet.items() if key.endswith("}id")), None)
        for cell in _find_elements(archive, member, ".//{*}c") if member in archive.namelist() else ():
            reference = re.fullmatch(r"([A-Z]+)([1-9]\d*)", cell.get("r", ""))
            if reference and (unit := units.get(cell.get("s", "0"), "")):
                yield sheet.get("name", ""), int(reference[2]) - 1, parse_column_letters(reference[1]) - 1, unit


def _iter_ods_units(archive: zipfile.ZipFile) -> Iterator[CellUnit]:
    for sheet in _find_elements(archive, "content.xml", f".//{_ODS_TABLE}table"):
        for row, cells in _enumerate_repeated(sheet.findall(f".//{_ODS_TABLE}table-row"), "rows"):
            for column, cell in _enumerate_repeated(list(cells), "columns"):
                is_percentage = cell.get(f"{_ODS_OFFICE}value-type") == "percentage"
                if unit := "%" if is_percentage else cell.get(f"{_ODS_OFFICE}currency"):
                    yield sheet.get(f"{_ODS_TABLE}name", ""), row, column, unit


def _enumerate_repeated(elements: list[ElementTree.Element], axis: str) -> Iterator[tuple[int, ElementTree.Element]]:
    """Expand OpenDocument's run-length encoding. Longer runs than `_MAX_REPEAT` are empty padding."""
    index = 0
    for element in elements:
        count = int(element.get(f"{_ODS_TABLE}number-{axis}-repeated", 1))
        yield from ((index + offset, element) for offset in range(count if count <= _MAX_REPEAT else 0))
        index += count
