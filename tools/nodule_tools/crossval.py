"""`nodules crossval`: folds by patient."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from custom_nets.errors import InputError
from lungct.bundle import check_flags
from lungct.files import read_json, write_json
from lungct.own_files import OwnFile
from lungct.tables import write_table
from lungct.training.datalist import Entry, load_splits, patient_folds, patient_of
from lungct.training.evaluation import SCORES, summarise
from lungct.training.scores import with_interval
from nodule_tools.locations import bundle_dir
from nodule_tools.runs import train_and_score


def parse_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON if it can be, or else text."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"a setting is KEY=VALUE, such as max_epochs=10, but got {pair!r}")
        try:
            settings[key] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            settings[key] = text
    return settings


def fold_splits(entries: list[Entry], folds: int) -> list[dict[str, list[Entry]]]:
    """Fold k scores its own patients, chooses its weights on those of fold k + 1, and trains on the rest."""
    fold_of = patient_folds([patient_of(entry) for entry in entries], max(folds, 1))
    if not 3 <= folds <= len(fold_of):
        raise InputError(f"--folds must be from 3 to the number of patients, {len(fold_of)}, but is {folds}")
    splits: list[dict[str, list[Entry]]] = [{"training": [], "validation": [], "testing": []} for _ in range(folds)]
    for fold, split in enumerate(splits):
        for entry in entries:
            name = {fold: "testing", (fold + 1) % folds: "validation"}.get(fold_of[patient_of(entry)], "training")
            if name == "training" or not entry.get("training_only"):
                split[name].append(entry)
    return splits


def run(args: Namespace) -> None:
    root, settings, out = bundle_dir(args.model), parse_settings(args.set), args.out.resolve()
    check_flags([f"--{key}" for key in settings], [root / "configs" / "train.json"])
    by_nodule, by_fold = (
        OwnFile(out / "nodules.csv", "fold,id,patient,"),
        OwnFile(out / "crossval.csv", "fold,nodules,"),
    )
    by_nodule.check()
    by_fold.check()
    given = load_splits(args.data)
    # The data's own `testing` patients stay unseen, as they do in all training.
    splits = fold_splits(given["training"] + given["validation"], args.folds)
    rows, table = [], []
    for fold, split in enumerate(splits):
        print(f"Fold {fold + 1} of {args.folds}", flush=True)
        folder = out / f"fold{fold}"
        if (folder / "dataset.json").exists() and read_json(folder / "dataset.json") != split:
            raise InputError(f"{out} holds a run with other data or folds: use a new --out")
        write_json(folder / "dataset.json", split)
        overlays = ["paper.json"] if args.paper else []
        scored = train_and_score(
            root, folder, folder, "testing", {"cache_dir": str(out / "cache"), **settings}, overlays
        )
        rows += [{"fold": fold, **row} for row in scored]
        table.append((fold, summarise(scored)))
    summaries: list[tuple[Any, dict[str, Any]]] = [*table, ("all", summarise(rows))]
    means = [
        {"fold": fold, **summary, **{name: summary[name]["mean"] for name in SCORES}}
        | {"dice_low": summary["dice"]["low"], "dice_high": summary["dice"]["high"]}
        for fold, summary in summaries
    ]
    with by_nodule.writing() as path:
        write_table(path, ("fold", "id", "patient", "status", *SCORES), rows)
    with by_fold.writing() as path:
        write_table(path, ("fold", "nodules", "patients", "dice", "dice_low", "dice_high", *SCORES[1:]), means)
    print("fold  nodules  Dice (95% interval)")
    for fold, summary in summaries:
        print(f"{fold!s:>4}  {summary['nodules']:>7}  {with_interval(summary['dice'])}")
    print(f"Table: {out / 'crossval.csv'}")
