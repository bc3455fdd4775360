"""Data-parallel training: one process alone, or the MPI ranks that mpiexec started."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from ..errors import XLNetError, XLNetWarning, import_extra
from ..spec.arrays import Array
from ..text import readers

Value = TypeVar("Value")
# What MPICH and Slurm, and Open MPI, tell each process. A PMIx launcher gives only the rank.
_SIZES, _PMIX = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"), "PMIX_RANK"
PIECE = 2**26  # numbers in one message, since MPI counts in 32 bits


class Stopped(KeyboardInterrupt):
    """All ranks stop after the same step, so none has to be killed."""


class Ranks:
    """One process. Every rank must call the methods that communicate, in the same order."""

    index, count = 0, 1

    @property
    def leads(self) -> bool:
        """The first rank alone writes, reports and evaluates."""
        return self.index == 0

    def own(self, batches: int) -> range:
        """The same at every step, so that a row's memory stays with its rank."""
        return range(self.index, batches, self.count)

    def add_up(self, values: Array) -> None:
        """Replace the values by their sum over the ranks."""

    def totals(self, *numbers: float) -> list[float]:
        values = np.array(numbers, np.float64)
        self.add_up(values)
        return [float(value) for value in values]

    def gather(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """On the first rank, the arrays of all ranks, in the host's memory."""
        return {name: np.asarray(array) for name, array in arrays.items()}

    def from_first(self, value: Value) -> Value:
        return value


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD
        self.index, self.count = self._world.rank, self._world.size

    def add_up(self, values: Array) -> None:
        for piece in _pieces(values):
            self._world.Allreduce(self._mpi.IN_PLACE, piece)

    def gather(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        found = super().gather(arrays)
        kinds = self._world.gather({name: (x.shape, x.dtype) for name, x in found.items()})
        for array in () if self.leads else found.values():
            for piece in _pieces(np.ascontiguousarray(array)):
                self._world.Send(piece, 0)
        for rank in range(1, self.count) if self.leads else ():
            for name, kind in kinds[rank].items():
                found[name] = np.empty(*kind)
                for piece in _pieces(found[name]):
                    self._world.Recv(piece, rank)
        return found

    def from_first(self, value: Value) -> Value:
        shared: Value = self._world.bcast(value)
        return shared


def _pieces(array: Array) -> list[Array]:
    return np.split(array.reshape(-1), range(PIECE, array.size, PIECE))


def leads() -> bool:
    """Whether this process is the first rank, or alone."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is None or not mpi.Is_initialized() or mpi.COMM_WORLD.rank == 0


def _mpi(launched: int) -> Any:
    """Slurm may set a rank for a lone process too, which must run without mpi4py."""
    if launched == 1 and _PMIX not in os.environ:
        return None
    try:
        return import_extra("mpi4py.MPI", "mpi", "Training under mpiexec")
    except (XLNetError, RuntimeError) as error:  # the second if mpi4py finds no MPI library
        tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
        if (launched, os.environ.get(_PMIX), tasks) == (1, "0", "1"):
            return None
        if isinstance(error, XLNetError):
            raise
        raise XLNetError(
            "mpi4py finds no MPI library. Load the cluster's, or install mpich."
        ) from error


@contextmanager
def joined() -> Iterator[Ranks]:
    """The other ranks wait here until `open_run` has made the folder, so a mistake is told once."""
    launched = max(int(os.environ.get(name, 1)) for name in _SIZES)
    if (mpi := _mpi(launched)) is None:
        yield Ranks()
        return
    ranks = MpiRanks(mpi)
    if ranks.count < launched:
        raise XLNetError(
            f"{launched} processes were started, but MPI sees {ranks.count}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    try:
        if ranks.leads:
            yield ranks
            return
        ranks.from_first(None)
        with _silence():
            yield ranks
    except Stopped:
        raise
    except BaseException:
        # The others would wait for this rank for ever. It ends the job as it exits.
        import_module("mpi4py.run").set_abort_status(2)
        raise


@contextmanager
def _silence() -> Iterator[None]:
    """The first rank has said it all."""
    was_off, readers.LOG.disabled = readers.LOG.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=XLNetWarning):
            yield
    finally:
        readers.LOG.disabled = was_off
