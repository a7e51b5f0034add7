"""Checks that imports point one way in every crate.

No files may import each other in a cycle, and neither may the entries of any one folder, where a
subfolder counts as one entry. A re-export (`pub use`) is followed to the file that defines the
name. Calling a method on `self` counts as importing the file that defines the method.

    python .ci/import_cycles.py [--show] [SRC_FOLDER ...]
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
Graph = dict[Module, set[Module]]

COMMENT_OR_LITERAL = re.compile(
    r"//[^\n]*|\br(#*)\".*?\"\1|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])'", re.DOTALL
)
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"(pub(?:\([\w: ]+\))? )?\buse\s+([^;]+);")
PATH = re.compile(r"(?<![\w:])[a-z_]\w*(?:::\w+)+")
IMPL = re.compile(r"^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{(.*?)^\}", re.DOTALL | re.MULTILINE)


def flatten(tree: str) -> Iterator[tuple[str, Module]]:
    """The names that a `use` brings in, each with its path: `a::{b, c as d}` gives `b` and `d`."""
    prefixes: list[Module] = [()]
    for text, bracket in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(part for part in written.split("::") if part)
        if bracket == "{":
            prefixes.append(path)
        elif written:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if bracket == "}":
            prefixes.pop()


class Crate:
    def __init__(self, folder: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in sorted(folder.rglob("*.rs")):
            module = file.relative_to(folder).with_suffix("").parts
            if module[-1] == "mod" or module in [("lib",), ("main",)]:
                module = module[:-1]
            if "tests" not in module:
                self.code[module] = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub("", file.read_text()))
        self.names = {
            module: dict(item for _, tree in USE.findall(code) for item in flatten(tree))
            for module, code in self.code.items()
        }

    def resolve(self, module: Module, path: Module) -> Module | None:
        """The file that defines what `path` means in `module`, or none if it is another crate's."""
        at = module
        for index, part in enumerate(path):
            imported = self.names[at].get(part, (part,))
            if part == "crate":
                at = ()
            elif part == "super":
                at = at[:-1]
            elif (*at, part) in self.code:
                at = (*at, part)
            elif imported != (part,) and imported[0] != part:
                return self.resolve(at, imported + path[index + 1 :])
            elif part != "self":
                return at if index else None
        return at

    def imports(self) -> Graph:
        methods: dict[tuple[str, str], Module] = {
            (owner, name): module
            for module, code in self.code.items()
            for owner, body in IMPL.findall(code)
            for name in re.findall(r"^    pub\S* (?:async )?fn (\w+)", body, re.MULTILINE)
        }
        graph: Graph = {}
        for module, code in self.code.items():
            uses = [tree for public, tree in USE.findall(code) if not public]
            paths = [path for tree in uses for _, path in flatten(tree)]
            body = USE.sub("", code)
            paths += [tuple(path.split("::")) for path in PATH.findall(body)]
            paths += [(name,) for name in self.names[module].keys() & re.findall(r"\w+", body)]
            found = {self.resolve(module, path) for path in paths}
            for owner, block in IMPL.findall(code):
                calls = re.findall(r"(?:self\s*\.|Self::)(\w+)\(", block)
                found |= {methods.get((owner, name)) for name in calls}
            graph[module] = {other for other in found if other is not None and other != module}
        return graph


def between_entries(files: Graph) -> Graph:
    """The imports between the entries of each folder, with a subfolder as one entry."""
    graph: Graph = defaultdict(set)
    for module, imports in files.items():
        for other in imports:
            for depth in range(1, min(len(module), len(other)) + 1):
                if module[:depth] != other[:depth]:
                    graph[module[:depth]].add(other[:depth])
                    break
    return graph


def spell(module: Module) -> str:
    return "::".join(module) or "crate"


def cycles(folder: Path) -> Iterator[str]:
    files = Crate(folder).imports()
    for graph in (files, between_entries(files)):
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{folder}: " + " uses ".join(map(spell, reversed(error.args[1])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print what each file imports")
    arguments = parser.parse_args()
    root = Path(__file__).parent.parent
    folders = arguments.folders or [root / "src", *sorted(root.glob("*/src"))]
    if arguments.show:
        for folder in folders:
            for module, imports in Crate(folder).imports().items():
                print(f"{folder} {spell(module)}:", *sorted(map(spell, imports)))
    found = [cycle for folder in folders for cycle in cycles(folder)]
    for cycle in found:
        print(f"import cycle in {cycle}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
