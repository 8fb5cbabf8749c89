"""`python -m ppl_mixtures`."""

import re
import subprocess
import sys

import pytest
from matplotlib.image import imread

from ppl_mixtures import __main__ as command


def test_the_command_from_another_folder(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "ppl_mixtures", "--out", "figures"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Olive oils: 572 rows" in run.stdout
    assert run.stdout.count("The cross-check agrees.") == 2
    assert "SVI ..." in run.stderr
    oils, wines = map(float, re.findall(r"known labels: ([\d.]+)", " ".join(run.stdout.split())))
    assert oils > 0.7
    assert wines > 0.8
    assert re.search(r"\n0 +\d+% \([12].\d%\) +South-Apulia, \d+ of \d+ +high palmitoleic", run.stdout)
    assert max(len(screen.splitlines()) for screen in run.stdout.split("\n== ")) <= 30
    assert imread(tmp_path / "figures" / "clusters.png").std() > 0


def test_a_failed_cross_check_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(command, "study", lambda example, _: example.title != "Wines")
    assert command.main([]) == 1
    assert "failed for: Wines." in capsys.readouterr().out


def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        command.main(["--out", str(tmp_path / "file")])
    assert "cannot make the folder" in capsys.readouterr().err
