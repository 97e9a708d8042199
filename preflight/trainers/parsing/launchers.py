"""The flags that a trainer's command may hand on to the launcher that it starts."""

from __future__ import annotations

from preflight.trainers.parsing.schema import schema_on
from preflight.trainers.start import Start, UnknownValueError

_TORCHRUN_FLAGS = """
    nnodes nproc_per_node rdzv_backend rdzv_endpoint rdzv_id rdzv_conf standalone max_restarts monitor_interval
    start_method event_log_handler role m module no_python run_path log_dir r redirects t tee local_ranks_filter
    duplicate_stdout_filters duplicate_stderr_filters node_rank master_addr master_port local_addr logs_specs
    numa_binding signals_to_handle shutdown_timeout virtual_local_rank
"""
# It takes them shortened too.
TORCHRUN_FLAGS = frozenset(flag[:end] for flag in _TORCHRUN_FLAGS.split() for end in range(min(5, len(flag)), 30))


def accelerate_flags(start: Start) -> frozenset[str]:
    """Return the flags of `accelerate launch`, with underscores."""
    schema = schema_on(start.machine, ("accelerate",))
    flags = schema and schema.names("launch")
    if not flags:
        raise UnknownValueError("accelerate")
    return flags | {"m", "q", "h", "help"}
