"""Prints a crate's rustdoc JSON, with the items of the workspace's other crates merged in as if they were its own.

cargo-semver-checks reads one crate at a time, so it takes an item that is re-exported from another for missing. After
the merge it follows the re-export, and checks the item. What is not re-exported has no public path, and is passed over.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, Callable

Json = dict[str, Any]

FORMAT = 57
# A number under one of these keys, or in a list there, is an item's id.
ID_KEYS = {"id", "items", "impls", "implementations", "fields", "variants", "tuple"}


def load(path: Path) -> Json:
    crate: Json = json.loads(path.read_text())
    if crate["format_version"] != FORMAT:
        sys.exit(f"{path} has format {crate['format_version']}, not {FORMAT}\n  run this check with Rust 1.95")
    return crate


def with_new_ids(value: Any, new_id: Callable[[int], int], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: with_new_ids(inner, new_id, "id" if key == "links" else name) for name, inner in value.items()}
    if isinstance(value, list):
        return [with_new_ids(inner, new_id, key) for inner in value]
    if isinstance(value, int) and key in ID_KEYS:
        return new_id(value)
    return value


def definition(summary: Json) -> tuple[str, ...]:
    """What an item is called in every crate that mentions it, whereas its id differs from crate to crate."""
    return (summary["kind"], *summary["path"])


def merge(crates: dict[str, Json], name: str) -> Json:
    # Each crate's ids get a range of their own.
    stride = 1 + max(int(id) for crate in crates.values() for id in [*crate["index"], *crate["paths"]])
    offsets = {own: number * stride for number, own in enumerate(crates)}
    defined: dict[tuple[str, ...], int] = {}
    for own, crate in crates.items():
        for id, summary in crate["paths"].items():
            # An item from outside the workspace, such as Clone, must have one id too. It keeps the first.
            if summary["crate_id"] == 0 or definition(summary) not in defined:
                defined[definition(summary)] = offsets[own] + int(id)
    merged: Json = {**crates[name], "index": {}, "paths": {}, "external_crates": {}}
    merged["root"] += offsets[name]
    crate_ids = dict.fromkeys(crates, 0)

    for own, crate in crates.items():
        new_crate_ids = {0: 0}
        for id, external in crate["external_crates"].items():
            number = new_crate_ids[int(id)] = crate_ids.setdefault(external["name"], len(crate_ids))
            if number != 0:
                merged["external_crates"][number] = external

        def new_id(id: int) -> int:
            summary = crate["paths"].get(str(id))
            if summary and summary["crate_id"] != 0:
                return defined[definition(summary)]
            return offsets[own] + id

        for table in ["index", "paths"]:
            for id, entry in crate[table].items():
                # Otherwise another of the crates has the entry for this item.
                if new_id(int(id)) == offsets[own] + int(id):
                    entry = with_new_ids(entry, new_id)
                    entry["crate_id"] = new_crate_ids[entry["crate_id"]]
                    merged[table][offsets[own] + int(id)] = entry
        merged["index"][offsets[own] + crate["root"]]["inner"]["module"]["is_crate"] = own == name
    return merged


def mark_non_exhaustive(crate: Json) -> None:
    for item in crate["index"].values():
        if item["inner"].keys() & {"struct", "enum"} and "non_exhaustive" not in item["attrs"]:
            item["attrs"].append("non_exhaustive")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--non-exhaustive", action="store_true", help="let structs gain fields, and enums variants")
    parser.add_argument("file", type=Path, help="CRATE.json, in a folder with the files of the other crates")
    arguments = parser.parse_args()

    name = arguments.file.stem
    crates = {name: load(arguments.file)}
    for external in crates[name]["external_crates"].values():
        path = arguments.file.with_stem(external["name"])
        if path.exists():
            crates[path.stem] = load(path)
    merged = merge(crates, name)
    if arguments.non_exhaustive:
        mark_non_exhaustive(merged)
    print(json.dumps(merged))


if __name__ == "__main__":
    main()
