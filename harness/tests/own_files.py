"""An experiment for a user's own server, with a file beside it."""

FILE = """
workload = "server"
variants = ["sync", "flexsc-sockets", "bigger"]
sweeps = { concurrency = 16, Gets = [1, 2] }
figure = { x = "gets", metrics = ["traps_per_op"] }
profiles.quick = { repeats = 1, seconds = 1 }

[settings]
files = ["data"]
port = 11211
command = ["memcached", "-u", "nobody", "-t", "1"]
commands.bigger = "memcached -u nobody -t 2"
load = ["pipeload", "{address}", "{port}", "{concurrency}", "{gets}", "300", "100"]
check = ["grep", "-Fx", "$(reboot); {{gets}} 'x'", "data/text"]
ops = '"ops": (\\d+)'
"""


def write(tmp_path, text=FILE):
    (tmp_path / "data").mkdir(exist_ok=True)
    (tmp_path / "data/text").write_text("$(reboot); {gets} 'x'\n")
    (tmp_path / "mine.toml").write_text(text)
    return str(tmp_path / "mine.toml")
