"""Feeds instructions to cyclesim's timing model, without a guest."""

import ctypes
import functools
import random
from ctypes import c_char_p, c_int, c_uint8, c_uint32, c_uint64, c_void_p

from flexlab.backends import cyclesim
from flexlab.backends.cyclesim.control import SLOTS_PER_CYCLE
from flexlab.build import simulators
from flexlab.model import hardware

LINE, PAGE, CODE, DATA = 64, 4096, 0x10_0000, 0x4000_0000
# Linux maps all memory here with large pages, so that the TLB plays no part.
DIRECT_MAP = 0xFFFF_8880_0000_0000

ADD = {"rax": "48 01 d8", "rcx": "48 01 d9", "rdx": "48 01 da", "rsi": "48 01 de"}
MULTIPLY = "48 0f af c3"  # rax by rbx
CHASE = "48 8b 00"  # rax from (rax)
LOAD = "48 8b 03"  # rax from (rbx)
STORE = "48 89 03"
LOCKED_ADD = "f0 48 01 03"
COPY = "f3 48 a5"
BRANCH, CALL, RETURN = "75 10", "e8 00 00 00 00", "c3"
TRAP = ("0f 05", "0f 01 f8", "0f 01 f8", "48 0f 07")  # syscall, swapgs twice, sysret


class Op(ctypes.Structure):
    _fields_ = [("address", c_uint64), ("rest", c_uint8 * 24)]


class Options(ctypes.Structure):
    _fields_ = [("count", c_int), ("words", ctypes.POINTER(c_char_p))]


@functools.cache
def library():
    model = ctypes.CDLL(str(simulators.build() / "libmodel.so"))
    for function in (model.model_create, model.core_create, model.processor_read):
        function.restype = c_void_p
    return model


def changed(machine, **changes):
    return hardware.validated(hardware.merged(machine.model_dump(), changes), "a test")


class Core:
    def __init__(self, machine, beside=None):
        shapes = [2, *cyclesim.geometry(machine)]
        geometry = (c_uint32 * len(shapes))(*shapes)
        self.caches = beside.caches if beside else c_void_p(library().model_create(geometry))
        words = [f"{key}={value}".encode() for key, value in cyclesim.keys(machine).items()]
        self.options = Options(len(words), (c_char_p * len(words))(*words))
        self.core = c_void_p(library().core_create(self.caches, bool(beside), self.processor()))
        self.ops = {}

    def processor(self):
        return c_void_p(library().processor_read(ctypes.byref(self.options)))

    def decoded(self, code):
        if code not in self.ops:
            op, raw = self.ops.setdefault(code, Op()), bytes.fromhex(code)
            library().op_decode(ctypes.byref(op), self.processor(), raw, ctypes.c_size_t(len(raw)))
        return self.ops[code]

    @property
    def slots(self):
        return c_uint64.from_address(self.core.value).value

    def run(self, code, at=CODE, then=None, load=None, store=None, base=DIRECT_MAP):
        op = self.decoded(code)
        op.address = at
        library().core_begin(self.core, ctypes.byref(op))
        for frame, stores in ((load, False), (store, True)):
            if frame is not None:
                library().core_access(self.core, c_uint64(base + frame), c_uint64(frame), 8, stores)
        library().core_end(self.core, c_uint64(at + len(code.split()) if then is None else then))

    def cost(self, step, items=range(2000), passes=2):
        """In cycles for each item, the last time through."""
        for _ in range(passes):
            began = self.slots
            for item in items:
                step(self, item)
        return (self.slots - began) / SLOTS_PER_CYCLE / len(items)


def scattered(size, spacing=LINE):
    places = list(range(DATA, DATA + size, spacing))
    random.Random(1).shuffle(places)
    return places


def chase(core, place):
    core.run(CHASE, load=place)
