"""Two hosts made of namespaces, each with its own name and network, joined by a virtual cable."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import run

NAMES = ("worker-0", "worker-1")
ADDRESSES = ("10.77.0.1", "10.77.0.2")
APART = ["--net", "--uts", "--mount"]
# After a failure, mpirun would wait for seconds on ranks that have already ended.
NO_GRACE = "OMPI_MCA_odls_base_sigkill_timeout=0"
# As after a real login, the command starts elsewhere, and without the caller's variables.
SSH = """#!/bin/sh
echo "$@" >> {logins}
while [ "${{1#-}}" != "$1" ]; do shift; done
case $1 in
  worker-0) holder={holders[0]} ;;
  worker-1) holder={holders[1]} ;;
  *) echo "ssh: Could not resolve hostname $1" >&2; exit 255 ;;
esac
shift
exec nsenter --target $holder --net --uts --mount env -i PATH="$PATH" ASAN_OPTIONS="$ASAN_OPTIONS" sh -c "$*"
"""


@dataclass
class Cluster:
    enter: list  # the words that run a command on worker-0, in the caller's folder
    local: Path  # a folder that the hosts do not share
    local_of_second: Path  # what worker-1 has at that path
    logins: Path  # the arguments of each ssh
    holders: tuple  # a process on each host

    def slow_down(self, rate):
        """The cable then carries `rate` each way, as tc spells it."""
        for holder in self.holders:
            set_up(holder, *f"tc qdisc replace dev eth0 root tbf rate {rate} burst 128kb latency 50ms".split())


def inside(holder):
    return ["nsenter", "--target", str(holder), "--user", "--preserve-credentials", *APART]


def hold_namespaces(stack, words):
    """Returns a process that keeps them until its input closes."""
    command = [*words, "sh", "-c", "echo ready && exec cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    if not holder.stdout.readline():
        pytest.skip(f"namespaces cannot be made here: {holder.stderr.read().strip()}")
    return holder.pid


def set_up(holder, *words):
    result = run(*inside(holder), *words)
    if result.returncode != 0:
        pytest.skip(f"hosts cannot be made of namespaces here: {words[0]}: {result.stderr.strip()}")


@contextmanager
def two_hosts(folder):
    for tool in ("ip", "nsenter", "unshare"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    local, local_of_second, tools = (folder / name for name in ("local", "local-of-second", "bin"))
    for each in (local, local_of_second, tools):
        each.mkdir()
    table = zip(("127.0.0.1", *ADDRESSES), ("localhost", *NAMES), strict=True)
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for address, name in table))

    with ExitStack() as stack:
        first = hold_namespaces(stack, ["unshare", "--map-root-user", *APART])
        second = hold_namespaces(stack, [*inside(first), "unshare", *APART])
        set_up(first, "ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", second)
        for holder, name, address in zip((first, second), NAMES, ADDRESSES, strict=True):
            set_up(holder, "hostname", name)
            set_up(holder, "mount", "--bind", folder / "hosts", "/etc/hosts")
            set_up(holder, "ip", "address", "add", f"{address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                set_up(holder, "ip", "link", "set", link, "up")
        set_up(second, "mount", "--bind", local_of_second, local)

        (tools / "ssh").write_text(SSH.format(logins=folder / "logins", holders=(first, second)))
        (tools / "ssh").chmod(0o755)
        enter = [*inside(first), "--wd=.", "env", f"PATH={tools}:{os.environ['PATH']}", NO_GRACE]
        yield Cluster(enter, local, local_of_second, folder / "logins", (first, second))
