"""The dtypes that the planner names."""

from tensorcore._dtypes import registry

BOOL, INT8, INT32, INT64 = map(registry.dtype, ("bool", "int8", "int32", "int64"))
FLOAT16, BFLOAT16 = registry.dtype("float16"), registry.dtype("bfloat16")
FLOAT32, FLOAT64 = registry.dtype("float32"), registry.dtype("float64")
