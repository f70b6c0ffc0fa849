"""What is installed: the module, its stubs, the command and the header. And the ways to join."""

import ast
import inspect
import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import symheap
from ranks import HERE, SYMHEAP, Job, run
from symheap import World, _native

PACKAGE = Path(symheap.__file__).parent


def test_it_works_without_torch_or_numpy():
    program = """if True:
        import sys
        sys.modules.update(torch=None, numpy=None, typing_extensions=None)
        import symheap
        assert not symheap.World.is_launched()
        world = symheap.World.join(driver="host")
        world.all_reduce(world.allocate(4, "f32"))
        print(world)
    """
    assert run(sys.executable, "-c", program).stdout == "<symheap.World: rank 0 of 1>\n"


def test_the_stubs_have_the_modules_names_and_parameters():
    def compare(owner, body):
        declared = {it.name: it for it in body if hasattr(it, "name")}
        public = {name for name in vars(owner) if name[0] != "_" or "dlpack" in name}
        public |= {"__array__"} & set(vars(owner))
        assert public == set(declared) - {"__new__", "__class_getitem__"}, owner
        for name, node in declared.items():
            member = owner if name == "__new__" else getattr(owner, name)
            if isinstance(node, ast.ClassDef):
                compare(member, node.body)
            elif callable(member) and name not in ("join", "__class_getitem__"):
                assert parameters_of(member) == declared_parameters(node.args), f"{owner}.{name}"

    def parameters_of(function):
        found = inspect.signature(function).parameters.values()
        found = [it for it in found if it.name != "self"]
        return [(it.name, it.kind == it.KEYWORD_ONLY, it.default is not it.empty) for it in found]

    def declared_parameters(node):
        required = len(node.args) - len(node.defaults)
        found = [(it.arg, False, index >= required) for index, it in enumerate(node.args)]
        keywords = zip(node.kwonlyargs, node.kw_defaults, strict=True)
        found += [(it.arg, True, default is not None) for it, default in keywords]
        return [it for it in found if it[0] not in ("self", "cls")]

    compare(_native, ast.parse((PACKAGE / "_native.pyi").read_text()).body)
    assert (PACKAGE / "py.typed").exists()


def test_the_device_header_is_whole():
    def headers(folder):
        return {it.relative_to(folder): it.read_text() for it in Path(folder).rglob("*.h")}

    assert headers(symheap.get_include()) == headers(HERE.parents[1] / "crates/device/include")
    assert "namespace symheap" in symheap.device_header()


def test_the_command_starts_its_own_ranks_wherever_it_is_run(tmp_path):
    (tmp_path / "symheap.py").write_text("raise SystemExit('a file of the user was imported')")
    # As the console script does, it leaves the working directory out of the search.
    script = (
        f"import sys; sys.path[0] = {str(PACKAGE.parent)!r}; import symheap.__main__ as m; m.main()"
    )
    options = ["-n", "2", "--driver", "host", "--sizes", "1K", "--iters", "2", "--json"]
    ended = run(sys.executable, "-c", script, "bench", "all-reduce", *options, cwd=tmp_path)
    assert ended.returncode == 0, ended.stdout
    result = json.loads(next(it for it in ended.stdout.splitlines() if it.startswith("{")))
    assert (result["op"], result["ranks"], result["wrong"]) == ("all-reduce", 2, 0)


def test_the_command_gives_its_version_and_its_exit_status():
    assert run(*SYMHEAP, "--version").stdout == f"symheap {symheap.__version__}\n"
    assert run(*SYMHEAP, b"\xff").returncode == 2
    assert run(*SYMHEAP, "run", "-n", "2", "sh", "-c", "exit 7").returncode == 7


def test_ctrl_c_ends_the_command_and_its_ranks():
    program = """if True:
        import symheap
        world = symheap.World.from_env()
        never_sent = world.allocate(1, "f32")
        print(flush=True)
        world.receive(never_sent)
    """
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [*SYMHEAP, "run", "-n2", "--driver=host", "--", sys.executable, "-c", program]
    with subprocess.Popen(command, **options) as launcher:
        launcher.stdout.readline()
        launcher.send_signal(signal.SIGINT)
        # The pipe ends when the last rank has.
        launcher.communicate(timeout=60)
    assert launcher.returncode == 128 + signal.SIGINT


class Store(dict):
    set = dict.__setitem__


def sum_of_threads(**settings):
    def rank_main(rank):
        world, data = World.join(rank=rank, size=2, driver="host", **settings), np.array([rank + 1])
        world.all_reduce(data)
        return data[0], world.link, world.timeout

    with ThreadPoolExecutor() as threads:
        return set(threads.map(rank_main, range(2)))


def test_ranks_meet_in_a_store_again_and_again():
    store = Store()
    for _ in range(2):
        assert sum_of_threads(store=store, name="ours", timeout=60) == {(3, "mapped", 60)}
    assert all(key.startswith("ours") for key in store)


def test_ranks_meet_at_an_address_and_a_keyword_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("SYMHEAP_TIMEOUT", "70")
    monkeypatch.setenv("SYMHEAP_LINK", "verbs")
    # Bound but not listening, it keeps the port from others and leaves it to rank 0.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        assert sum_of_threads(address=address, link=" TCP ", threads=None) == {(3, "tcp", 70)}


def test_a_world_says_how_and_where_its_ranks_run():
    world = World.join(alone=True, driver="host", simd="portable", threads=3)
    assert (world.simd, world.matmul_threads) == ("portable", 3)
    assert (world.locate(0).host, world.locate(0).device_name) == (socket.gethostname(), None)
    assert (world.lane(0, 0, "host"), world.lane(0, 0, "device")) == ("own", None)
    with pytest.raises(symheap.ArgumentError, match="from 0 to 0"):
        world.locate(1)


def test_what_a_store_raises_is_the_cause():
    class Broken(Store):
        def get(self, key):
            raise ConnectionError("the store is gone")

    with pytest.raises(symheap.SystemError, match="the store is gone") as failure:
        World.join(rank=0, size=2, store=Broken(), driver="host")
    assert isinstance(failure.value.__cause__, ConnectionError)


def test_every_variable_of_the_library_is_a_keyword_that_reads_its_value():
    stubs = ast.walk(ast.parse((PACKAGE / "_native.pyi").read_text()))
    (join,) = (it for it in stubs if getattr(it, "name", "") == "join")
    names = [it.arg for it in join.args.kwonlyargs]
    names = names[names.index("alone") + 1 :]
    source = "".join(
        it.read_text() for it in (HERE.parents[1] / "crates/symheap/src").rglob("*.rs")
    )
    assert set(names) == {it.lower() for it in re.findall(r'"SYMHEAP_(\w+)"', source)}
    for name in names:
        with pytest.raises(symheap.SettingError, match=f"{name} cannot be"):
            World.join(alone=True, **{name: object()})
    with pytest.raises(TypeError, match="no setting 'time_out'"):
        World.join(alone=True, time_out=1)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"rank": 0, "size": 2}, "with either `address` or `store`"),
        ({"rank": 2, "size": 2, "store": Store()}, "rank"),
        ({"rank": 0, "size": 1, "store": {}}, "an object with `set` and `get`"),
        ({"driver": "cuda"}, "one of auto, host, nvidia"),
        ({"timeout": float("nan")}, "the timeout cannot be nan"),
        ({"timeout": 0}, "a positive number"),
        ({"heap_limit": "lots"}, "such as 4096, 64K or 2G"),
        ({"threads": 0}, "from 1 to"),
    ],
)
def test_a_setting_that_makes_no_sense_is_explained(settings, reason):
    with pytest.raises(symheap.SettingError, match=re.escape(reason)):
        World.join(**settings)


def test_the_manuals_first_program_runs():
    manual = (HERE.parents[1] / "docs/python.md").read_text()
    ended = Job(2).run("-c", re.search("```python\n(.*?)```", manual, re.DOTALL)[1])
    assert (ended.returncode, ended.stdout) == (0, "0.5 [[4. 4.]]\n")
