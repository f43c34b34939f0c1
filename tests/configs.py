"""The bundles' train configs, in this process."""

import monai.bundle

from nodule_tools.loaded import plain_errors
from nodule_tools.locations import bundle_dir


def _files(model, overlays):
    return [str(bundle_dir(model) / "configs" / f"{name}.json") for name in ("train", *overlays)]


def _settings(model, data, out, settings):
    return {"bundle_root": str(bundle_dir(model)), "dataset_dir": str(data), "output_dir": str(out), **settings}


def train_config(model, data, out, overlays=(), **settings):
    parser = monai.bundle.ConfigParser(monai.bundle.ConfigParser.load_config_files(_files(model, overlays)))
    parser.update(_settings(model, data, out, settings))
    return parser


def run_config(model, data, out, overlays=(), **settings):
    parser = train_config(model, data, out, overlays, **settings)
    with plain_errors():
        parser.get_parsed_content("initialize")
        parser.get_parsed_content("run")
    return parser
