"""SIMD arithmetic for kernels, written as Python that emits LLVM IR during Numba's compilation.

LLVM's auto-vectoriser handles neither rows as short as a gate nor the register tiles of a matrix product.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8
"""Floats per vector. AVX2 has 16 registers of 8 floats, and ARM's 32 registers of 4 are used in pairs."""

CACHE_LINE_FLOATS = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)


class Index:
    """An LLVM integer whose value is known only at run time."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, operation: Any, other: Index | int) -> Index:
        operand = other.value if isinstance(other, Index) else self.value.type(other)
        return Index(self.builder, operation(self.value, operand))

    def __add__(self, other: Index | int) -> Index:
        return self._apply(self.builder.add, other)

    def __sub__(self, other: Index | int) -> Index:
        return self._apply(self.builder.sub, other)

    def __mul__(self, other: Index | int) -> Index:
        return self._apply(self.builder.mul, other)

    def round_up_to_lanes(self) -> Index:
        """Round up to a multiple of `LANES`."""
        return (self + (LANES - 1))._apply(self.builder.and_, -LANES)

    @contextmanager
    def loop(self, step: int = 1) -> Iterator[Index]:
        """Emit a loop that runs the block for each value of `range(0, self, step)`."""
        integer = self.value.type
        with cgutils.for_range_slice(self.builder, integer(0), self.value, integer(step)) as (index, _):
            yield Index(self.builder, index)

    def switch[Case](self, cases: Iterable[tuple[int, Case]]) -> Iterator[Case]:
        """Yield each case. The code emitted for it runs only if this integer equals the case's number."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(self.value, end)
        for number, case in cases:
            block = self.builder.append_basic_block()
            switch.add_case(number, block)
            self.builder.position_at_end(block)
            yield case
            self.builder.branch(end)
        self.builder.position_at_end(end)


class Vector:
    """A vector of `LANES` floats. Multiplications and additions may be fused, and NaN propagates."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def broadcast(self, other: Vector | float) -> Vector:
        return other if isinstance(other, Vector) else Vector(self.builder, FLOATS([float(other)] * LANES))

    def _apply(self, operation: Any, other: Vector | float) -> Vector:
        return Vector(self.builder, operation(self.value, self.broadcast(other).value, flags=("contract",)))

    def __add__(self, other: Vector | float) -> Vector:
        return self._apply(self.builder.fadd, other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._apply(self.builder.fsub, other)

    def __rsub__(self, other: float) -> Vector:
        return self.broadcast(other) - self

    def __mul__(self, other: Vector | float) -> Vector:
        return self._apply(self.builder.fmul, other)

    def __truediv__(self, other: Vector) -> Vector:
        return self._apply(self.builder.fdiv, other)

    def __abs__(self) -> Vector:
        bits = self.builder.and_(self.builder.bitcast(self.value, WORDS), WORDS([2**31 - 1] * LANES))
        return Vector(self.builder, self.builder.bitcast(bits, FLOATS))

    def select_where(
        self, comparison: str, bound: Vector | float, then: Vector | float, otherwise: Vector | float
    ) -> Vector:
        mask = self.builder.fcmp_ordered(comparison, self.value, self.broadcast(bound).value)
        return Vector(
            self.builder, self.builder.select(mask, self.broadcast(then).value, self.broadcast(otherwise).value)
        )

    def clamp_min(self, bound: float) -> Vector:
        return self.select_where("<", bound, bound, self)

    def clamp_max(self, bound: float) -> Vector:
        return self.select_where(">", bound, bound, self)

    def split_power(self, factor: float) -> tuple[Vector, Vector]:
        """Return 2^n and `factor * self - n`, where n is `factor * self` rounded. n must be within [-126, 126]."""
        rounding_constant = 1.5 * 2**23 + 127  # Adding it leaves n plus the exponent bias in the low bits.
        product = self * factor
        rounded = product + rounding_constant
        bits = self.builder.shl(self.builder.bitcast(rounded.value, WORDS), WORDS([23] * LANES))
        return Vector(self.builder, self.builder.bitcast(bits, FLOATS)), product - (rounded - rounding_constant)

    def shuffle_lanes(self, other: Vector, lanes: list[int]) -> Vector:
        """Return the `lanes` of the concatenation of `self` and `other`."""
        return Vector(self.builder, self.builder.shuffle_vector(self.value, other.value, WORDS(lanes)))


def broadcast_scalar(builder: Any, scalar: Any) -> Any:
    """Return an LLVM vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, WORDS.element(0)), empty, WORDS(None))


class Matrix:
    """A 2-D float32 array. Vector accesses overrun the end of a row, so the buffer must be padded (see `workspace`)."""

    def __init__(self, builder: Any, array: Any) -> None:
        self.builder = builder
        self.rows, self.columns = (Index(builder, size) for size in cgutils.unpack_tuple(builder, array.shape))
        self.row_stride, self._stride = (Index(builder, size) for size in cgutils.unpack_tuple(builder, array.strides))
        self._data = builder.bitcast(array.data, cgutils.voidptr_t)

    def _get_pointer(self, offset: Index, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(self._data, [offset.value]), kind.as_pointer())

    def __getitem__(self, index: tuple[Index, Index]) -> Vector:
        pointer = self._get_pointer(self.row_stride * index[0] + index[1] * 4, FLOATS)
        return Vector(self.builder, self.builder.load(pointer, align=4))

    def __setitem__(self, index: tuple[Index, Index], vector: Vector) -> None:
        self.builder.store(vector.value, self._get_pointer(self.row_stride * index[0] + index[1] * 4, FLOATS), align=4)

    def prefetch(self, index: tuple[Index, Index]) -> None:
        """Start loading the cache line of `index`, which may be out of bounds, into the second-level cache."""
        pointer, word = self._get_pointer(self.row_stride * index[0] + index[1] * 4, ir.IntType(8)), WORDS.element
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, word(0), word(2), word(1)])  # read, moderate locality, data

    def broadcast_element(self, row: Index, column: Index) -> Vector:
        """Return one element in every lane. This is the only method that supports transposed matrices."""
        pointer = self._get_pointer(self.row_stride * row + self._stride * column, FLOATS.element)
        return Vector(self.builder, broadcast_scalar(self.builder, self.builder.load(pointer)))

    @contextmanager
    def iterate_vectors(self, backwards: bool = False) -> Iterator[tuple[Index, Index]]:
        """Emit a loop over all vectors, row by row, so that a row's addresses are computed once."""
        end = self.columns.round_up_to_lanes()
        with self.rows.loop() as row, end.loop(LANES) as column:
            yield (self.rows - 1 - row, end - LANES - column) if backwards else (row, column)


def define_intrinsic(emit: Callable[..., None]) -> Any:
    """Make `emit` callable from kernels. It receives arrays as `Matrix`, integers as `Index` and floats as `Vector`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def wrap(kind: Any, value: Any) -> Matrix | Index | Vector:
            if isinstance(kind, numba.types.Array):
                return Matrix(builder, context.make_array(kind)(context, builder, value))
            if isinstance(kind, numba.types.Integer):
                return Index(builder, context.cast(builder, value, kind, numba.intp))
            return Vector(builder, broadcast_scalar(builder, context.cast(builder, value, kind, numba.float32)))

        emit(*map(wrap, signature.args, values, strict=True))
        return context.get_dummy_value()

    def resolve_types(context: Any, *kinds: Any) -> Any:
        return numba.void(*kinds), generate

    parameters = [inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)]
    resolve_types.__signature__ = inspect.Signature([*parameters, *inspect.signature(emit).parameters.values()])  # type: ignore[attr-defined]
    return intrinsic(resolve_types)
