import subprocess
import sys


def test_the_kernels_load_neither_flax_nor_the_trainer():
    program = "import sys, structured_mixers; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "structured_mixers.gkp" in loaded
    assert not loaded & {"flax", "matplotlib", "structured_mixers.train"}
