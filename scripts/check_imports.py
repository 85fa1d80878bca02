"""Fails if modules that lie side by side in a crate import each other in a circle.

A module counts with all that is below it. A name that a parent re-exports counts for the module that it comes from.
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

# These look at everything, and nothing of the product's depends on them.
EXEMPT = {"deprecated", "fuzz", "tests"}


def paths_in(text: str) -> Iterator[list[str]]:
    """Each path that starts with `crate`, `super` or `self`. `a::{b, c::d}` gives two."""
    for start, rest in re.findall(r"\b((?:(?:crate|super|self)::)+(?:\w+::)*)(\w+|\{[^;]*\})", text):
        names = re.sub(r"::\{[^{}]*\}", "", rest[1:-1]).split(",") if rest.startswith("{") else [rest]
        for name in names:
            if name.strip():
                yield (start + name.split()[0]).split("::")


def absolute(path: list[str], module: Module) -> Module:
    result = list(module)
    for part in path:
        if part == "crate":
            result = []
        elif part == "super":
            result = result[:-1]
        elif part != "self":
            result.append(part)
    return tuple(result)


def circles(source: Path) -> Iterator[str]:
    texts: dict[Module, str] = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        module = parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts
        if not EXEMPT.intersection(module):
            texts[module] = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    origins: dict[Module, Module] = {}
    for module, text in texts.items():
        for statement in re.findall(r"\buse [^;]*;", text):
            for path in paths_in(statement):
                origins[(*module, path[-1])] = absolute(path, module)

    imports: dict[Module, set[Module]] = {}
    for module, text in texts.items():
        for path in paths_in(text):
            target = absolute(path, module)
            shared = next((n for n, (a, b) in enumerate(zip(module, target)) if a != b), None)
            if shared is None:
                continue
            target = target[:shared + 1]
            if target not in texts:
                target = origins.get(target, target)[:shared + 1]
            if target in texts and target != module[:shared + 1]:
                imports.setdefault(module[:shared + 1], set()).add(target)
    while True:
        try:
            TopologicalSorter(imports).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield f"{source}: " + " -> ".join("::".join(module) for module in circle)
            imports[circle[0]].remove(circle[1])


def main() -> int:
    members = tomllib.loads(Path("Cargo.toml").read_text())["workspace"]["default-members"]
    found = [circle for member in members for circle in circles(Path(member, "src"))]
    for circle in found:
        print(circle, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
