"""Runs ralm in real processes of its own, forked from one that has imported everything, so that each starts at once."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "forked",
        "ralm_lab.study.running",
        "training.run",
        "uq.nli.judge",
        "uq.calibration.fitting",
        "sentence_transformers",
    ]
    + [f"transformers.models.{name}.modeling_{name}" for name in ("t5", "bert", "deberta_v2", "llama")]
)


def run_forked(work, *arguments, timeout=120, **options):
    """`work` runs in the child. Gives its exit code, negative for a signal, and all that it printed."""
    with tempfile.TemporaryDirectory() as folder:
        reader, writer = _CONTEXT.Pipe(duplex=False)
        child = _CONTEXT.Process(target=_child, args=(writer, dict(os.environ), folder, work, arguments, options))
        child.start()
        writer.close()
        printed = b""
        while reader.poll(timeout) and (more := os.read(reader.fileno(), 1 << 16)):
            printed += more
        child.join(5)
        child.kill()
        return SimpleNamespace(code=child.exitcode, printed=printed.decode(errors="replace"))


def _child(writer, environment, folder, work, arguments, options):
    os.environ.update(environment)
    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(writer.fileno(), stream)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1)
    work(*arguments, **options)


def command(*arguments, stop_at=None, how=signal.SIGKILL, under=None, largest_file=None, memory=None, settings=()):
    """The `ralm` command. It gets the signal `how` just before its `stop_at`th change to the files `under` a folder."""
    from ralm_lab.cli import main

    for module, name, value in settings:
        setattr(sys.modules[module], name, value)
    changes = 0

    def watch(event, details):
        nonlocal changes
        writes = event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and details[2] & 3)
        if writes and str(details[0]).startswith(str(under)):
            changes += 1
            if changes == stop_at:
                os.kill(os.getpid(), how)

    if under:
        sys.addaudithook(watch)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if memory:
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + memory, held + memory))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    sys.argv = ["ralm", *map(str, arguments)]
    try:
        main()
    finally:
        print(f"changes: {changes}", flush=True)
