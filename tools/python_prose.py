"""The English that ships with Python: its language reference and the standard library's docstrings."""

import ast
import re
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

# Other people's packages, test data that is broken on purpose, and a hundred copies of one docstring.
_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
_CODE = re.compile(r">>>|::=|->|[={}|]|-{3}|\*{3}")


def documents() -> Iterator[str]:
    """A line of text for each topic and module. A paragraph appears once, so held-out text is really new."""
    seen: set[str] = set()
    for texts in (*([text] for text in topics.values()), *map(_docstrings, _modules())):
        paragraphs = [paragraph for paragraph in dict.fromkeys(_prose(texts)) if paragraph not in seen]
        seen.update(paragraphs)
        if paragraphs:
            yield " ".join(paragraphs)


def _modules() -> list[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    entries = (entry for entry in library.iterdir() if entry.name not in _SKIPPED_FOLDERS)
    paths = (path for entry in entries for path in (entry, *entry.rglob("*.py")) if path.suffix == ".py")
    return sorted(path for path in paths if _SKIPPED_FOLDERS.isdisjoint(path.relative_to(library).parts))


def _docstrings(module: Path) -> Iterator[str]:
    """Parsed and not imported, since some modules open a window or a browser."""
    with tokenize.open(module) as source:
        nodes: list[ast.AST] = [ast.parse(source.read())]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield ast.get_docstring(node) or ""
            nodes += reversed(node.body)


def _prose(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        for paragraph in re.split(r"\n\s*\n", text):
            words = re.sub(r'[*`"]', "", paragraph).split()
            if len(words) >= 4 and paragraph.rstrip().endswith(".") and not _CODE.search(paragraph):
                yield " ".join(words)
