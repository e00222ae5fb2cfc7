"""Operations on padded matrices. At these sizes, BLAS spends as long on packing and dispatch as on arithmetic."""

from numba.core import cgutils

from candlecast.arrays import Floats
from candlecast.nn.kernels.compiler import compile_internal
from candlecast.nn.kernels.vectors import (
    FLOATS,
    LANES,
    WORDS,
    Index,
    Matrix,
    Vector,
    broadcast_scalar,
    define_intrinsic,
)

# (rows, maximum vectors per row) of the tiles whose accumulators fit in registers.
_TILES = ((8, 3), (4, 4), (2, 6), (1, 16)) if LANES == 16 else ((4, 3), (2, 4), (1, 12))
_MAX_TILE_WIDTH = 16


@compile_internal
def multiply(out: Floats, start: Floats, left: Floats, right: Floats) -> None:
    """Compute `out = start + left @ right`. `start` may be one row or `out` itself, and `left` may be transposed.

    The summation order is fixed, so a window's output does not depend on the rest of its batch.
    """
    row = 0
    for height, max_width in _TILES:
        rows = (out.shape[0] - row) & -height
        column = 0
        while rows and column < out.shape[1]:
            remaining = (out.shape[1] - column + LANES - 1) // LANES
            width = (remaining + 1) // 2 if remaining == max_width + 1 else min(remaining, max_width)
            _multiply_tiles(out, start, left, right, row, rows, column, height * _MAX_TILE_WIDTH + width)
            column += width * LANES
        row += rows


@define_intrinsic
def _multiply_tiles(
    out: Matrix,
    start: Matrix,
    left: Matrix,
    right: Matrix,
    first_row: Index,
    row_count: Index,
    column: Index,
    tile: Index,
) -> None:
    builder = out.builder
    has_multiple_rows = builder.icmp_signed(">", start.rows.value, start.rows.value.type(1))
    start.row_stride *= Index(builder, builder.zext(has_multiple_rows, start.rows.value.type))
    shapes = [(height, width) for height, max_width in _TILES for width in range(1, max_width + 1)]
    for height, width in tile.switch((height * _MAX_TILE_WIDTH + width, (height, width)) for height, width in shapes):
        with row_count.loop(height) as offset:
            rows = [first_row + offset + n for n in range(height)]
            _multiply_tile(out, start, left, right, rows, [column + n * LANES for n in range(width)])


def _multiply_tile(
    out: Matrix, start: Matrix, left: Matrix, right: Matrix, rows: list[Index], columns: list[Index]
) -> None:
    builder = out.builder
    sums = {
        (row, column): cgutils.alloca_once_value(builder, start[row, column].value)
        for row in rows
        for column in columns
    }
    with left.columns.loop() as term:
        for row in rows:
            broadcast_element = left.broadcast_element(row, term)
            for column in columns:
                total = broadcast_element * right[term, column] + Vector(builder, builder.load(sums[row, column]))
                builder.store(total.value, sums[row, column])
    for index, register in sums.items():
        out[index] = Vector(builder, builder.load(register))


@define_intrinsic
def fill_zeros(matrix: Matrix) -> None:
    with matrix.iterate_vectors() as (row, column):
        matrix[row, column] = Vector(matrix.builder, FLOATS(None))


@define_intrinsic
def transpose(out: Matrix, matrix: Matrix) -> None:
    half = LANES // 2
    interleavings = [[lane + side for lane in range(first, first + half) for side in (0, LANES)] for first in (0, half)]
    with matrix.columns.loop(LANES) as column, matrix.rows.loop(LANES) as row:
        block = [matrix[row + n, column] for n in range(LANES)]
        for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles transpose a square block.
            block = [block[n].shuffle_lanes(block[n + half], lanes) for n in range(half) for lanes in interleavings]
        for n, vector in enumerate(block):
            out[column + n, row] = vector


@define_intrinsic
def apply_dropout(out: Matrix, matrix: Matrix, rate: Vector, key: Index) -> None:
    """Apply dropout. The mask is a hash of `key` and the element's index, so the backward pass recomputes it."""
    builder = out.builder
    scale = rate.broadcast(1) / (1 - rate)
    with matrix.iterate_vectors() as (row, column):
        first = builder.trunc((key + row * matrix.columns + column).value, WORDS.element)
        bits = builder.add(broadcast_scalar(builder, first), WORDS(list(range(LANES))))
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # The finaliser of MurmurHash3.
            bits = builder.xor(bits, builder.lshr(bits, WORDS([shift] * LANES)))
            bits = builder.mul(bits, WORDS([factor] * LANES))
        uniform = Vector(builder, builder.sitofp(builder.lshr(bits, WORDS([8] * LANES)), FLOATS)) * 2.0**-24
        out[row, column] = matrix[row, column] * uniform.select_where("<", rate, 0, scale)
