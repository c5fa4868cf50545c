"""Every command and script that the README and the docs show, the installs among them, on small inputs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt
from models import FAMILIES, write_model
from script_support import PACKAGES
from support import DEMO_ROWS, PARTITA, REPO, SMOLLM, model_folder, read_rows, run, write_rows, zero3
from training_support import train

DOCUMENTS = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
BUILD_SECONDS = 3600
# Stands in for the program, and makes its job small.
SMALL_PARTITA = f"""#!/bin/sh
case $1 in
  evaluate | generate | train | sft | run) set -- "$@" --max_train_samples 2 --max_eval_samples 2 \\
    --max_predict_samples 2 --max_new_tokens 4 --min_length 0 ;;
  grpo) set -- "$@" --max_steps 1 --max_eval_samples 2 ;;
  bench) set -- "$@" --warmup 0 --steps 1 --min_new_tokens 2 --max_new_tokens 2 ;;
  compare) set -- "$@" --throughput_tolerance 1 ;;  # runs this short are all noise
esac
exec {PARTITA} "$@"
"""
SMALLER = {
    "benchmarks/cpu.py": "--cases gpt2-generate-1 --warmup 0 --steps 1",
    "benchmarks/scale.py": "--cases alternating-steps",
    "benchmarks/startup.py": "--repeats 1",
}


def lacks(command):
    """Why this machine cannot run the command, if it cannot."""
    if command.startswith("scripts/test"):
        return "it is what runs this test"
    if re.search(r"benchmarks/(gpu|offload|peer)\.py|bench qwen", command) and not torch.cuda.is_available():
        return "there is no GPU"
    tool = command.split()[0]
    return f"{tool} is not installed" if tool in ("srun", "micromamba") and not shutil.which(tool) else None


def blocks(language):
    for path in DOCUMENTS:
        for token in MarkdownIt().parse(path.read_text(encoding="utf-8")):
            if token.type == "fence" and token.info == language:
                yield path, token.map[0] + 1, token.content


def readme_section(heading):
    return (REPO / "README.md").read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]


def figures(text):
    return set(re.findall(r"(\d[\d,.]*)\s(ms|s|GiB|tokens/s)\b", text))


def commands_in(block):
    lines = (re.sub(r"(^| )#.*", "", line).strip() for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The project's files as a repository, and those that the docs take the reader to have."""
    folder = tmp_path_factory.mktemp("checkout")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPO).stdout.splitlines()
    for name in filter(lambda name: (REPO / name).exists(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, folder / name)
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm files"
    assert run("sh", "-c", commit, cwd=folder).returncode == 0

    for name in ("train", "validation"):
        write_rows(folder / f"{name}.jsonl", read_rows(DEMO_ROWS)[:2])
    shutil.copy(folder / "configs" / "finetune.yaml", folder / "job.yaml")
    (folder / "hosts").write_text("localhost slots=2\n")
    (folder / "path" / "to").mkdir(parents=True)
    (folder / "path" / "to" / "llama").symlink_to(model_folder(SMOLLM))
    experts = FAMILIES["qwen3-moe"] | {"vocab_size": 49152, "max_position_embeddings": 2048}
    write_model(folder / "path" / "to" / "qwen3-moe", experts)
    for file in model_folder(SMOLLM).glob("tokenizer*.json"):
        shutil.copy(file, folder / "path" / "to" / "qwen3-moe")
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


@pytest.fixture
def place(checkout, tmp_path):
    """A copy of it to work in, and the environment there."""
    folder = shutil.copytree(checkout, tmp_path / "checkout", symlinks=True)
    (folder / "build" / "bin").mkdir(parents=True)
    (folder / "build" / "bin" / "partita").write_text(SMALL_PARTITA)
    (folder / "build" / "bin" / "partita").chmod(0o755)
    yield (
        folder,
        os.environ
        | {
            "PATH": f"{folder}/build/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(PACKAGES),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        },
    )
    shutil.rmtree(folder)


def shell(command, folder, environment):
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=BUILD_SECONDS,
    )
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result


def cases(wanted):
    return [
        pytest.param(commands_in(block), id=f"{path.name}:{line}")
        for path, line, block in blocks("sh")
        if (path.name == "installing.md") == (wanted == "installs")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("commands", cases("others"))
def test_commands(place, tiny_training, commands):
    folder, environment = place
    if any("checkpoint-500" in command for command in commands):
        train(
            folder / "out",
            **tiny_training[1] | {"max_steps": 500, "save_strategy": "steps"},
            per_device_train_batch_size=1,
        )
    for command in filter(lambda command: not lacks(command), commands):
        more = next((words for script, words in SMALLER.items() if script in command), "")
        # These use the build that is there.
        builds = command.startswith(("cmake", "scripts/"))
        shell(f"{command} {more}", *((REPO, os.environ) if builds else place))
    if reasons := [f"{command}: {lacks(command)}" for command in commands if lacks(command)]:
        pytest.skip("ran all but " + "; ".join(reasons))


@pytest.mark.slow
@pytest.mark.parametrize("commands", cases("installs"))
def test_installs(tmp_path, place, tiny, commands):
    """Each in a clean environment. What it installs then runs the main job outside the checkout."""
    folder, _ = place
    if reason := next(filter(None, map(lacks, commands)), None):
        pytest.skip(reason)
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PARTITA_PYTHON")}
    # The wheel is built with CUDA, if that is here, for one kind of GPU.
    options = (
        "-DPARTITA_CUDA_TARGETS=arch=compute_80,code=compute_80" if "pip wheel" in commands[1] else "-DPARTITA_CUDA=OFF"
    )
    environment |= {"CMAKE_ARGS": options, "CMAKE_BUILD_PARALLEL_LEVEL": str(len(os.sched_getaffinity(0)))}
    uses_cmake = commands[0].startswith("cmake")
    if uses_cmake:
        environment |= {"PARTITA_PYTHON": sys.executable}
    for command in commands:
        shell(command.replace("$HOME", str(tmp_path)), REPO if command.startswith("cmake") else folder, environment)

    prefix = next(each for each in (tmp_path / ".local", folder / "env", folder / "tools") if each.exists())
    environment["PATH"] = f"{prefix / 'bin'}:{environment['PATH']}"
    python = prefix / "bin" / "python"
    if uses_cmake:
        python, environment["PYTHONPATH"] = sys.executable, str(next(prefix.glob("lib/python*/site-packages")))
    job = tiny.job | {"deepspeed": zero3(), "output_dir": tmp_path / "out"}
    (tmp_path / "job.json").write_text(json.dumps(job, default=str))
    script = f"import partita; assert partita.__file__.startswith('{prefix}'); partita.Trainer('job.json').evaluate()"
    for command in ("partita evaluate job.json --num_ranks 2", f'partita launch --num_ranks 3 {python} -c "{script}"'):
        shell(f"rm -rf out && {prefix}/bin/{command}", tmp_path, environment)
        assert [row["token_ids"] for row in read_rows(tmp_path / "out" / "predictions.jsonl")] == tiny.expected.tokens
    package = next(prefix.glob("lib/python*/site-packages/partita"))
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()


@pytest.mark.slow
def test_the_python_page_as_one_script(place):
    folder, environment = place
    (folder / "page.py").write_text("\n".join(block for _, _, block in blocks("python")))
    shell("partita launch --num_ranks 2 page.py", folder, environment)
    assert (folder / "my-model" / "model.safetensors").exists()


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", readme_section("Documentation")))
    assert listed == {path.name for path in (REPO / "docs").glob("*.md")}


def test_the_readme_repeats_only_figures_of_the_performance_page():
    """The figures in a row of its table must also share a row there."""
    page = (REPO / "docs" / "performance.md").read_text(encoding="utf-8")
    speed = (REPO / "README.md").read_text(encoding="utf-8").split("\n## ")[0] + readme_section("Speed")
    assert figures(speed) and figures(speed) <= figures(page)
    for row in re.findall(r"^\|.*", speed, re.MULTILINE):
        assert any(figures(row) <= figures(line) for line in page.splitlines()), row
