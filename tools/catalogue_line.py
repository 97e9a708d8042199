"""Print a line for preflight/model/sources/catalogue.txt from a model's config.json."""

from __future__ import annotations

import argparse

from preflight.base.errors import InputError
from preflight.base.files import read_json_object
from preflight.model.architecture.components import count_params
from preflight.model.sources.catalogue import format_line
from preflight.model.sources.folder import describe_config
from preflight.model.traits import TRAITS

_ORIGINS = ("own-config", "parameter-count", "table", "relative")


def catalogue_line(arguments: list[str] | None = None) -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="the model's config.json")
    parser.add_argument("ids", nargs="+", help="its hub id, then any other names of the same model")
    parser.add_argument("--source", action="append", required=True, help="where the facts were read")
    parser.add_argument(
        "--from", dest="figures_from", choices=_ORIGINS, default="own-config", help="whose config it is"
    )
    parser.add_argument("--parameters", type=int, help="the published count, which the config has to give")
    parser.add_argument("--weights", choices=["safetensors", "bin"])
    parser.add_argument("--tokenizer", choices=["json", "sentencepiece", "tiktoken", "vocab"])
    parser.add_argument("--trait", action="append", default=[], choices=list(TRAITS), help="true of every revision")
    parser.add_argument("--revision-trait", action="append", default=[], choices=list(TRAITS), help="true of some")
    parser.add_argument("--imports", nargs="+", default=[], metavar="MODULE:NAME", help="of every revision")
    parser.add_argument("--revision-imports", nargs="+", default=[], metavar="MODULE:NAME", help="of some")
    parser.add_argument("--helper", action="append", default=[], help="a package that its tokenizer or code needs")
    options = parser.parse_args(arguments)
    try:
        model = describe_config(options.ids[0], read_json_object(options.config))
    except InputError as error:
        parser.error(str(error))
    counted = count_params(model.shape) if model.shape else None
    if options.parameters not in (None, counted):
        parser.error(f"the config gives {counted or 'an unknown number of'} parameters, not {options.parameters}")
    if options.figures_from == "parameter-count" and options.parameters is None:
        parser.error("--from parameter-count needs --parameters")
    model = model._replace(
        figures_from=options.figures_from,
        weight_format=options.weights,
        tokenizer_format=options.tokenizer,
        traits=model.traits.union(options.trait),
        revision_traits=model.revision_traits.union(options.revision_trait).difference(options.trait),
        imports=frozenset(options.imports),
        revision_imports=frozenset(options.revision_imports),
        helper_packages=model.helper_packages.union(options.helper),
        sources=tuple(dict.fromkeys([*options.source, *model.sources])),
    )
    return format_line(model, options.ids[1:])


if __name__ == "__main__":
    print(catalogue_line())
