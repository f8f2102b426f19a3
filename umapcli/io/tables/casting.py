"""Bringing Arrow columns to types that all shards share, and that Arrow's functions take."""

import pyarrow as pa

from umapcli.io.tables import vectors


def common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """One that holds the values of them all. Text does, if nothing else."""
    kinds = [kind for kind in kinds if not pa.types.is_null(kind)] or kinds
    if all(map(pa.types.is_dictionary, kinds)):
        # The shards' categories together may outgrow each shard's codes.
        codes = kinds[0].index_type if len(kinds) == 1 else pa.int32()
        values = common_type([kind.value_type for kind in kinds])
        return pa.dictionary(codes, values, ordered=len(kinds) == 1 and kinds[0].ordered)
    plain = [_plain_type(kind.value_type if pa.types.is_dictionary(kind) else kind) for kind in kinds]
    if all(kind == plain[0] for kind in plain[1:]):
        return plain[0]
    try:
        schemas = [pa.schema({"": getattr(kind, "storage_type", kind)}) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowInvalid, pa.ArrowTypeError:
        lists = [kind for kind in plain if vectors.element_type(kind)]
        return pa.large_list(pa.float64()) if lists else pa.large_string()


def without_views(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.DictionaryArray):
        values = without_views(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=array.type.ordered)
    if isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        array = pc.run_end_decode(array)
    array = vectors.without_views(array)
    kind = _plain_type(array.type)
    return array if array.type == kind else array.cast(kind)


def conform(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    # Integers may be rounded where another shard holds floats.
    return without_views(array).cast(kind, safe=not pa.types.is_floating(kind))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Most of Arrow's functions, and Parquet, take neither views nor runs."""
    if isinstance(kind, pa.RunEndEncodedType):
        return _plain_type(kind.value_type)
    if isinstance(kind, vectors.LIST_VIEW_TYPES):
        return pa.large_list(_plain_type(kind.value_type))
    if isinstance(kind, vectors.LIST_TYPES):
        element = _plain_type(kind.value_type)
        return kind if element == kind.value_type else pa.large_list(element)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind
