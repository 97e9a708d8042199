"""Will this fine-tuning job load and train on this machine?"""

from __future__ import annotations

import sys

from preflight.base.errors import InputError, PreflightError

__version__ = "0.1.0"
__all__ = ["InputError", "PreflightError", "Report", "check", "require"]

TYPE_CHECKING = False  # importing `typing` for its own would be most of the cost of `import preflight`
if TYPE_CHECKING:
    from preflight.api import check, require
    from preflight.report.record import Report
else:
    # `preflight.check` is the function. Python binds the subpackage to that name, but only at its first import.
    __import__("preflight.check")
    del check
    sys.modules["preflight.errors"] = errors = sys.modules["preflight.base.errors"]  # as 0.1 named it in tracebacks

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'preflight' has no attribute {name!r}")
        from preflight import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
