"""What is shipped: the wheel, the Dockerfile, the man pages, the example workflows, and the commands in the docs."""

import os
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import COMMAND, ROOT

from umapcli import __version__
from umapcli.cli import manual

ENV = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(script, folder=".", env=ENV):
    result = subprocess.run(
        ["bash", "-Ceuo", "pipefail", "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{script}\n{result.stderr[-2000:]}"
    return result.stdout


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def test_man_pages_are_current():
    stored = {path.name: path.read_text() for path in (ROOT / "man").iterdir()}
    assert stored == manual.pages(), "run: python -m umapcli.cli.manual man"


@needs("mandoc")
def test_man_pages_are_clean():
    assert shell("mandoc -T lint -W warning man/*", ROOT) == ""


@pytest.mark.parametrize("words, expected", [("umapcli la", "layout"), ("umapcli run --min", "--min-dist")])
def test_shell_completion(words, expected):
    env = ENV | {"_UMAPCLI_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert shell("umapcli", env=env).split() == [expected]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/reading-a-umap.md"])
def test_documented_commands_run(cli, page):
    """Every `sh` block, less the lines that install or test."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)
    lines = [
        re.sub(r"^uv run (--\S+ \S+ )?", "", line)
        for block in blocks
        for line in block.replace("\\\n", " ").splitlines()
    ]
    commands = [line for line in lines if line.startswith("umapcli") and "completion" not in line]
    assert commands
    for command in commands:
        cli(*shlex.split(command, comments=True)[1:])


def test_shell_loop(cli, digits_file):
    Path("bad.npy").write_text("oops")
    result = subprocess.run([ROOT / "examples/loop.sh", "out", "bad.npy", digits_file], env=ENV, capture_output=True)
    assert result.returncode == 1 and Path("out/digits.png").exists()


def test_snakemake_workflow(cli, digits_file):
    shell(f"snakemake --snakefile {ROOT}/examples/snakemake/Snakefile --cores 2")
    options = (digits_file, "--metric", "cosine", "--keep", "digit")
    expected = {
        "samples/low": ("--where", "digit=0,1,2,3,4"),
        "grid/k30_min_dist0.5": ("-k", 30, "--min-dist", 0.5),
        "large/layout": (),
    }
    for name, own in expected.items():
        assert cli("run", *options, *own, out="x.parquet").read_bytes() == Path(f"results/{name}.parquet").read_bytes()
    cli("verify", "results/grid/k10_min_dist0.01.parquet.json", "--rerun")


def run_process(name, folder, **inputs):
    """A Nextflow process's script, as Nextflow runs it: in its own folder, with its inputs linked in."""
    module = (ROOT / f"examples/nextflow/modules/umapcli/{name}/main.nf").read_text()
    folder.mkdir()
    values = {"args": "", "prefix": "sample", "task.cpus": 2, "task.process": name}
    assert set(inputs) == set(re.findall(r"\((\w+)\)", module.split("input:")[1].split("output:")[0])) - {"meta"}
    for key, value in inputs.items():
        files = [] if isinstance(value, int) else value if isinstance(value, list) else [value]
        for file in files:
            (folder / file.name).symlink_to(file)
        values[key] = " ".join(file.name for file in files) or value

    def filled(text):
        return re.sub(r"(?<!\\)\$\{([\w.]+)\}", lambda match: str(values[match[1]]), text)

    script = textwrap.dedent(re.search(r'script:.*?"""\n(.*?)"""', module, re.S)[1])
    shell(filled(script).replace("\\\\", "\\").replace("\\$", "$"), folder)
    assert f"umapcli: {__version__}" in (folder / "versions.yml").read_text()
    outputs = {emit: folder / filled(path) for path, emit in re.findall(r'path\("(.*?)"\), emit: (\w+)', module)}
    assert all(path.exists() for path in outputs.values())
    return outputs


def test_nextflow_process_scripts(tmp_path, digits_file):
    whole = run_process("run", tmp_path / "run", data=digits_file)
    plan = run_process("plan", tmp_path / "plan", data=digits_file)["plan"]
    shards = [
        run_process("shard", tmp_path / f"s{at}", data=digits_file, plan=plan, number=at, count=2) for at in (1, 2)
    ]
    merged = run_process(
        "merge", tmp_path / "merge", parts=[s["part"] for s in shards], records=[s["record"] for s in shards]
    )
    staged = run_process("layout", tmp_path / "layout", **merged)
    assert staged["coordinates"].read_bytes() == whole["coordinates"].read_bytes()


def python_for(version):
    installed = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    found = (
        installed[-1]
        if installed
        else subprocess.run(
            ["uv", "python", "find", "--system", version], capture_output=True, text=True
        ).stdout.strip()
    )
    return found or pytest.skip(f"Python {version} is not installed")


def clean_environment(**more):
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("VIRTUAL_ENV", "PYTHON", "UV_PROJECT"))
    } | more


@pytest.mark.slow
@needs("uv")
@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(cli, digits_file, version, route):
    env = clean_environment()
    if route == "wheel":
        shell(f"uv build --quiet --wheel --out-dir dist {ROOT}", env=env)
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = "dist/*.whl" if route == "wheel" else f"git+file://{ROOT}"
    shell(
        f"uv venv --quiet --python {python_for(version)} env && uv pip install --quiet --python env {package}", env=env
    )
    shell(f"env/bin/umapcli run {digits_file} -o installed.npy", env=env)
    assert cli.record("installed.npy")["environment"]["versions"]["python"].startswith(version)
    assert Path("env/share/man/man1/umapcli-run.1").exists() and list(Path("env").rglob("umapcli/record.schema.json"))
    if route == "wheel":
        assert Path("installed.npy").read_bytes() == cli("run", digits_file, out="here.npy").read_bytes()


@pytest.mark.slow
@needs("uv")
def test_dockerfile_steps_replay(cli, digits_file):
    """Without a Docker engine: the same steps under a scratch root, less those that change the system."""
    root, python = cli.folder, python_for("3.13")
    (root / "bin").mkdir()
    (root / "bin/python").symlink_to(python)
    base = clean_environment(PATH=f"{root}/bin:/usr/bin:/bin", TMPDIR=str(root))
    lines = [line.split(" ", 1) for line in (ROOT / "Dockerfile").read_text().splitlines() if line and line[0] != "#"]
    for instruction, rest in lines:
        rest = re.sub(r"(?<![\w.])/(opt|src|home)\b", rf"{root}/\1", rest)
        if instruction == "FROM":
            env, folder = dict(base), root
        elif instruction == "WORKDIR":
            (folder := Path(rest)).mkdir(parents=True)
        elif instruction == "ENV":
            env |= dict(pair.replace("$PATH", env["PATH"]).split("=", 1) for pair in rest.split())
        elif instruction == "COPY" and "--from" not in rest:
            shell(f"cp -r {' '.join(str(ROOT / name) for name in rest.split()[:-1])} {rest.split()[-1]}", folder)
        elif instruction == "RUN" and not rest.startswith(("apt-get", "useradd")):
            shell(rest, folder, env)
    shutil.rmtree(root / "src")
    shell(f"umapcli run {digits_file} --metric cosine -o {root}/x.npy", folder, env)
    assert cli.record("x.npy")["environment"]["kernels_compiled"] == 0 and list(
        root.glob("opt/umapcli/**/umapcli/__pycache__/*.pyc")
    )
    instructions = dict(lines)
    assert instructions["USER"] != "root" and "ENTRYPOINT" not in instructions
