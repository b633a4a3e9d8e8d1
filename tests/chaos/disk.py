"""A small filesystem that only this process and its children can see, and so may fill."""

import contextlib
import os
import shutil
import subprocess
import sys

_INSIDE = "TEST_OWN_MOUNTS"
_ROOMY = 2 << 30


def enter_mount_namespace():
    """Starts this command again in a mount namespace of its own, unless it is in one."""
    if os.environ.get(_INSIDE) != str(os.getpid()):
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        command = ["unshare", "--mount", *as_user, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {_INSIDE: str(os.getpid())})


class SmallDisk:
    def __init__(self, path):
        assert os.environ.get(_INSIDE) == str(os.getpid())
        self.path = path
        self._mount(f"size={_ROOMY}")

    @contextlib.contextmanager
    def full(self):
        """It shrinks first, so that there is little to write."""
        assert self.path.is_mount()
        self._mount(f"remount,size={shutil.disk_usage(self.path).used + (20 << 20)}")
        ballast = self.path / "ballast"
        try:
            with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
                while file.write(bytes(1 << 20)):
                    pass
            yield
        finally:
            ballast.unlink()
            self._mount(f"remount,size={_ROOMY}")

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def _mount(self, options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.path], check=True)
