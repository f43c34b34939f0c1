"""A MONAI Deploy application: a DICOM series in, with or without prompts; a DICOM SEG and measurements out."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from monai.deploy.conditions import CountCondition
from monai.deploy.core import AppContext, Application, Image, IOType, Operator
from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator

from custom_nets.errors import InputError, exit_status
from custom_nets.geometry import RAS_LPS
from custom_nets.scan import Scan
from lungct.cores import share_cores
from lungct.results.identity import Source
from lungct.results.store import ResultStore
from lungct.scans.read import read_scan
from nodule_tools.loaded import LoadedBundle
from nodule_tools.locations import BUNDLES, FINDER, bundle_dir
from nodule_tools.segment import print_result


def find_prompts(folder: Path) -> Path | None:
    found = sorted(folder.glob("prompts.*"))
    if len(found) > 1:
        raise InputError(
            f"{folder} holds {len(found)} prompts files: pass --prompts FILE, or keep one prompts.csv "
            "(columns x,y,z in LPS mm), prompts.mrk.json, prompts.fcsv or prompts.json"
        )
    return found[0] if found else None


class ReadSeriesOperator(Operator):
    """Reads with the bundles' own reader, which checks the slice positions, and puts the prompts in the metadata."""

    def __init__(self, fragment: Any, *conditions: Any, args: argparse.Namespace) -> None:
        self.settings = args
        super().__init__(fragment, *conditions, name="read")

    def setup(self, spec: Any) -> None:
        spec.output("image")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        args = self.settings
        scan = read_scan(args.input, args.series)
        metadata = {"affine": RAS_LPS @ scan.affine_lps, "scan_info": scan.info, "image_path": str(args.input)}
        # As a tensor, which MONAI does not copy into another memory order as it would an array.
        op_output.emit(Image(torch.from_numpy(scan.voxels), {**metadata, "prompts": args.prompts}), "image")


class BundleOperator(MonaiBundleInferenceOperator):
    """Tells the bundle where it is, and passes the measurements on in the metadata, which is all the SDK sends."""

    def _init_config(self, config_names: Any) -> None:
        super()._init_config(config_names)
        self.parser["bundle_root"] = str(self.bundle_path)
        self.parser.parse()

    def post_process(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().post_process(data, *args, **kwargs)
        result["image"].meta["measured"] = result
        return result


class WriteResultsOperator(Operator):
    def __init__(self, fragment: Any, bundle: BundleOperator, args: argparse.Namespace) -> None:
        self.bundle, self.settings = bundle, args
        super().__init__(fragment, name="write")

    def setup(self, spec: Any) -> None:
        spec.input("pred")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        data, args = op_input.receive("pred").metadata().pop("measured"), self.settings
        saver, scan = self.bundle.parser.get_parsed_content("saver"), Scan.from_tensor(data["image"])
        store, source = ResultStore(args.output), Source(args.input, args.series)
        print_result(store.add(source, scan, saver.signed(data), start_over=args.start_over, search=saver.search))


class NoduleApp(Application):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.settings = args
        args.prompts = args.prompts or find_prompts(args.input)
        args.model = args.model or (BUNDLES[0] if args.prompts else FINDER)
        if args.prompts and LoadedBundle(bundle_dir(args.model), {}).finds:
            raise InputError(f"{args.model} takes no prompts: leave out --model, or remove {args.prompts}")

    def compose(self) -> None:
        read = ReadSeriesOperator(self, CountCondition(self, 1), args=self.settings)
        context = AppContext({})
        context.models = None  # Or the SDK would run whatever it finds in ./models instead of the bundle.
        bundle = BundleOperator(
            self,
            app_context=context,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
            bundle_path=bundle_dir(self.settings.model),
            name="bundle",
        )
        self.add_flow(read, bundle, {("image", "image")})
        self.add_flow(bundle, WriteResultsOperator(self, bundle, self.settings), {("pred", "pred")})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-i", "--input", type=Path, default=os.environ.get("HOLOSCAN_INPUT_PATH", "input"))
    parser.add_argument("-o", "--output", type=Path, default=os.environ.get("HOLOSCAN_OUTPUT_PATH", "output"))
    parser.add_argument("-m", "--model", help="a bundle's name or folder (default: dig_cs_vnet, or nodule_finder)")
    parser.add_argument("--prompts", type=Path, help="default: the one file named prompts.* in the input folder")
    parser.add_argument("--series", default="", help="number or UID of the series, if there are several")
    parser.add_argument("--start-over", action="store_true", help="set earlier corrections and edits aside")
    args = parser.parse_args()
    args.output = args.output.absolute()
    share_cores()
    os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "OFF")
    return exit_status(lambda: NoduleApp(args).run())


if __name__ == "__main__":
    raise SystemExit(main())
