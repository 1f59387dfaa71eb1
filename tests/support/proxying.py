"""A throwaway nginx on loopback, which serves a server of ours over TLS."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.missing import unavailable
from support.servers import _server

_SETTINGS = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    location / {{ proxy_pass {upstream}; }}
  }}
}}
"""


@contextmanager
def through_nginx(port, upstream):
    """Serve `upstream` at https://localhost:PORT, with nginx's defaults and a self-signed key."""
    if not shutil.which("openssl"):
        unavailable("OpenSSL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1"
        files = ["-keyout", "key.pem", "-out", "certificate.pem"]
        subprocess.run([*command.split(), *files], cwd=folder, check=True, capture_output=True)
        Path(folder, "nginx.conf").write_text(_SETTINGS.format(port=port, upstream=upstream))
        with _server("nginx", port, ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]):
            yield
