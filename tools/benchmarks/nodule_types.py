"""A nodule's type and calcification, from the model's own outline, against LIDC's readers."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.ratings import read_ratings
from benchmarks.tables import share, table
from lungct.tables import read_table
from lungct.training.clicks import fixed_click
from lungct.training.datalist import load_split
from lungct.training.dataset import NoduleDataset
from nodule_tools.segmenter import Segmenter

ORDER = ("ground glass", "part solid", "solid")


def _against_the_others(own: int, readers: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Our answer, one reader's, and the median of the other readers', where they have one."""
    for n, reader in enumerate(readers):
        others = sorted([*readers[:n], *readers[n + 1 :]])
        if others[(len(others) - 1) // 2] == others[len(others) // 2]:
            yield own, reader, others[len(others) // 2]


def _agreement(answers: np.ndarray, reference: np.ndarray) -> str:
    same = (answers == reference).mean()
    chance = sum((answers == kind).mean() * (reference == kind).mean() for kind in np.unique(reference))
    return f"{same:.1%}, kappa {(same - chance) / (1 - chance):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that benchmarks.lidc_list wrote")
    parser.add_argument("lidc", type=Path, metavar="LIDC")
    parser.add_argument("--split", nargs="+", default=["validation"])
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    model, ratings = Segmenter(), read_ratings(args.lidc)
    texture = {row.text("id"): row.text("texture") for row in read_table(args.lidc / "nodules.csv", [("texture",)])}
    dataset = NoduleDataset([e for split in args.split for e in load_split(args.data, split)], args.out / "cache")
    types, calcium, solid = list[tuple[int, ...]](), list[tuple[int, ...]](), dict[str, float]()
    for example in map(dataset.example, range(len(dataset))):
        found = example.name in ratings and model.answer(example.scan, [fixed_click(example, 0)])[0].measurements
        if found and found.type:
            readers = ratings[example.name]
            types += _against_the_others(ORDER.index(found.type), [ORDER.index(kind) for kind, _ in readers])
            calcium += _against_the_others(bool(found.calcified), [calcified for _, calcified in readers])
            solid[example.name] = found.solid_volume_mm3 / found.volume_mm3
    lines = []
    for title, triples in (("Type", types), ("Calcified", calcium)):
        own, reader, others = np.transpose(triples)
        lines.append([title, _agreement(own, others), _agreement(reader, others)])
    print(table([f"{len(solid)} nodules", "Ours", "One reader"], lines))
    for title, rating, holds in (("5", 5, lambda part: part >= 0.9), ("1", 1, lambda part: part <= 0.1)):
        parts = [part for name, part in solid.items() if float(texture[name]) == rating]
        print(f"Texture {title}: median {np.median(parts):.0%} solid; as wanted: {share([*map(holds, parts)])}")


if __name__ == "__main__":
    main()
