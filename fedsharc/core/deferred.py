"""Large libraries that are imported on first use. A sensor and an idle site do without them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsharc.core.errors import InputError

__all__ = ["onnxruntime", "pa", "pa_csv", "pa_json", "pc", "pd", "pq", "scipy"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        try:
            vars(self)[name] = found = getattr(import_module(self._module), name)
        except ModuleNotFoundError as error:
            raise InputError(
                f"This takes {error.name}, which is not installed. For tables, --out, alerts on single rows and "
                "zstd files, install fedsharc-sensor with its extra `tables`."
            ) from error
        return found


if TYPE_CHECKING:
    import onnxruntime
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as pa_csv
    import pyarrow.json as pa_json
    import pyarrow.parquet as pq
    import scipy
else:
    onnxruntime, pd, scipy = map(_Deferred, ("onnxruntime", "pandas", "scipy"))
    pa, pc, pa_csv, pa_json, pq = (
        _Deferred(f"pyarrow{part}") for part in ("", ".compute", ".csv", ".json", ".parquet")
    )
