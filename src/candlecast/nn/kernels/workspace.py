"""The training buffers of a layer stack for one batch shape, and the table through which kernels address them.

A batch is split into shards of windows, which threads process independently. The split depends only on the batch size,
so results are bit-identical for any thread count. In a shard's matrices, row `bar * rows + window` holds one window at
one bar.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from candlecast.arrays import Floats
from candlecast.nn.kernels import GATES, Layout
from candlecast.nn.kernels.cells import CELLS, VARIANTS
from candlecast.nn.kernels.vectors import CACHE_LINE_FLOATS, LANES

_VIEW = numba.float32[:, :]
_SHARD_WINDOWS = 16  # Fills the matrix multiplication tiles.
_MAX_SHARD_COUNT = 8  # Each shard has its own copy of the gradient.
_CHUNK_ROWS = 128  # Rows whose input and gradient products are batched outside the loop over bars.
_MIN_PARALLEL_MULTIPLICATIONS = 1_500_000  # Per forward pass. Below this, waking a thread costs more than it saves.

_MATRICES = (
    "weights",  # Rows: inputs, units, input bias, state bias. Columns: gate x unit.
    "input_weights_back",  # Transposed copies.
    "state_weights_back",
    "gradient",  # Same layout as `weights`.
    "inputs",
    "states",  # Begins with a bar of zeros, as does `saved`.
    "saved",  # Within a row, the saved activations of one vector of units are contiguous.
    "outputs",  # The states after dropout.
    "input_proj",  # For one chunk of bars. The backward pass stores their gradients here.
    "recurrent_proj",
    "output_gradient",  # Overwritten chunk by chunk with the gradient of the layer's inputs.
    "carry_gradient",
    "ones",
)
LAYER = np.dtype(
    [(name, np.intp, 5) for name in _MATRICES]
    + [(name, np.intp) for name in ("variant", "rows", "chunk", "size")]
    + [("dropout", np.float64)]
)
"""One layer's record.

Each matrix is stored as its address, shape and strides. `rows` counts a shard's windows, `chunk` a chunk's bars and
`size` the stored weights.
"""


class Workspace:
    """The buffers for batches of `batch_size` windows of `window` bars, on at most `thread_count` threads."""

    def __init__(self, layout: Layout, batch_size: int, window: int, thread_count: int) -> None:
        self.rows = _choose_shard_rows(batch_size)
        self.shard_count = math.ceil(batch_size / self.rows)
        self.worker_count = choose_worker_count(layout, batch_size * window, min(thread_count, self.shard_count))
        self.table = np.zeros(len(layout.widths), LAYER)
        self._buffers: list[Floats] = []  # The table holds only their addresses.
        self._allocate_buffers(layout, window)

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Call `kernel` on the table. The bound method keeps the buffers alive, which the table alone does not."""
        kernel(self.table, *arguments)

    def _allocate_buffers(self, layout: Layout, window: int) -> None:
        rows, slot_count, gate_count, max_width = self.rows, self.shard_count, GATES[layout.kind], max(layout.widths)
        chunk = max(1, min(window, _CHUNK_ROWS // rows))
        gate_columns = gate_count * max_width + LANES  # The last gate's last vector may be unaligned.
        shared = {
            "input_proj": self._allocate(self.worker_count, chunk * rows, gate_columns),
            "recurrent_proj": self._allocate(self.worker_count, chunk * rows, gate_columns),
            "output_gradient": self._allocate(self.worker_count, window * rows, max(max_width, layout.inputs)),
            "carry_gradient": self._allocate(self.worker_count, rows, max_width),
            "ones": self._allocate(1, 1, chunk * rows),
        }
        shared["ones"][:] = 1
        inputs = self._allocate(slot_count, window * rows, layout.inputs)
        for layer, width, dropout in zip(self.table, layout.widths, layout.dropouts, strict=True):
            input_count, units = inputs.shape[2], gate_count * width
            states = self._allocate(slot_count, (window + 1) * rows, width)
            saved_count = CELLS[layout.kind].saved_count * _round_up(width, LANES)
            buffers = {
                "weights": self._allocate(1, input_count + width + 2, units),
                "input_weights_back": self._allocate(1, units, input_count),
                "state_weights_back": self._allocate(1, units, width),
                "gradient": self._allocate(slot_count, input_count + width + 2, units),
                "inputs": inputs,
                "states": states,
                "saved": self._allocate(slot_count, (window + 1) * rows, saved_count),
                "outputs": self._allocate(slot_count, window * rows, width) if dropout else states[:, rows:],
            }
            for name, buffer in (shared | buffers).items():
                layer[name] = buffer.ctypes.data, *buffer.shape[1:], *buffer.strides[:2]
            layer["variant"] = VARIANTS.index((layout.kind, layout.activation))
            layer["rows"], layer["chunk"], layer["dropout"] = rows, chunk, dropout
            layer["size"] = (input_count + width + 1) * units + (width if layout.kind == "gru" else 0)
            inputs = buffers["outputs"]

    def _allocate(self, slot_count: int, rows: int, columns: int) -> Floats:
        """Allocate zeros with cache-aligned rows, padded for vector accesses past the last row and column."""
        line_count = math.ceil(columns / CACHE_LINE_FLOATS)
        line_count += line_count % 4 == 0  # Otherwise a column would map to only a few cache sets.
        self._buffers.append(allocate_aligned((slot_count, rows + LANES, line_count * CACHE_LINE_FLOATS)))
        return self._buffers[-1][:, :rows, :columns]


def allocate_aligned(shape: tuple[int, ...]) -> Floats:
    """Return float32 zeros that start on a cache line."""
    memory = np.zeros(math.prod(shape) + CACHE_LINE_FLOATS, np.float32)
    first = -memory.ctypes.data // 4 % CACHE_LINE_FLOATS
    return memory[first : first + math.prod(shape)].reshape(shape)


def choose_worker_count(layout: Layout, bar_count: int, max_count: int) -> int:
    """Return `max_count`, or 1 for a small batch. `bar_count` is the total over the batch's windows."""
    weight_count = sum(GATES[layout.kind] * b * (a + b) for a, b in pairwise((layout.inputs, *layout.widths)))
    return max_count if bar_count * weight_count > _MIN_PARALLEL_MULTIPLICATIONS else 1


def _choose_shard_rows(batch_size: int) -> int:
    """Return the windows per shard. The shard count is even to match cores, and the row count to match tiles."""
    if batch_size <= 1:
        return 1
    if batch_size <= _SHARD_WINDOWS // 2:
        return _round_up(batch_size, 2)
    shard_count = min(2 * max(batch_size // (2 * _SHARD_WINDOWS), 1), _MAX_SHARD_COUNT)
    return _round_up(math.ceil(batch_size / shard_count), 2)


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


@intrinsic  # type: ignore[untyped-decorator]
def get_matrix(typing: Any, entry: Any, slot: Any) -> Any:
    """In a kernel, `get_matrix(layer.states, slot)` returns one shard's or worker's buffer as a 2-D array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(entry)(context, builder, values[0]).data
        address, rows, columns, slot_stride, row_stride = (
            builder.load(cgutils.gep(builder, fields, n)) for n in range(5)
        )
        address = builder.add(address, builder.mul(slot_stride, values[1]))
        return _build_view(context, builder, address, [rows, columns], row_stride)

    return _VIEW(entry, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def reshape_flat(typing: Any, flat: Any, rows: Any, columns: Any) -> Any:
    """In a kernel, return the start of `flat` as a 2-D array. Numba's `reshape` requires reference counts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = values[2].type
        address = builder.ptrtoint(context.make_array(flat)(context, builder, values[0]).data, integer)
        return _build_view(context, builder, address, list(values[1:]), builder.mul(values[2], integer(4)))

    return _VIEW(flat, numba.intp, numba.intp), generate


def _build_view(context: Any, builder: Any, address: Any, shape: list[Any], row_stride: Any) -> Any:
    array, item_size = context.make_array(_VIEW)(context, builder), address.type(4)
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=[row_stride, item_size], itemsize=item_size, meminfo=None
    )
    return array._getvalue()
