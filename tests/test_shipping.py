"""What is shipped: the man pages, shell completion, the wheel, and the Dockerfile."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from shells import ENV, needs, shell

from umapcli.cli import manual

# The Dockerfile's own folders, which a replay moves under a scratch root.
IMAGE_FOLDERS = re.compile(r"(?<![\w.])/(opt|src|home)\b")
SYSTEM_COMMANDS = ("apt-get", "useradd")
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PYTHON = Path(sys.executable).resolve()  # outside the virtual environment


def test_man_pages_are_current():
    stored = {path.name: path.read_text() for path in (ROOT / "man").iterdir()}
    assert stored == manual.pages(), "run: python -m umapcli.cli.manual man"


@needs("mandoc")
def test_man_pages_are_clean():
    assert shell("mandoc -T lint -W warning man/*", ROOT) == ""


@pytest.mark.parametrize("words, expected", [("umapcli la", "layout"), ("umapcli run --min-d", "--min-dist")])
def test_shell_completion(words, expected):
    env = ENV | {"_UMAPCLI_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert shell("umapcli", env=env).split() == [expected]


def clean_environment():
    """Without what ties a shell to this checkout."""
    ties = ("VIRTUAL_ENV", "PYTHON", "UV_PROJECT")
    return {name: value for name, value in os.environ.items() if not name.startswith(ties)}


def install(route):
    """Into ./env, with no extras."""
    env = clean_environment()
    if route == "wheel":
        shell(f"uv build --quiet --wheel --out-dir dist {ROOT}", env=env)
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = "dist/*.whl" if route == "wheel" else f"git+file://{ROOT}"
    shell(f"uv venv --quiet --python {PYTHON} env", env=env)
    shell(f"uv pip install --quiet --python env {package}", env=env)


@pytest.mark.slow
@needs("uv")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_a_plain_install_embeds_and_draws_outside_the_checkout(cli, digits_file, route):
    install(route)
    env = clean_environment()
    shell(f"env/bin/umapcli run {digits_file} -o installed.npy --plot picture.png", env=env)
    shell("env/bin/umapcli plot installed.npy -o page.html", env=env)
    shell("env/bin/umapcli verify installed.npy.json", env=env)
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
    assert "webglRenderer" in Path("page.html").read_text()
    assert cli.record("installed.npy")["environment"]["versions"]["python"].startswith(PYTHON_VERSION)
    assert Path("env/share/man/man1/umapcli-run.1").exists()
    assert Path(f"env/lib/python{PYTHON_VERSION}/site-packages/umapcli/py.typed").exists()
    if route == "wheel":  # git gives the last commit, which may be behind this checkout
        assert Path("installed.npy").read_bytes() == cli("run", digits_file, out="here.npy").read_bytes()


def dockerfile_instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def replay_dockerfile(root):
    """The same steps under `root`, less those that change the system. Returns the last folder and environment."""
    (root / "bin").mkdir()
    (root / "bin/python").symlink_to(PYTHON)
    base = clean_environment() | {"PATH": f"{root}/bin:/usr/bin:/bin", "TMPDIR": str(root)}
    for instruction, text in dockerfile_instructions():
        argument = IMAGE_FOLDERS.sub(rf"{root}/\1", text)
        if instruction == "FROM":
            env = dict(base)
            folder = root
        elif instruction == "WORKDIR":
            folder = Path(argument)
            folder.mkdir(parents=True)
        elif instruction == "ENV":
            env |= dict(pair.replace("$PATH", env["PATH"]).split("=", 1) for pair in argument.split())
        elif instruction == "COPY" and "--from" not in argument:
            *names, destination = argument.split()
            shell(f"cp -r {' '.join(str(ROOT / name) for name in names)} {destination}", folder)
        elif instruction == "RUN" and not argument.startswith(SYSTEM_COMMANDS):
            shell(argument, folder, env)
    return folder, env


@pytest.mark.slow
@needs("uv")
def test_dockerfile_steps_replay_without_a_docker_engine(cli, digits_file):
    folder, env = replay_dockerfile(cli.folder)
    shutil.rmtree("src")
    shell(f"umapcli run {digits_file} --metric cosine -o {cli.folder}/x.npy", folder, env)
    assert cli.record("x.npy")["environment"]["kernels_compiled"] == 0
    assert list(cli.folder.glob("opt/umapcli/**/umapcli/__pycache__/*.pyc"))


def test_the_image_has_the_python_that_the_tests_use():
    images = {text.split()[0] for instruction, text in dockerfile_instructions() if instruction == "FROM"}
    assert images == {f"python:{PYTHON_VERSION}-slim"}


def test_the_image_runs_any_command_as_an_ordinary_user():
    last_of_each = dict(dockerfile_instructions())
    assert last_of_each["USER"] != "root"
    assert "ENTRYPOINT" not in last_of_each
