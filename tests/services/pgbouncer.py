"""A real PgBouncer on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.services.ports import free_port, is_listening
from tests.services.programs import require
from tests.services.waiting import eventually

_CONFIG = """
[databases]
* = host=127.0.0.1 port={postgres}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
"""


@contextmanager
def pgbouncer(postgres, url, size):
    """Gives `url` through a pool of this size, whose connections take turns at transactions."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="stream-bayes-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"tester" "{postgres.password}"\n')
        (folder / "ini").write_text(_CONFIG.format(postgres=postgres.port, port=port, size=size))
        with subprocess.Popen([require("pgbouncer"), "-q", "ini"], cwd=folder, user=user) as pool:
            try:
                eventually(lambda: is_listening(port))
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                pool.kill()
