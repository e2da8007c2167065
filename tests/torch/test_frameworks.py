"""Scripts that know nothing of MCCL run on it by the variable alone, and get Gloo's losses."""

import json
from pathlib import Path

import pytest

from ranks import python, torchrun

SCRIPTS = Path(__file__).parent / "frameworks"


@pytest.fixture(scope="module", autouse=True)
def downloaded_model():
    """Another process loads it, because loading starts threads and this one forks ranks."""
    source = """if True:
        import task
        try:
            task.load_model_and_examples()
        except OSError as error:
            print(error)
    """
    if error := python("-c", source, PYTHONPATH=str(SCRIPTS)).strip():
        pytest.skip(f"the pretrained model cannot be downloaded: {error}")


@pytest.mark.parametrize("script", ["with_trainer.py", "with_accelerate.py"])
def test_fine_tuning_gives_gloos_losses(script, tmp_path):
    def run(replace):
        output = torchrun(2, SCRIPTS / script, tmp_path, MCCL_REPLACE_GLOO=replace)
        (line,) = [line for line in output.splitlines() if line.startswith('{"backend"')]
        return json.loads(line)

    gloo, mccl = run("0"), run("1")
    assert (gloo["backend"], mccl["backend"], mccl["ranks"]) == ("gloo", "mccl", 2)
    assert mccl["losses"] == pytest.approx(gloo["losses"], abs=1e-5)
    assert mccl["losses"][-1] < mccl["losses"][0] - 0.05
