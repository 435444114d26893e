"""The demo from a copy that is installed elsewhere, with the clone out of reach."""

import json
import shutil
import sys

import pytest

from tests.journeys.commands import ROOT, run

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_a_wheel_built_from_a_git_url(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("ccr_ray", "search_spaces"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "A copy"]):
        run(*git, *step, cwd=source)
    pip, offline = (
        [sys.executable, "-m", "pip"],
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, f"git+{source.as_uri()}")
    run(*pip, "install", *offline, "--target", site, *tmp_path.glob("*.whl"))

    installed = {"cwd": tmp_path, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    where = "from ccr_ray.sweep.space import bundled_spaces as b; print(b()['paper'])"
    assert run(sys.executable, "-c", where, **installed).stdout.startswith(str(site))
    demo = ["demo", "--encoder", "lite", "--trials", 2, "--json"]
    result = json.loads(run(site / "bin/ccr", *demo, **installed).stdout)
    # Of 80 images. Chance is 0.1, and a working model gets about 0.6 with this encoder.
    assert result["best"]["test"]["accuracy"] >= 0.5
    assert result["best"]["val"]["effective_concepts"] <= 5
    assert "not CLIP" in result["notice"]
    assert "not CLIP" in (tmp_path / "ccr-demo/report.html").read_text()
    assert (site / "ccr_ray/embedding/encoders/vocabulary.txt").is_file()
