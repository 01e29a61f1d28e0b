"""Samples that no run made, for the tests of analysis and reports."""

import json
from dataclasses import asdict

from flexlab.abilities import Abilities

POINT = {"cores": 1, "concurrency": 256, "mitigations": "off"}
MODEL = Abilities("modelled", counts_cycles=True, simulates=True, runs_once=True)
NOISE = (0.999, 1, 1.001)


def sample(variant, ops_per_s, backend="kvm", idle=0.0, **fields):
    return {
        "format": 1,
        "experiment": "atc11-fig5",
        "backend": backend,
        "variant": variant,
        "params": POINT,
        "repeat": 0,
        "valid": True,
        "metrics": {"ops_per_s": ops_per_s, "server_idle": idle},
    } | fields


def comparison(gain, variant="flexsc", baseline="epoll", noise=0.01, **fields):
    return [
        sample(name, rate * (1 + step * noise), **fields)
        for name, rate in [(baseline, 1000), (variant, 1000 * gain)]
        for step in (-1, 0, 1)
    ]


def simulated(variant, cycles, traps=0, overhead=0, windows=NOISE, busy=1, **fields):
    def measured(cycles):
        counts = {"user_cycles": 0.2 * busy * cycles, "kernel_cycles": 0.8 * busy * cycles}
        counts |= {"user_instructions": 4000, "kernel_instructions": 8000, "traps": traps}
        counts |= {"elapsed_cycles": cycles, "profile_flexsc_cycles": overhead}
        rates = {"cycles_per_op": cycles, "ops_per_s": 2.3e9 / cycles, "server_idle": 1 - busy}
        return (
            {name: 10 * n for name, n in counts.items()}
            | rates
            | {"ops": 10, "traps_per_op": traps}
        )

    parts = {"windows": [measured(cycles * noise) for noise in windows]} if windows else {}
    return sample(variant, 0, backend="gem5") | {"metrics": measured(cycles)} | parts | fields


def store(directory, samples, **facts):
    directory.mkdir(exist_ok=True)
    if facts:
        (directory / "facts.json").write_text(json.dumps(facts))
        samples = [one | {"provenance": "facts.json"} for one in samples]
    (directory / "samples.jsonl").write_text("".join(json.dumps(s) + "\n" for s in samples))
    return directory


def store_modelled(directory, samples, **facts):
    samples = [one | {"backend": "cyclesim"} for one in samples]
    return store(directory, samples, abilities=asdict(MODEL), **facts)


def as_dicts(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
