"""The figures of the finder's model card: its FROC curve, kinds of nodule, masses, and false findings."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from benchmarks.chests import simulated_masses
from benchmarks.follow_ups import Motion, plant, rescan, still
from benchmarks.lidc_list import LUNA16, luna16_places
from benchmarks.tables import share, table
from custom_nets.finding.finder import NoLungError
from custom_nets.finding.lungs import lungs_of
from custom_nets.scan import Scan
from lungct.files import write_text
from lungct.scans.read import read_scan
from lungct.tables import Row, read_table
from lungct.training import froc
from lungct.training.datalist import load_split
from lungct.training.dataset import NoduleDataset
from lungct.training.find_evaluation import Scored, draw, read_case
from nodule_tools.segmenter import Segmenter

LOWEST = 0.2


def findings(model: Segmenter, scan: Scan, min_score: float = LOWEST) -> Scored:
    try:
        found = model.search(scan, min_score)[0]
    except NoLungError:
        return []
    return [(f.measurements.centre_lps, f.prompt.score or 0) for f in found if f.measurements and f.prompt]


def on_pleura(scan: Scan, place: np.ndarray) -> bool:
    """Whether tissue at least 7 mm thick and 8 mL large, other than the nodule, comes within 3 mm of its sphere."""
    away = np.linalg.norm(scan.grid.to_world(np.moveaxis(np.indices(scan.grid.shape), 0, -1)) - place[:3], axis=-1)
    dense = (scan.hu(scan.grid.whole) > -300) & (away > place[3] + 0.5)
    pieces, _ = ndimage.label(ndimage.maximum_filter(ndimage.minimum_filter(dense, 7), 9) & dense)
    return bool((np.bincount(pieces.ravel())[pieces[(away < place[3] + 3) & (pieces > 0)]] > 8000).any())


def figures(scans: Sequence[froc.Marked], ratings: dict[str, Row], pleural: set[str]) -> dict[str, str]:
    """Tumours' chests may hold nodules that nobody outlined, so false findings are counted in LIDC-IDRI's alone."""
    lidc = [one for one in scans if one.reference.patient.startswith("LIDC")]
    cubes = [one for one in lidc if not one.reference.chest]
    # A chest's nodules are among the cubes too.
    scored = [*cubes, *(replace(one, hits=one.hits[:0]) for one in lidc if one.reference.chest)]
    (low, high), (false, chests) = froc.intervals(scored), froc.counted(scored)
    found = {
        f"Found at {rate:g} false findings a scan": f"{mean:.1%} ({below:.1%} to {above:.1%})"
        for rate, mean, below, above in zip(froc.RATES, froc.sensitivities(scored), low, high, strict=True)
    }
    found["False findings at the default score"] = f"{(false >= 0.5).sum()} in {chests:g} chests"
    groups: dict[str, Callable[[Row], bool]] = {
        "all": lambda row: True,
        "6 mm and over": lambda row: row.number("equivalent_diameter_mm") >= 6,
        "ground glass": lambda row: row.number("texture") < 2.5,
        "on the pleura": lambda row: row.text("id") in pleural,
    }
    for name, belongs in groups.items():
        hits = [one.hits[0] >= 0.5 for one in cubes if belongs(ratings[one.reference.name])]
        found[f"Found at the default score: {name}"] = share(hits)
    found["The same, in the whole chests"] = share(
        [hit >= 0.5 for one in lidc if one.reference.chest for hit in one.hits]
    )
    for one in (one for one in scans if not one.reference.patient.startswith("LIDC")):
        others = sum(score >= 0.5 for _, score in one.false)
        found[f"{one.reference.name}: the tumour's score, and other findings"] = f"{max(one.hits[0], 0):.2f}, {others}"
    return found


def mass_figures(model: Segmenter, dataset: NoduleDataset, count: int) -> dict[str, str]:
    donors, counts = [dataset.example(n) for n in range(len(dataset))], []
    for chest in dataset.chests:
        for scan, label in simulated_masses(chest, donors, count, (30, 100)):
            found = [f.mask for f in model.search(scan)[0] if f.mask]
            counts.append(sum((label.on(mask.region) & mask.values).sum() > 0.5 * mask.values.sum() for mask in found))
    return {
        "Simulated masses of 30 to 100 mm: found": share([n > 0 for n in counts]),
        "Found as one finding": share([n == 1 for n in counts]),
    }


def planted_scans(dataset: NoduleDataset, rounds: int = 3) -> Iterator[tuple[Scan, froc.Reference]]:
    """The cubes' nodules in whole chests, where no edge of a cube can give them away. The slices are 1.25 or 2.5 mm."""
    donors = [dataset.example(n) for n, record in enumerate(dataset.data) if "chest" not in record]
    donors, random = [one for one in donors if one.length_mm <= 22], np.random.RandomState(0)
    for chest, n in itertools.product(dataset.chests, range(rounds)):
        planted = [replace(one, volumes=(1, 1)) for one in plant(chest.scan, donors, random, 28)]
        scan = rescan(chest.scan, still(Motion.random(chest.scan, random, 0)), planted, 0, (1.25, 2.5)[n % 2], random)
        places = np.array([[*one.point_lps, max(one.donor.length_mm / 2, 3)] for one in planted])
        yield scan, froc.Reference(chest.name, chest.patient, places, places, True, 0)


def planted_figures(model: Segmenter, dataset: NoduleDataset) -> dict[str, str]:
    marks = (froc.mark(reference, findings(model, scan, 0.5)) for scan, reference in planted_scans(dataset))
    return {"Simulated: nodules set into the whole chests": share([hit > 0 for one in marks for hit in one.hits])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that benchmarks.lidc_list wrote")
    parser.add_argument("lidc", type=Path, metavar="LIDC")
    parser.add_argument("--split", nargs="+", default=["validation"], help="each, and then all together")
    parser.add_argument("--series", nargs=2, type=Path, metavar=("DICOM", "EXCLUDED"), help="a further testing chest")
    parser.add_argument("--masses", type=int, default=8, help="simulated in each whole chest. 0: nothing simulated")
    parser.add_argument("--finder", default="nodule_finder")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    model, columns, everything, pleural = Segmenter(finder=args.finder), {}, list[froc.Marked](), set()
    ratings = {row.text("id"): row for row in read_table(args.lidc / "nodules.csv", [("id", "texture")])}
    for split in args.split:
        cases = map(read_case, entries := load_split(args.data, split))
        scans = []
        for scan, reference in tqdm(cases, total=len(entries), disable=None):
            scans.append(froc.mark(reference, findings(model, scan)))
            if not reference.chest and on_pleura(scan, reference.nodules[0]):
                pleural.add(reference.name)
        if split == "testing" and args.series:
            scan = read_scan(args.series[0])
            places = (
                np.reshape(luna16_places(t)[scan.info.series_uid], (-1, 4))
                for t in (args.lidc / LUNA16, args.series[1])
            )
            reference = froc.Reference(
                args.series[0].name, args.series[0].name, next(places), next(places), True, lungs_of(scan).volume_ml
            )
            scans.append(froc.mark(reference, findings(model, scan)))
        dataset = NoduleDataset(entries, args.out / "cache")
        simulated = planted_figures(model, dataset) | mass_figures(model, dataset, args.masses) if args.masses else {}
        columns[split], everything = figures(scans, ratings, pleural) | simulated, everything + scans
    if len(args.split) > 1:
        columns["both"] = figures(everything, ratings, pleural)
    lidc = [one for one in everything if one.reference.patient.startswith("LIDC")]
    write_text(
        args.out / "froc.svg", draw([replace(one, hits=one.hits[:0]) if one.reference.chest else one for one in lidc])
    )
    names = dict.fromkeys(name for column in columns.values() for name in column)
    print(table(["", *columns], [[name, *(column.get(name, "") for column in columns.values())] for name in names]))


if __name__ == "__main__":
    main()
