"""Builds for AArch64, and runs the result under qemu."""

from programs import require

# The oldest core of each set, so that a later instruction ends the program.
CORES = {"neon": "cortex-a53", "neon-dot": "neoverse-n1"}


def gcc():
    return [require("aarch64-linux-gnu-gcc")]


def clang():
    gcc()  # for its linker and its libc
    return [require("clang"), "--target=aarch64-linux-gnu"]


def emulator(isa):
    """What goes in front of a program's command. Debian keeps the cross compiler's libraries under that prefix."""
    return [require("qemu-aarch64"), "-cpu", CORES[isa], "-L", "/usr/aarch64-linux-gnu"]
