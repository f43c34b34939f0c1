"""`python -m ...` in a process of its own, forked from one that has imported the libraries, which saves seconds."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

_context = multiprocessing.get_context("forkserver")
# None of the project's own code, so that each run imports it as a user's would.
_context.set_forkserver_preload(["fire", "monai", "pydicom", "pytest", "scipy.spatial", "torch._dynamo"])


def _main(arguments, cwd, environment, streams, prepare):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    flag, module, *sys.argv[1:] = arguments
    assert flag == "-m"
    if prepare:
        sys.dont_write_bytecode = True  # A limit on the size of files would cut it short.
        prepare()
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def start(arguments, cwd, streams=(), prepare=None):
    """`prepare` is called in the new process first. It must be picklable."""
    process = _context.Process(target=_main, args=([*map(str, arguments)], cwd, dict(os.environ), streams, prepare))
    process.start()
    return process


def forked(arguments, cwd, check=True, prepare=None):
    """As `scenes.python`, for arguments that begin with `-m`."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        process = start(arguments, cwd, (out.name, err.name), prepare)
        process.join()
        done = CompletedProcess(arguments, process.exitcode, Path(out.name).read_text(), Path(err.name).read_text())
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done
