"""The check by which the build keeps each folder to the folders that it may include."""

import pytest
from support import REPO, run


def check_includes(root, line):
    """runtime/engine may use model, and has a file with this line."""
    for name in ("model/model.h", "runtime/data/rows.h", "runtime/engine/plan.h", "runtime/engine_extra/other.h"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "runtime/engine/engine.cpp").write_text(f"#include <vector>\n{line}\n")
    return run(
        "cmake", f"-DROOT={root}", "-DFOLDER=runtime/engine", "-DUSES=model", "-P", REPO / "cmake/CheckIncludes.cmake"
    )


@pytest.mark.parametrize("name", ['"model/model.h"', '"runtime/engine/plan.h"', '"plan.h"', "<fmt/format.h>"])
def test_a_folder_includes_what_it_uses(tmp_path, name):
    result = check_includes(tmp_path, f"#include {name}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "name", ['"runtime/data/rows.h"', "<runtime/data/rows.h>", '"../data/rows.h"', '"runtime/engine_extra/other.h"']
)
def test_any_other_include_fails_the_build(tmp_path, name):
    result = check_includes(tmp_path, f"#include {name}")
    assert result.returncode != 0
    assert "runtime/engine/engine.cpp includes runtime/" in result.stderr
