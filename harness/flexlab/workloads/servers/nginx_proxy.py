"""nginx as a TLS proxy. The port posts none of that work, so this shows only its overhead."""

from pathlib import Path

from flexlab.build import cache
from flexlab.build.commands import run
from flexlab.workloads.base import Trial
from flexlab.workloads.loads.ab import Ab
from flexlab.workloads.servers.defaults import Default
from flexlab.workloads.servers.nginx import NginxUnderApacheBench

IDENTITY = "/tmp/nginx.pem"
UPSTREAM = "unix:/tmp/upstream"
# A word in nginx's configuration cannot be longer than the parser's buffer.
WORD_BYTES = 1024


def identity() -> bytes:
    """Returns a private key and a self-signed certificate, in PEM."""

    def make(out: Path) -> None:
        run(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=flexlab", "-days", "36500"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-keyout", out / "key", "-out", out / "certificate"),
        )

    made = cache.artefact("tls-identity", "P-256", make)
    return (made / "key").read_bytes() + (made / "certificate").read_bytes()


class NginxAsTlsProxy(NginxUnderApacheBench):
    """The upstream is another server of the same nginx, which answers from memory."""

    port = 443
    listen_options = ("ssl",)

    @property
    def load(self) -> Ab:
        return Ab(self.settings, self.port, "https")

    def default(self, variant: str, cores: int) -> Default:
        """Both sides run on epoll here, so both have the settings that are best for that."""
        return super().default("epoll", cores)

    def configuration(self, trial: Trial, more: str = "", beside: str = "") -> str:
        words, rest = divmod(self.settings.document_bytes, WORD_BYTES)
        proxy = f"""
            ssl_certificate {IDENTITY}; ssl_certificate_key {IDENTITY};
            proxy_http_version 1.1; proxy_set_header Connection "";
            location / {{ proxy_pass http://origin; }}"""
        origin = f"""
            upstream origin {{ server {UPSTREAM}; keepalive 4096; keepalive_requests 1000000; }}
            server {{
                listen {UPSTREAM} backlog=4096;
                set $w {"x" * WORD_BYTES};
                return 200 "{"x" * rest}{"$w" * words}";
            }}"""
        return super().configuration(trial, proxy + more, origin + beside)

    def prepare(self, trial: Trial) -> None:
        super().prepare(trial)
        trial.server.put(IDENTITY, identity())
        trial.server.run("rm", "-f", UPSTREAM.removeprefix("unix:"))

    def least_served(self, ops: int) -> int:
        return 0
