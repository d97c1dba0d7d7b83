"""Maps a file so that processes share its memory, and nothing that later happens to the file reaches the mapping.

A plain mapping shows every write to its file, and a truncation kills its reader. So each is held under a lease: the
kernel makes whoever would change the file wait, and signals a thread of ours, which first puts a copy in its place.
"""

from __future__ import annotations

import _thread
import ctypes
import fcntl
import mmap
import os
import queue
import signal
import struct
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import genuine, suppress

HUGE_PAGE = 2 << 20

_F_SETOWN_EX, _F_OWNER_TID, _MADV_COLLAPSE, _MREMAP_TO_ADDRESS = 15, 0, 25, 3  # Linux's, which Python does not name
_SIGNAL = signal.SIGURG  # sent to the watcher alone, and ignored by default

_leased: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()  # by descriptor
_watchers: list[int] = []  # threads that race to start one all take the first


def mapped(path: Path) -> NDArray[np.uint8] | None:
    """The file's bytes; None if there is no lease to be had, as on a file of another user."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _lease(descriptor)
        memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    except genuine(OSError, ValueError, RuntimeError):  # the last two for an empty file, and for no more threads
        os.close(descriptor)
        return None
    weakref.finalize(memory, _close, descriptor).atexit = False
    _leased[descriptor] = memory
    _give_way()  # the signal may have come already
    # At batch 1 the TLB limits how fast weights stream. The first is for pages that are still to be read from disk,
    # and the second joins those that the page cache has in small pieces.
    for advice in mmap.MADV_HUGEPAGE, _MADV_COLLAPSE:
        with suppress(OSError):
            memory.madvise(advice)
    return np.frombuffer(memory, np.uint8)


def _lease(descriptor: int) -> None:
    if not _watchers:
        started: queue.SimpleQueue[int] = queue.SimpleQueue()
        _thread.start_new_thread(_watch, (started, _thread.get_native_id()))
        _watchers.append(started.get())
    if not _watchers[0]:
        raise OSError("no thread can wait for a signal")
    fcntl.fcntl(descriptor, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, _watchers[0]))
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, _SIGNAL)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)


def _watch(started: queue.SimpleQueue[int], starter: int) -> None:
    if _thread.get_native_id() == starter:  # a green thread, as under gevent, whose wait would stop all others
        return started.put(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    started.put(_thread.get_native_id())
    while True:
        signal.sigwait([_SIGNAL])
        _give_way()


def _give_way() -> None:
    """To whoever waits to change a file."""
    for reference in _leased.valuerefs():
        descriptor = reference.key
        if (memory := reference()) is not None and fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK:
            _detach(descriptor, memory)


def _detach(descriptor: int, memory: mmap.mmap) -> None:
    """Moves a copy to the mapping's address. That is one step to a thread that is reading it."""
    if _leased.pop(descriptor, None) is None:
        return
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(len(memory))
    libc.mmap.restype = ctypes.c_void_p
    address = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    copy = ctypes.c_void_p(libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0)))
    if copy.value != ctypes.c_void_p(-1).value:
        libc.madvise(copy, size, mmap.MADV_HUGEPAGE)
        ctypes.memmove(copy, address, size.value)
        libc.mremap(copy, size, size, _MREMAP_TO_ADDRESS, address)
        _release(descriptor)


def _release(descriptor: int) -> None:
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _close(descriptor: int) -> None:
    _release(descriptor)  # a forked child's mapping would keep the lease alive, with nobody to answer for it
    os.close(descriptor)


def _lease_again() -> None:
    """A forked child has neither the watcher nor leases of its own."""
    _watchers.clear()
    for descriptor, memory in list(_leased.items()):
        try:
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        except genuine(OSError):
            own = os.open(os.devnull, os.O_RDONLY)  # which takes no lease
        os.dup2(own, descriptor, inheritable=False)
        os.close(own)
        try:
            _lease(descriptor)
        except genuine(OSError, RuntimeError):
            _detach(descriptor, memory)


os.register_at_fork(after_in_child=_lease_again)
