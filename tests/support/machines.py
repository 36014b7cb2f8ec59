"""Linux machines made of namespaces, on a switch with no uplink. It takes root.

Each has its own address, name, processes, home, /tmp and shared memory, and runs sshd.
"""

import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from processes import wait_until

ROOT = Path(__file__).parents[2]
HOME = "/tmp/home"
NETWORK = "10.77.0"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

BOOT = """
set -e
hostname {name}
for file in passwd hosts resolv.conf; do mount --bind {shared}/$file /etc/$file; done
mount -t tmpfs shm /dev/shm
mount -t tmpfs run /run
mkdir /run/sshd
{keep}
mount --rbind {tmp} /tmp
{sshd} -f {home}/sshd_config
touch /tmp/booted
while true; do sleep 3600 & wait; done
"""

SSHD = f"""
HostKey {HOME}/.ssh/key
AuthorizedKeysFile {HOME}/.ssh/key.pub
PasswordAuthentication no
StrictModes no
"""


class Machine:
    def __init__(self, name, address, folder):
        self.name, self.address, tmp = name, address, folder / name
        self.home = tmp / "home"
        shutil.copytree(folder / "keys", self.home / ".ssh")
        (self.home / "sshd_config").write_text(SSHD)
        (self.home / ".bashrc").touch()
        keep = []
        for path in {Path(sys.prefix), Path(sys.base_prefix), ROOT}:
            if path.is_relative_to("/tmp"):  # which is about to be hidden
                (inside := tmp / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
                keep.append(shlex.join(["mount", "--bind", str(path), str(inside)]))
        places = {
            "shared": folder,
            "tmp": tmp,
            "home": HOME,
            "sshd": shutil.which("sshd", path=PATH),
        }
        script = BOOT.format(name=name, keep="\n".join(sorted(keep)), **places)
        isolate = "setpriv --pdeathsig KILL unshare --kill-child"
        isolate += " --net --mount --uts --ipc --pid --mount-proc"
        self._power = psutil.Popen([*isolate.split(), "bash", "-c", script], env={"PATH": PATH})
        wait_until(lambda: (tmp / "booted").exists() or self._power.poll() is not None)
        (self._init,) = self._power.children()
        self.pid = self._init.pid

    def start(self, command, **options):
        """A shell command, in its home."""
        enter = ["nsenter", "--all", "--target", str(self.pid), "bash", "-c", f"cd; {command}"]
        variables = {"HOME": HOME, "USER": "root", "PATH": f"{Path(sys.executable).parent}:{PATH}"}
        return subprocess.Popen(enter, env=variables, stdin=subprocess.DEVNULL, **options)

    def run(self, command, status=0):
        """Its output and errors, by way of a file, since ssh leaves a process that holds a pipe."""
        with (self.home / "output").open("w+") as file:
            code = self.start(command, stdout=file, stderr=file).wait()
        output = (self.home / "output").read_text()
        assert code == status, output
        return output

    def processes(self):
        return self._init.children(recursive=True)

    def pull_the_plug(self):
        if self._power.poll() is None:
            self._power.kill()
        self._power.wait()


@contextmanager
def network(folder, names):
    """Yields the machines, by name."""
    addresses = {name: f"{NETWORK}.{number}" for number, name in enumerate(names, 10)}
    (folder / "keys").mkdir()
    subprocess.run(
        ["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder / "keys/key"], check=True
    )
    users = f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n"
    (folder / "passwd").write_text(users)
    hosts = {"localhost": "127.0.0.1"} | addresses
    (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
    (folder / "resolv.conf").touch()

    def ip(pid, *commands):
        enter = ["nsenter", "--net", "--target", str(pid), "ip", "-batch", "-"]
        subprocess.run(enter, input="\n".join(commands), text=True, check=True, env={"PATH": PATH})

    with ExitStack() as cleanup:
        hold = ["unshare", "--net", "sh", "-c", "echo; read _"]
        switch = cleanup.enter_context(subprocess.Popen(hold, stdin=-1, stdout=-1))
        switch.stdout.readline()
        ip(switch.pid, "link add hub up type bridge", f"address add {NETWORK}.1/24 dev hub")
        machines = {}
        for name, address in addresses.items():
            machines[name] = machine = Machine(name, address, folder)
            cleanup.callback(machine.pull_the_plug)
            ip(switch.pid, f"link add {name} up master hub type veth peer eth0 netns {machine.pid}")
            # Ray takes the address that its default route leaves from.
            up = ("link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0")
            ip(machine.pid, *up, f"route add default via {NETWORK}.1")
        yield machines
