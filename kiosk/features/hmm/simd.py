"""Sixteen floats as one machine vector, for numba.

numba does not vectorise a 16x16 product that sits inside a recursion. These intrinsics emit vector IR,
which LLVM lowers to the processor's instruction set (AVX-512, AVX2 or NEON).
Arrays must be C-contiguous float32 with rows of 16; `row` indexes those rows and is not bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import pack_array
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX = ir.IntType(32)
_FUSE = ("contract",)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_NUMBA_VECTOR = _VectorType("lanes16")
register_model(_VectorType)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, _LLVM_VECTOR)
)


def _get_row_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, value_type: Any = _LLVM_VECTOR
) -> Any:
    """Return a pointer to row `arguments[1]` of the array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(array.data, value_type.as_pointer()), [arguments[1]])


def _shuffle_lanes(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANE_COUNT), order))


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    return _shuffle_lanes(
        builder, builder.insert_element(_LLVM_VECTOR(None), scalar, _INDEX(0)), [0] * LANE_COUNT
    )


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, arguments), align=4)

    return _NUMBA_VECTOR(array, types.intp), generate_code


@intrinsic
def prefetch_row(_: Any, array: Any, row: Any) -> Any:
    """Prefetch 64 bytes into the cache. An out-of-bounds `row` is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(
            _get_row_pointer(context, builder, signature, arguments), ir.IntType(8).as_pointer()
        )
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        prefetch_function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        builder.call(prefetch_function, [pointer, _INDEX(0), _INDEX(2), _INDEX(1)])  # read, L2, data cache

    return types.void(array, types.intp), generate_code


@intrinsic
def load_bytes(_: Any, array: Any, row: Any) -> Any:
    """Load a row of a uint8 array, converted to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_row_pointer(
            context, builder, signature, arguments, ir.VectorType(ir.IntType(8), LANE_COUNT)
        )
        return builder.uitofp(builder.load(pointer, align=1), _LLVM_VECTOR)

    return _NUMBA_VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, row: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_row_pointer(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _NUMBA_VECTOR), generate_code


@intrinsic
def load_matrix(_: Any, array: Any) -> Any:
    """Load all sixteen rows, which can then stay in registers."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = (
            _get_row_pointer(context, builder, signature, (arguments[0], _INDEX(row)))
            for row in range(LANE_COUNT)
        )
        return pack_array(builder, [builder.load(row, align=4) for row in rows])

    return types.UniTuple(_NUMBA_VECTOR, LANE_COUNT)(array), generate_code


@intrinsic
def multiply_row_by_matrix(_: Any, array: Any, row: Any, matrix: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_pointer = builder.bitcast(
            _get_row_pointer(context, builder, signature, arguments), ir.FloatType().as_pointer()
        )
        sums: list[Any] = []
        for lane in range(LANE_COUNT):
            weight = _broadcast_scalar(builder, builder.load(builder.gep(row_pointer, [_INDEX(lane)])))
            term = builder.fmul(weight, builder.extract_value(arguments[2], lane), flags=_FUSE)
            # Two running sums halve the chain of dependent additions.
            sums.append(term if lane < 2 else builder.fadd(sums[-2], term, flags=_FUSE))
        return builder.fadd(*sums[-2:])

    return _NUMBA_VECTOR(array, types.intp, matrix), generate_code


@intrinsic
def multiply_vector(_: Any, vector: Any, factor: Any) -> Any:
    """Multiply lane by lane. `factor` is a vector or a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        other = arguments[1] if factor == _NUMBA_VECTOR else _broadcast_scalar(builder, arguments[1])
        return builder.fmul(arguments[0], other)

    return _NUMBA_VECTOR(
        _NUMBA_VECTOR, _NUMBA_VECTOR if factor == _NUMBA_VECTOR else types.float32
    ), generate_code


@intrinsic
def add_vectors(_: Any, left: Any, right: Any) -> Any:
    return _NUMBA_VECTOR(
        _NUMBA_VECTOR, _NUMBA_VECTOR
    ), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def rotate_lanes(_: Any, vector: Any) -> Any:
    """Move each value up one lane; the last wraps around to the first."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _shuffle_lanes(builder, arguments[0], [(lane - 1) % LANE_COUNT for lane in range(LANE_COUNT)])

    return _NUMBA_VECTOR(_NUMBA_VECTOR), generate_code


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for stride in 8, 4, 2, 1:
            sums = builder.fadd(
                sums, _shuffle_lanes(builder, sums, [lane ^ stride for lane in range(LANE_COUNT)])
            )
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(_NUMBA_VECTOR), generate_code
