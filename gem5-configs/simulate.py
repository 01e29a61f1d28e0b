"""A server and a client, joined by Ethernet, that run only when the harness says so.

    gem5 --listener-mode=on simulate.py SETTINGS.json FD

FD is a socket. Each line that comes on it is a JSON list: a method of `Simulation`, and its
arguments. The answer is a line with {"result": ...} or {"error": ...}.
"""

import json
import os
import socket
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import _m5
import m5
from m5 import objects as g

import cores
import pc
from modes import EVENTS, CoreAccount, transition_stops
from probes import Probe
from settings import Settings

# These marks are as in userspace/pollution/flexmark.h. A lower mark is the number of a region.
WARM, OFF = 0xFE, 0xFF
TIME_IS_UP = "simulate() limit reached"
PROBE_STOPPED = "simpoint starting point found"
MARKED = "workbegin"
# How often `run` checks its limits: every 10 µs, or every 1 µs once it is within NEAR_* of one.
FAR_TICKS, NEAR_TICKS = 10**7, 10**6
NEAR_MESSAGES, NEAR_INSTRUCTIONS = 48, 50_000
# A NIC counts one of these just before it writes a descriptor back, which takes under 1 µs.
CARD_EVENTS = ("rxPackets", "rxTcpChecksums", "rxUdpChecksums", "txPackets")
QUIET_TICKS = 10**6


class Simulation:
    def __init__(self, settings: Settings) -> None:
        restored = settings["checkpoint"] is not None
        self._root = root = g.Root(full_system=True)
        root.server = pc.build(settings, settings["server"], settings["disk"], 1, cached=restored)
        root.client = pc.build(
            settings, settings["client"], settings["client_disk"], 2, cached=False
        )
        # The link has ten times the papers' speed, since a simulated server could fill theirs.
        root.link = g.EtherLink(speed="10Gbps", delay="10us")
        root.link.int0, root.link.int1 = root.server.nic.interface, root.client.nic.interface

        self._accounts: list[CoreAccount] = []
        if restored:
            self._cores = cores.add_server(root.server, settings)
            self._clients = cores.add_client(root.client, settings)
            stop_at = transition_stops(settings)
            self._accounts = [CoreAccount(core, settings, stop_at) for core in self._cores]
        else:
            self._cores = cores.add_for_boot(root.server, settings["server"]["cores"])
            self._clients = cores.add_for_boot(root.client, settings["client"]["cores"])
        self._sends = settings["addresses"]["send"]
        self._senders = [Probe(core.fast, "sends", self._sends, []) for core in self._clients]

        m5.instantiate(settings["checkpoint"])
        for account in self._accounts:
            account.bind(root.server)
        self._card_events = [
            system.nic.resolveStat(f"EtherDevice.{name}")
            for system in (root.server, root.client)
            for name in CARD_EVENTS
        ]
        self._card_events_seen = 0
        self._cpu = "fast"
        self._region: int | None = None
        self._region_began = 0
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._sample_ticks = 0
        self._timeline: list[tuple[str, int, int]] = []
        self._read = settings["readings"] if settings["trace_functions"] else []
        self._reading_ticks = settings["reading_ticks"]
        # For each region and core, rows of a tick and the values of `_read` at that tick.
        self._readings: dict[int, list[list[list[int]]]] = defaultdict(
            lambda: [[] for _ in self._accounts]
        )

    def _follow_modes(self) -> None:
        for account in self._accounts:
            account.follow(self._cpu, self._region)

    def _sample(self) -> None:
        """Adds the first core's mode, user cycles and user instructions to the timeline."""
        if self._sample_ticks and self._region is not None:
            account = self._accounts[0]
            account.settle(self._region)
            user = account.regions[self._region]["user"]
            cycles, instructions = (
                user["detailed.numCycles"],
                user["detailed.commitStats0.numInsts"],
            )
            self._timeline.append((account.mode, cycles, instructions))

    def _take_readings(self) -> None:
        if self._read and self._region is not None:
            for account, readings in zip(self._accounts, self._readings[self._region], strict=True):
                readings.append([m5.curTick(), *map(account.statistic, self._read)])

    def _messages(self) -> int:
        return sum(probe.count(self._sends) for probe in self._senders)

    def _instructions(self) -> int:
        return sum(account.instructions() for account in self._accounts)

    def _next_stop(self, messages: int | None, instructions: int | None) -> list[int]:
        """Returns the ticks until each limit or reading needs a check. 0 ends the run."""
        ticks = []
        for limit, count, near in [
            (messages, self._messages, NEAR_MESSAGES),
            (instructions, self._instructions, NEAR_INSTRUCTIONS),
        ]:
            if limit is not None:
                left = limit - count()
                ticks.append(0 if left <= 0 else NEAR_TICKS if left < near else FAR_TICKS)
        if self._region is not None:
            ticks += filter(None, [self._sample_ticks, self._reading_ticks if self._read else 0])
        return ticks

    def run(
        self, ticks: int, messages: int | None = None, instructions: int | None = None
    ) -> dict[str, Any]:
        """Runs for `ticks`, or until the client's messages or server's instructions hit a limit."""
        end = m5.curTick() + ticks
        while (step := min([end - m5.curTick(), *self._next_stop(messages, instructions)])) > 0:
            event = m5.simulate(step)
            self._follow_modes()
            self._sample()
            self._take_readings()
            if event.getCause() == MARKED:
                self.mark(event.getCode())
            elif event.getCause() not in (TIME_IS_UP, PROBE_STOPPED):
                raise ValueError(f"gem5 stopped: {event.getCause()}")

        cpus = [core.fast for core in (*self._cores, *self._clients)]
        return {
            "tick": m5.curTick(),
            "cpu": self._cpu,
            "fast_instructions": sum(cpu.totalInsts() for cpu in cpus),
            "detailed_instructions": sum(
                core.detailed.totalInsts() for core in self._cores if self._accounts
            ),
            "messages": self._messages(),
            "server_instructions": self._instructions(),
            "passed": {
                kind: [account.passed(kind) for account in self._accounts]
                for kind in ("call_entry", *EVENTS)
            },
        }

    def _end_region(self) -> None:
        for account in self._accounts:
            account.settle(self._region)
        if self._region is not None:
            self._spans[self._region].append((self._region_began, m5.curTick()))
        self._region = None

    def mark(self, mark: int) -> None:
        self._end_region()
        if (cpu := "fast" if mark == OFF else "detailed") != self._cpu:
            pairs = [(getattr(core, self._cpu), getattr(core, cpu)) for core in self._cores]
            m5.switchCpus(self._root.server, pairs, verbose=False)
            # The old CPUs ran on while they drained.
            self._follow_modes()
            self._end_region()
            self._cpu = cpu
        if mark < WARM:
            self._region, self._region_began = mark, m5.curTick()
            self._take_readings()

    def mark_under_load(self, mark: int) -> None:
        """Applies a mark, but first lets the NICs go quiet if the mark switches CPUs.

        A switch drains every device, and a NIC between two write-backs never finishes draining.
        """
        while (mark == OFF) != (self._cpu == "fast"):
            events = sum(int(statistic.total) for statistic in self._card_events)
            if events == self._card_events_seen:
                break
            self._card_events_seen = events
            self.run(QUIET_TICKS)
        self.mark(mark)

    def take(self, region: int) -> dict[str, Any]:
        """What has been counted in a region that has ended."""
        return {
            "spans": self._spans.pop(region, []),
            "cores": [account.regions.pop(region, {}) for account in self._accounts],
            "readings": self._readings.pop(region, []),
        }

    def sample_every(self, ticks: int) -> None:
        self._sample_ticks = ticks

    def take_timeline(self) -> list[tuple[str, int, int]]:
        timeline, self._timeline = self._timeline, []
        return timeline

    def checkpoint(self, directory: str) -> None:
        m5.checkpoint(directory)


def main() -> None:
    # At the default level, gem5 would log a line for each slice of time.
    _m5.core.setLogLevel(_m5.core.LogLevel.WARN)
    with socket.socket(fileno=int(sys.argv[2])).makefile("rw") as channel:

        def answer(**reply: Any) -> None:
            print(json.dumps(reply), file=channel, flush=True)

        try:
            simulation = Simulation(json.loads(Path(sys.argv[1]).read_text()))
            answer(result=None)
            for line in channel:
                method, *arguments = json.loads(line)
                answer(result=getattr(simulation, method)(*arguments))
        except ValueError as error:
            answer(error=str(error))
    # Skips gem5's dump of every statistic, which nothing reads.
    os._exit(0)


main()
