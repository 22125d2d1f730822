"""A program that is edited while its job runs."""

import numpy as np
import pytest

import covey

SCRIPT = "echo y; echo $1\n"


@pytest.mark.parametrize(("edit", "harmless"), [("touch", True), ("echo 'echo 7' >>", False)])
def test_no_run_of_an_edited_program_is_kept(tmp_path, edit, harmless):
    script, calls, path = tmp_path / "sim.sh", tmp_path / "calls", tmp_path / "result.h5"
    script.write_text(SCRIPT)
    editor = f"echo >> {calls}; if [ $(wc -l < {calls}) = 9 ]; then {edit} {script}; fi"
    steps = [["sh", "-c", editor], ["sh", "{job_dir}/sim.sh", "{{ a }}"]]
    experiment = {"data": {"y": [1.0]}, "steps": steps, "result": "stdout.txt", "observe": {"y": {"sd": 1}}}
    keys = {"parameters": {"a": {"prior": "normal", "mean": 1, "sd": 1}}, "experiments": {"e": experiment}}
    job = covey.Job("job", tmp_path, seed=1, methods=["prior"], prior={"runs": 16}, **keys)
    if not harmless:
        with pytest.raises(covey.CoveyError, match=r"sim\.sh: was edited while the job ran"):
            covey.run(job, path)
        script.write_text(SCRIPT)
    result = covey.run(job, path)
    assert result.status == "finished" and result.evaluations == {"prior": 16}
    for block in result.contents.runs:
        np.testing.assert_allclose(block.outputs["stdout.txt:y"], block.points)
