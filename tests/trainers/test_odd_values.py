"""Whatever a config or an index holds, the trainers' rules end in a report or in one line."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preflight.base.errors import InputError
from preflight.job.configs import read_arguments
from preflight.job.layer import Decision
from preflight.job.record import Origin
from preflight.job.resolve import resolve_job
from preflight.machine.record import Machine
from preflight.trainers import trainer_named
from preflight.trainers.start import Start, refusals_at
from tests.setups import write_json
from tests.trainers import test_axolotl, test_llamafactory

WORDS = [None, True, False, 0, -1, 2, 0.5, 1e308, "", "inf", "\0", "输", "dpo", "grpo", "sharegpt", "chat_template"]
NAMES = """
    columns tags formatting ranking split file_name messages prompt chosen type path data_files field_messages role
    num_generations generation_batch_size message_property_mappings instruction output
"""
values = st.recursive(
    st.sampled_from([*WORDS, "rows.json", "messages"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=3),
    max_leaves=6,
)
sections = st.dictionaries(st.sampled_from(NAMES.split()), values, max_size=4)


@pytest.mark.parametrize(("name", "base"), [("llamafactory", test_llamafactory.BASE), ("axolotl", test_axolotl.BASE)])
@settings(derandomize=True, deadline=None, max_examples=200, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data(), entry=sections, row=sections)
def test_odd_values_raise_nothing_else(tmp_path, name, base, data, entry, row):
    keys = st.sampled_from(sorted({key.name for key in trainer_named(name).keys} - {""}))
    write_json(tmp_path / "rows.json", [row, row])
    write_json(tmp_path / "dataset_info.json", {"mine": {"file_name": "rows.json", **entry}})
    own = {"datasets": [{"path": "rows.json", **entry}]} if "datasets" in base else {"dataset_dir": "."}
    config = {**base, **own, **data.draw(st.dictionaries(keys, values, max_size=30))}
    with suppress(InputError):
        request = read_arguments(config, Origin("file", "job.yaml"), name, start=str(tmp_path))
        request.layer["trainer"] = Decision(name, Origin("file"))
        request = request._replace(
            invocation=request.invocation._replace(program=next(iter(trainer_named(name).commands)))
        )
        job = resolve_job(request, Machine(), None)
        assert all(refusal.fix or refusal.wants for refusal in refusals_at(Start(job, Machine(), None)))
