"""The commands in the docs, and the example workflows."""

import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import ROOT
from shells import ENV, shell

from umapcli import __version__

UV_RUN = re.compile(r"^uv run (--\S+ )*")
SHELL_SYNTAX = re.compile(r"[|<>*$;&]")
QUOTED = re.compile(r"'[^']*'")
LOCAL_LINK = re.compile(r"\]\((?!https:)([^)#]*)#?([^)]*)\)")
MODULES = ROOT / "examples/nextflow/modules/umapcli"


def commands_in(page):
    """Those of its `sh` blocks that call umapcli or Python, but for the ones that would change this machine."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = [UV_RUN.sub("", line) for block in blocks for line in block.replace("\\\n", " ").splitlines()]
    return [
        line for line in lines if line.startswith(("umapcli ", "python ")) and not re.search("completion|warmup", line)
    ]


PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)])
def test_documented_commands_run(cli, page):
    shutil.copytree(ROOT / "examples", "examples")
    for command in commands_in(page):
        if command.startswith("python ") or SHELL_SYNTAX.search(QUOTED.sub("", command)):
            shell(command)
        else:
            cli(*shlex.split(command, comments=True)[1:])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    page = ROOT / page
    for name, anchor in LOCAL_LINK.findall(page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            assert anchor in anchors_of(target)


def test_the_readme_lists_every_page():
    linked = {name for name, _ in LOCAL_LINK.findall((ROOT / "README.md").read_text())}
    assert set(PAGES) - linked == {"README.md"}


def test_the_readme_starts_with_the_product_alone():
    first_block = (ROOT / "README.md").read_text().partition("```sh\n")[2]
    assert first_block.startswith("uv run --no-dev umapcli ")


def test_shell_loop_carries_on_past_a_bad_file_and_a_repeated_name(cli, digits_file):
    Path("bad.npy").write_text("oops")
    command = [ROOT / "examples/loop.sh", "out", "bad.npy", digits_file, "other/digits.npy"]
    result = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert result.returncode == 1
    assert "also called digits" in result.stderr
    assert Path("out/digits.png").exists()


@pytest.mark.slow
def test_snakemake_workflow_runs_and_reruns(cli, digits_file):
    snakemake = f"snakemake --snakefile {ROOT}/examples/snakemake/Snakefile --cores 2"
    shell(f"{snakemake} --config options='--metric manhattan'")
    shell(f"{snakemake} --forceall")
    own_options = {
        "samples/low": ("--where", "digit=0,1,2,3,4"),
        "grid/k30_min_dist0.5": ("-k", 30, "--min-dist", 0.5),
        "large/layout": (),
    }
    for name, options in own_options.items():
        direct = cli("run", digits_file, "--metric", "cosine", "--keep", "digit", *options, out="x.parquet")
        assert direct.read_bytes() == Path(f"results/{name}.parquet").read_bytes()
    cli("verify", "results/grid/k10_min_dist0.01.parquet.json", "--rerun")


def staged(value, folder):
    """Links files into a task's folder, and returns what the script calls them."""
    if isinstance(value, int):
        return str(value)
    files = value if isinstance(value, list) else [value]
    for file in files:
        (folder / file.name).symlink_to(file)
    return " ".join(file.name for file in files)


def run_process(name, folder, **inputs):
    """A process's script, as Nextflow runs it: in its own folder, with its inputs linked in. Returns its outputs."""
    module = (MODULES / name / "main.nf").read_text()
    declared_inputs = re.search(r"input:(.*?)output:", module, re.DOTALL)[1]
    assert {"meta", *inputs} == set(re.findall(r"\((\w+)\)", declared_inputs))
    folder.mkdir(parents=True)
    values = {"args": "", "prefix": "lung.v1", "task.cpus": "2"}
    values |= {key: staged(value, folder) for key, value in inputs.items()}

    def filled(text):
        return re.sub(r"\$\{([\w.]+)\}", lambda match: values[match[1]], text)

    script = textwrap.dedent(re.search(r'script:.*?"""\n(.*?)"""', module, re.DOTALL)[1])
    shell(filled(script).replace("\\\\", "\\"), folder)
    outputs = {emit: folder / filled(path) for path, emit in re.findall(r'path\("(.*?)"\), emit: (\w+)', module)}
    assert all(path.exists() for path in outputs.values())
    return outputs


def test_nextflow_processes_agree_and_their_published_copies_verify(cli, digits_file):
    work = cli.folder / "work"
    whole = run_process("run", work / "run", data=digits_file)
    plan = run_process("plan", work / "plan", data=digits_file)["plan"]
    shards = [
        run_process("shard", work / f"shard{number}", data=digits_file, plan=plan, number=number, count=2)
        for number in (1, 2)
    ]
    parts = [shard["part"] for shard in shards]
    merged = run_process("merge", work / "merge", parts=parts, records=[shard["record"] for shard in shards])
    layout = run_process("layout", work / "layout", **merged)
    assert layout["coordinates"].read_bytes() == whole["coordinates"].read_bytes()

    Path("results").mkdir()
    for output in (*merged.values(), *layout.values()):
        shutil.copy(output, "results")
    shutil.rmtree(work)
    cli("verify", "results/lung.v1.umap.graph.npz.json")
    cli("verify", "results/lung.v1.umap.parquet.json", "--rerun")


def test_nextflow_processes_report_this_version():
    modules = [path.read_text() for path in MODULES.glob("*/main.nf")]
    commands = {re.search(r'eval\("(.*?)"\), topic: versions', module)[1] for module in modules}
    assert [shell(command) for command in commands] == [f"{__version__}\n"]
    assert all(f"container 'umapcli:{__version__}'" in module for module in modules)
