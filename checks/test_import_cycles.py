"""The check for import cycles finds each kind of cycle, and passes a crate that has none."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / ".ci" / "import_cycles.py"
ONE_WAY = {
    "lib.rs": "mod low;\nmod high;\npub use high::High;\n",
    "low/mod.rs": "mod a;\nmod b;\npub use a::A;\n",
    "low/a.rs": '// use crate::high::High;\npub struct A;\nconst T: &str = "crate::high::High";\n',
    "low/b.rs": "pub struct B;\n",
    "high.rs": "use crate::low::A;\npub struct High(A);\n",
}
CYCLES = {
    "import": {"low/a.rs": "use crate::{high::{High as H}};\npub struct A(H);\n"},
    "re-export": {"low/a.rs": "use crate::High;\npub struct A(High);\n"},
    "path": {"low/a.rs": "pub struct A(super::super::high::High);\n"},
    "folder": {"low/b.rs": "use crate::high::High;\npub struct B(High);\n"},
    "method": {
        "low/a.rs": "pub struct A;\nimpl A {\n    fn f(&self) { self.g() }\n}\n",
        "low/b.rs": "use super::a::A;\nimpl A {\n    pub fn g(&self) {}\n}\n",
    },
}


def check(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True)


def test_one_way_imports_pass(tmp_path):
    done = check(tmp_path, ONE_WAY)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("kind", CYCLES)
def test_a_cycle_fails(tmp_path, kind):
    done = check(tmp_path, ONE_WAY | CYCLES[kind])
    assert done.returncode == 1
    assert "import cycle" in done.stderr
