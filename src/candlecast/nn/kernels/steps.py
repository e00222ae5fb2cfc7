"""Advances any cell by one bar, for all units of several windows. In training, each matrix has one row per window."""

from collections.abc import Iterator

from candlecast.arrays import Floats
from candlecast.nn.kernels import GATES
from candlecast.nn.kernels.cells import ACTIVATIONS, CELLS, VARIANTS, Activation, Cell, CellState, Vectors
from candlecast.nn.kernels.compiler import compile_internal
from candlecast.nn.kernels.vectors import CACHE_LINE_FLOATS, LANES, Index, Matrix, define_intrinsic


@compile_internal
def step_forward(variant: int, input_proj: Floats, recurrent_proj: Floats, states: Floats, saved: Floats) -> None:
    """Advance one bar. `states` and `saved` hold the previous bar's rows, followed by the current bar's."""
    _emit_step_forward(variant, input_proj, recurrent_proj, states[: len(recurrent_proj)], states, saved)


@compile_internal
def step_backward(
    variant: int,
    d_input_proj: Floats,
    d_recurrent_proj: Floats,
    d_state: Floats,
    carry_gradient: Floats,
    states: Floats,
    saved: Floats,
) -> None:
    _emit_step_backward(variant, d_input_proj, d_recurrent_proj, d_state, carry_gradient, states, saved)


@define_intrinsic
def _emit_step_forward(
    variant: Index, input_proj: Matrix, recurrent_proj: Matrix, units: Matrix, states: Matrix, saved: Matrix
) -> None:
    def load_projections(row: Index, unit: Index, gate_count: int) -> tuple[Vectors, Vectors]:
        indices = [(row, unit + units.columns * gate) for gate in range(gate_count)]
        return [input_proj[index] for index in indices], [recurrent_proj[index] for index in indices]

    current_row = saved.rows - units.rows  # The current bar's first row in `saved`.
    for cell, activation, gate_count in _iterate_variants(variant):
        with units.iterate_vectors() as (row, unit):
            gate_values = cell.compute_gates(activation, *load_projections(row, unit, gate_count))
            for n, value in enumerate(gate_values):
                saved[_get_saved_index(cell, current_row + row, unit, n)] = value
        with units.iterate_vectors() as (row, unit):
            gate_values = [saved[_get_saved_index(cell, current_row + row, unit, n)] for n in range(len(gate_values))]
            previous = _load_cell_state(cell, states, saved, row, unit)
            updated = cell.forward(activation, *load_projections(row, unit, gate_count), gate_values, previous)
            states[row + units.rows, unit] = updated.state
            _prefetch_cell_state(cell, states, saved, row + units.rows * 2, unit)
            for n, value in enumerate(updated.saved, len(gate_values)):
                saved[_get_saved_index(cell, current_row + row, unit, n)] = value


@define_intrinsic
def _emit_step_backward(
    variant: Index,
    d_input_proj: Matrix,
    d_recurrent_proj: Matrix,
    d_state: Matrix,
    carry_gradient: Matrix,
    states: Matrix,
    saved: Matrix,
) -> None:
    for cell, activation, gate_count in _iterate_variants(variant):
        with d_state.iterate_vectors(backwards=True) as (row, unit):
            previous, current = (
                _load_cell_state(cell, states, saved, index, unit) for index in (row, row + d_state.rows)
            )
            _prefetch_cell_state(cell, states, saved, row - d_state.rows, unit)
            gradients = cell.backward(activation, previous, current, d_state[row, unit], carry_gradient[row, unit])
            carry_gradient[row, unit] = gradients.carry_gradient
            # Gates are contiguous, so a row's last vectors overlap the next gate. This requires the reverse order.
            for gate in range(gate_count):
                index = row, unit + d_state.columns * gate
                d_input_proj[index] = gradients.input_proj[gate]
                if gradients.recurrent_proj is not gradients.input_proj:
                    d_recurrent_proj[index] = gradients.recurrent_proj[gate]


@define_intrinsic
def step_inplace(variant: Index, sums: Matrix, states: Matrix, memories: Matrix) -> None:
    """Advance one bar for prediction, with one row per unit. In `sums`, only a GRU's last gate has two projections."""

    def load_projections(unit: Index, window: Index, gate_count: int) -> tuple[Vectors, Vectors]:
        projections = [
            sums[states.rows * gate + unit, window] for gate in range(gate_count + (gate_count == GATES["gru"]))
        ]
        negative_zero = projections[0].broadcast(-0.0)  # Unlike adding 0.0, adding -0.0 compiles to no instruction.
        padding = [negative_zero] * (2 * gate_count - len(projections))
        return projections[:gate_count], padding + projections[gate_count:]

    for cell, activation, gate_count in _iterate_variants(variant):
        with states.iterate_vectors() as (unit, window):
            gate_values = cell.compute_gates(activation, *load_projections(unit, window, gate_count))
            for gate, value in enumerate(gate_values):
                sums[states.rows * gate + unit, window] = value
        with states.iterate_vectors() as (unit, window):
            input_proj, recurrent_proj = load_projections(unit, window, gate_count)
            previous = CellState(states[unit, window], [memories[unit, window]])
            updated = cell.forward(activation, input_proj, recurrent_proj, input_proj[: len(gate_values)], previous)
            states[unit, window] = updated.state
            if cell is CELLS["lstm"]:
                memories[unit, window] = updated.saved[-1]


def _iterate_variants(variant: Index) -> Iterator[tuple[Cell, Activation, int]]:
    for kind, activation in variant.switch(enumerate(VARIANTS)):
        yield CELLS[kind], ACTIVATIONS[activation], GATES[kind]


def _load_cell_state(cell: Cell, states: Matrix, saved: Matrix, row: Index, unit: Index) -> CellState:
    return CellState(states[row, unit], [saved[_get_saved_index(cell, row, unit, n)] for n in range(cell.saved_count)])


def _prefetch_cell_state(cell: Cell, states: Matrix, saved: Matrix, row: Index, unit: Index) -> None:
    """Prefetch for the next bar, since a batch's activations exceed the second-level cache."""
    states.prefetch((row, unit))
    for n in range(0, cell.saved_count, CACHE_LINE_FLOATS // LANES):
        saved.prefetch(_get_saved_index(cell, row, unit, n))


def _get_saved_index(cell: Cell, row: Index, unit: Index, n: int) -> tuple[Index, Index]:
    return row, unit * cell.saved_count + LANES * n
