"""From a data set's row numbers to batches on the device."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from casn.data.dataset import Dataset, FeatureTable, ImageArray, ImageFolder, TextTable
from casn.data.images.augment import augment
from casn.data.images.batched import (
    CANVAS,
    UNIFORMS,
    Draws,
    augment_batch,
    augment_one,
    canvas,
    canvas_side,
)
from casn.data.images.decode import PREPROCESSING, ImageSource
from casn.data.images.pixel_cache import PixelCache, Pixels
from casn.data.terms import TERMS
from casn.hashing import digest
from casn.models.backbones import BackboneFactory

BatchRequest = tuple[np.ndarray, int | None]
"""The rows of a batch, and a seed if its images are to be augmented."""
KEPT_BYTES = 64 * 2**20
"""For images that a run reads again unchanged: 28,000 for a small network, or 445 at 224 pixels."""
FEW_CELLS = 2**20
"""A table of no more inputs is encoded once, and a larger one batch by batch."""


class Loader(ABC):
    shape: tuple[int, ...]
    """Of one example."""
    evaluation_size: int

    def __init__(self, data: Dataset, device: torch.device) -> None:
        self.y, self.device = _as_tensor(data.y, device), device

    @abstractmethod
    def load(self, requests: Iterable[BatchRequest]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each request's inputs as floats, and its labels. It may read requests ahead."""

    def _moved(self, array: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(array), self.device)


def make_loader(
    data: Dataset, backbone: BackboneFactory | None, device: torch.device, batched: bool = False
) -> Loader:
    if isinstance(data, TextTable):
        return TermLoader(data, device)
    if not isinstance(data, ImageFolder):
        return ArrayLoader(data, device)
    assert backbone is not None, "image files need a backbone"
    return (CachedLoader if batched else FileLoader)(data, backbone.image_size, device)


class ArrayLoader(Loader):
    def __init__(self, data: FeatureTable | ImageArray, device: torch.device) -> None:
        super().__init__(data, device)
        x = data.x[:] if math.prod(data.x.shape) <= FEW_CELLS else data.x
        self.x = _as_tensor(x, device) if isinstance(x, np.ndarray) else x
        self.shape = tuple(self.x.shape[1:])
        self.evaluation_size = 1024 if len(self.shape) == 1 else 256

    def load(self, requests: Iterable[BatchRequest]) -> Iterator[tuple[Tensor, Tensor]]:
        """It takes several small batches at once, which costs little more than one."""
        waiting: list[np.ndarray] = []
        for rows, _ in requests:
            waiting.append(rows)
            if len(waiting) * len(rows) >= self.evaluation_size:
                yield from self._gathered(waiting)
                waiting = []
        if waiting:
            yield from self._gathered(waiting)

    def _gathered(self, batches: list[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        rows, sizes = np.concatenate(batches), list(map(len, batches))
        index = self._moved(rows)
        x = (
            self.x.index_select(0, index)
            if isinstance(self.x, Tensor)
            else self._moved(self.x[rows])
        )
        x = x if x.is_floating_point() else x / 255
        # Copies, as a kernel's rounding can depend on where in memory its input starts.
        for inputs, labels in zip(x.split(sizes), self.y[index].split(sizes), strict=True):
            yield inputs.clone(), labels.clone()


class TermLoader(Loader):
    shape, evaluation_size = (TERMS,), 1024

    def __init__(self, data: TextTable, device: torch.device) -> None:
        super().__init__(data, device)
        self.counts = data.terms

    def load(self, requests: Iterable[BatchRequest]) -> Iterator[tuple[Tensor, Tensor]]:
        for rows, _ in requests:
            yield sparse_batch(self.counts[rows]).to(self.device), self.y[self._moved(rows)]


def sparse_batch(matrix: Any) -> Tensor:
    """From one of SciPy's."""
    cells = matrix.tocoo()
    places = torch.from_numpy(np.stack([cells.row, cells.col])).long()
    return torch.sparse_coo_tensor(places, cells.data, cells.shape, check_invariants=True)


class ThreadedLoader(Loader):
    """Reads image files in threads, one batch ahead."""

    def __init__(self, data: ImageFolder, size: int, device: torch.device) -> None:
        super().__init__(data, device)
        self.images, self.size = data, size
        self.shape = 3, size, size
        # Small batches stay in a CPU's caches; a GPU wants large ones.
        self.evaluation_size = 128 if device.type == "cuda" else 8

    def load(self, requests: Iterable[BatchRequest]) -> Iterator[tuple[Tensor, Tensor]]:
        threads = ThreadPoolExecutor(torch.get_num_threads(), "casn-images")
        ahead: deque[tuple[np.ndarray, Callable[[], Tensor]]] = deque()

        def oldest() -> tuple[Tensor, Tensor]:
            rows, finish = ahead.popleft()
            return finish(), self.y[self._moved(rows)]

        try:
            for rows, seed in requests:
                ahead.append((rows, self._start(threads, rows.tolist(), seed)))
                if len(ahead) > 1:
                    yield oldest()
            while ahead:
                yield oldest()
        finally:
            threads.shutdown(cancel_futures=True)

    @abstractmethod
    def _start(self, threads: Executor, rows: list[int], seed: int | None) -> Callable[[], Tensor]:
        """Set the threads to work on a batch. The function waits for them, and gives the batch."""


class FileLoader(ThreadedLoader):
    """Decodes and augments each image on the host. Memory holds two batches, and `KEPT_BYTES`."""

    def __init__(self, data: ImageFolder, size: int, device: torch.device) -> None:
        super().__init__(data, size, device)
        self.kept: dict[int, np.ndarray] = {}
        self.room = KEPT_BYTES // math.prod(self.shape)

    def _start(self, threads: Executor, rows: list[int], seed: int | None) -> Callable[[], Tensor]:
        def pending(row: int, place: int) -> np.ndarray | Future[np.ndarray]:
            if seed is not None:
                return threads.submit(self._augmented, row, seed, place)
            return self.kept[row] if row in self.kept else threads.submit(self._plain, row)

        def finish() -> Tensor:
            images = [job.result() if isinstance(job, Future) else job for job in jobs]
            return self._moved(np.stack(images)) / 255

        jobs = [pending(row, place) for place, row in enumerate(rows)]
        return finish

    def _plain(self, row: int) -> np.ndarray:
        image = ImageSource.of(self.images, row).load(self.size)
        # The first to come stay. Evaluation reads in a cycle, where evicting would leave no hits.
        if len(self.kept) < self.room:
            self.kept[row] = image
        return image

    def _augmented(self, row: int, seed: int, place: int) -> np.ndarray:
        # A generator for each image, so that the number of threads changes nothing.
        rng = np.random.default_rng([seed, place])
        return augment(ImageSource.of(self.images, row).open(), self.size, rng)


class CachedLoader(ThreadedLoader):
    """Copies decoded pixels from the node's cache, and leaves augmentation to a GPU."""

    def __init__(self, data: ImageFolder, size: int, device: torch.device) -> None:
        super().__init__(data, size, device)
        self.plain = PixelCache(digest(PREPROCESSING, size))
        self.canvases = PixelCache(digest(PREPROCESSING, CANVAS, canvas_side(size)))
        self.whole_batches = device.type != "cpu"
        self.copying = torch.cuda.Stream(device) if device.type == "cuda" else None

    def _start(self, threads: Executor, rows: list[int], seed: int | None) -> Callable[[], Tensor]:
        n, size = len(rows), self.size
        on_device = seed is not None and self.whole_batches
        side = canvas_side(size) if on_device else size
        batch = self._empty(n, side, side, 3)
        slots, originals = batch.numpy(), np.empty((n, 2), int)
        uniforms = np.random.default_rng(seed or 0).random((n, UNIFORMS))

        def fill(places: range) -> None:
            for i in places:
                source = ImageSource.of(self.images, rows[i])
                if seed is None:
                    slots[i] = self._plain(source).values
                elif on_device:
                    values, originals[i] = self._canvas(source)
                    slots[i, : values.shape[0], : values.shape[1]] = values
                else:
                    slots[i] = augment_one(self._canvas(source), uniforms[i], size)

        def finish() -> Tensor:
            for job in jobs:
                job.result()
            pixels = self._copied(batch)
            if on_device:
                return augment_batch(pixels, Draws.of(uniforms, originals, size), size, self._moved)
            return pixels.permute(0, 3, 1, 2).contiguous() / 255

        parts = min(n, torch.get_num_threads())
        jobs = [threads.submit(fill, range(first, n, parts)) for first in range(parts)]
        return finish

    def _plain(self, source: ImageSource) -> Pixels:
        size = self.size
        return self.plain.get(
            source.key, lambda: Pixels(source.load(size).transpose(1, 2, 0), (size, size))
        )

    def _canvas(self, source: ImageSource) -> Pixels:
        return self.canvases.get(source.key, lambda: canvas(source.open(), self.size))

    def _empty(self, *shape: int) -> Tensor:
        # torch reuses pinned memory, and only once the copy from it has ended.
        return torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    def _copied(self, batch: Tensor) -> Tensor:
        if self.copying is None:
            return batch.to(self.device, non_blocking=True)
        # On a stream of its own, the copy runs while the GPU is still at the step before.
        training = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.copying):
            pixels = batch.to(self.device, non_blocking=True)
        training.wait_stream(self.copying)
        pixels.record_stream(training)
        return pixels


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a CPU's tensor without waiting for a GPU's queue, which takes pinned memory."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        # Arrays from Ray's object store are read-only, and we only read them.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device)
