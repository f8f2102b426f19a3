"""Running scripts as a user would, with our command on the PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import COMMAND

ENV = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(script, folder=".", env=ENV):
    """Must succeed, under the strict options that Nextflow uses. Returns what it printed."""
    command = ["bash", "-Ceuo", "pipefail", "-c", script]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}\n{result.stderr[-2000:]}"
    return result.stdout


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")
