"""The commands that take a job: their help sorts its many flags under headings."""

from __future__ import annotations

import click

from preflight.base.errors import InputError

# By the name of each flag's parameter. One that isn't listed is a setting of the job's training.
_TRAINING = "Training"
HEADINGS = {
    "Job": "model configs method quant trainer",
    _TRAINING: "",
    "Precision": "dtype compute_dtype mixed_precision double_quant kbit_upcast",
    "Adapters": "lora_rank lora_dropout lora_targets dora modules_to_save prefix_len adapter",
    "Several GPUs": "gpus parallel offload",
    "Data and files": "data data_columns fixed_length unpadded output_dir",
    "What the script does": "trust_remote_code sets_pad_token resizes_embedding input_grads",
    "Which machine": "python machine assume_gpu",
    "Checking": "rehearse rehearse_timeout timeout strict ignore matrices",
    "Output": "as_json markdown output verbose help",
}


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        heading_of = {name: heading for heading, names in HEADINGS.items() for name in names.split()}
        rows: dict[str, list[tuple[str, str]]] = {heading: [] for heading in HEADINGS}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if row and isinstance(parameter, click.Option):
                name = "help" if "--help" in parameter.opts else parameter.name or ""
                rows[heading_of.get(name, _TRAINING)].append(row)
        for heading, listed in rows.items():
            if listed:
                with formatter.section(heading):
                    formatter.write_dl(listed, col_max=26)


class TakesCommand(GroupedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lacks_dashes = "--" not in args and any(word.endswith(".py") for word in args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption:
            if lacks_dashes:
                raise InputError(f"put -- before the training command: preflight {self.name} -- python ...") from None
            raise
