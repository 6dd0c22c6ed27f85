"""A user's own PDF, Markdown and text files, one document each."""

import re
from pathlib import Path

from indexing.documents import Document, Paragraph
from ralm.common import limits
from ralm.common.errors import UserError
from ralm.common.rows import read_bytes, read_text
from ralm.common.sources import Source

FILE_SUFFIXES = (".pdf", ".md", ".markdown", ".txt")
_HEADING = re.compile(r"(#{1,6})\s+(.+?)(\s+#+)?\s*")


def read_file(source: Source) -> Document:
    assert source.path
    name = Path(source.path.name.removesuffix(".gz")).stem
    if source.suffix == ".pdf":
        title, paragraphs = _pdf(source.path)
    elif source.suffix == ".txt":
        title, paragraphs = "", [Paragraph("", read_text(source.path))]
    else:
        title, paragraphs = _markdown(read_text(source.path))
    if sum(len(paragraph.text) for paragraph in paragraphs) > limits.TEXT_CHARACTERS:
        raise UserError(f"{source.path}: {limits.beyond('characters in a text', limits.TEXT_CHARACTERS)}. Split it.")
    return Document(source.name, title or name, tuple(paragraphs))


def _pdf(path: Path) -> tuple[str, list[Paragraph]]:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(read_bytes(path)) as pdf:
            text = "\n".join(page.get_textpage().get_text_range() for page in pdf)
            title = pdf.get_metadata_value("Title").strip()
    except pypdfium2.PdfiumError as error:
        cause = "locked with a password" if "password" in str(error).lower() else "damaged, or not a PDF"
        raise UserError(f"{path}: the file is {cause}.") from None
    if not text.strip():
        raise UserError(f"{path}: the PDF holds no text. If it is a scan, run OCR on it first.")
    # PDFium marks a hyphen that only breaks a line with one of these.
    return title, [Paragraph("", re.sub("[\x02\ufffe]", "", text.replace("\r\n", "\n")))]


def _markdown(text: str) -> tuple[str, list[Paragraph]]:
    title, in_code = "", False
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        heading = None if in_code else _HEADING.fullmatch(line)
        name, lines = sections[-1]
        if not heading:
            lines.append(line)
        elif heading[1] == "#" and not title and len(sections) == 1:
            title = heading[2]
        elif "".join(lines).strip():
            sections.append((heading[2], []))
        else:  # A heading with nothing under it lives on in the next one.
            sections[-1] = (": ".join(filter(None, [name, heading[2]])), [])
    return title, [Paragraph(name, "\n".join(lines).strip() or name) for name, lines in sections]
