import json
import os
import subprocess
import sys

import pytest
import sharded

PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_values_and_gradients_on_every_kind_of_mesh_match_one_device(part):
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=2"
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, sharded.__file__, str(part), str(PARTS)]
    errors = json.loads(subprocess.check_output(command, env=environment))
    assert len(errors) > 20
    assert {k: e for k, e in errors.items() if isinstance(e, str) or not e <= 2e-4} == {}
