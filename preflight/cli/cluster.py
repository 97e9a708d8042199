"""`preflight cluster`: one rank's run, its output and its exit."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
from typing import NoReturn

import click

from preflight.base.errors import InputError
from preflight.base.files import write_atomically
from preflight.cli.flags import job_options
from preflight.cli.grouped import GroupedCommand
from preflight.cli.options import STATUS_BY_VERDICT, config_option, ignore_option, refuse_to_overwrite, strict_option
from preflight.cli.output import detect_console, show
from preflight.cluster.launch import read_launch
from preflight.cluster.rank import BAD_INPUT, Order, Rank
from preflight.cluster.record import ClusterReport
from preflight.report.cluster import cluster_text, cluster_to_json
from preflight.report.text import safe

_MOST_WAITS = 6  # of a whole timeout each, in one run
_START_S = 120  # for importing torch


@click.command(cls=GroupedCommand, short_help="Check every node of a job, under its launcher.")
@job_options
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("-o", "--output", metavar="FILE", help="Also save the report, as JSON.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 86_400),
    default=120,
    help="How long the check, and then the all-reduce, may take. By default, 120.",
)
@strict_option
@ignore_option
@click.option("-v", "--verbose", is_flag=True, help="Show sources, and why checks were skipped.")
def cluster(
    configs: tuple[str, ...],
    as_json: bool,
    output: str | None,
    timeout: int,
    strict: bool,
    ignore: list[str],
    verbose: bool,
    **flags: object,
) -> NoReturn:
    """Check the job on every rank, compare the nodes, and run an all-reduce. Launch it as you launch the job.

    \b
    Examples:
      torchrun --nproc-per-node 8 -m preflight cluster --model qwen2.5-7b
      srun python -m preflight cluster --config train_args.json

    Exit status, on every rank: 0 go, 1 no-go, 2 bad input, 3 unknown, 4 a fault in preflight.
    """
    if output is not None:
        refuse_to_overwrite(output, configs)
    order = Order(flags, configs, ignore, strict, timeout)
    launch = read_launch(os.environ)
    # The last resort for a call that hangs while it holds the GIL, when no Python thread can run.
    faulthandler.dump_traceback_later(_START_S + _MOST_WAITS * order.timeout, exit=True)

    def publish(report: ClusterReport) -> int:
        json_text = json.dumps(cluster_to_json(report), indent=2) if as_json or output is not None else ""
        show(json_text if as_json else cluster_text(report, detect_console(verbose=verbose)))
        if output is not None:
            write_atomically(output, json_text + "\n")
        return STATUS_BY_VERDICT[report.verdict]

    try:
        status = Rank(launch, order, publish, _complain).run()
    except InputError as error:
        _complain(str(error))
        status = BAD_INPUT
    os._exit(status)  # a normal exit would wait for a collective that hangs


def _complain(message: str) -> None:
    sys.stderr.write(f"preflight: {safe(message)}\n")  # in one piece, since ranks share the stream
    sys.stderr.flush()
