"""What a function's answers are stored under: its code, and the values that it can see."""

import copyreg
import inspect
import pickle
import secrets
import site
import sys
import sysconfig
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_THIS_PROCESS = secrets.token_hex(8)
_LIBRARIES = (
    "<frozen",
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
_QUICK_S = 0.05
_STATES_REMEMBERED = 1024
# A function and the state that its own calls left it in -> its fingerprint before those calls.
_left_by_own_calls: OrderedDict[tuple[int, str], str] = OrderedDict()


def of_source(name: str, function: Callable[..., Any]) -> str:
    """For `module:name`. It holds across restarts, until that module or the function's changes."""
    inner = inspect.unwrap(getattr(function, "func", function))
    sources = []
    for module in (name.partition(":")[0], getattr(inner, "__module__", "")):
        with suppress(KeyError, OSError, TypeError):
            sources.append(inspect.getsource(sys.modules[module]))
    # The code too, since a file can be edited while its old version is still loaded.
    code = _code(inner.__code__) if isinstance(inner, FunctionType) else None
    return blake2b(repr((name, sources, code)).encode(), digest_size=16).hexdigest()


def of_value(value: Any) -> str:
    """For any value, with the code of the user's functions that it holds."""
    digest = blake2b(digest_size=16)
    try:
        _Describer(SimpleNamespace(write=digest.update), protocol=5).dump(value)
    except Exception:  # noqa: BLE001 - a value that cannot be read matches no stored answer
        digest.update(secrets.token_bytes())
    return digest.hexdigest()


class LiveFingerprint:
    """For a callable. What others change in its values counts; what its own calls do does not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        started = time.monotonic()
        state = self._state()
        self._is_quick = time.monotonic() - started < _QUICK_S
        self._is_due = True
        self.value = _left_by_own_calls.get(state, state[1])

    def calls_ended(self) -> None:
        # `predict` comes here after every row, and the function may hold a large model.
        if self._is_due:
            self._is_due = self._is_quick
            _left_by_own_calls[self._state()] = self.value
            if len(_left_by_own_calls) > _STATES_REMEMBERED:
                _left_by_own_calls.popitem(last=False)

    def _state(self) -> tuple[int, str]:
        return id(getattr(self._function, "__self__", self._function)), of_value(self._function)


class _Describer(pickle.Pickler):
    """Writes a pickle that is only ever hashed. Unlike a real one, it holds the user's code."""

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        if isinstance(value, FunctionType | type | ModuleType | staticmethod | property):
            # As state, which is written after the object is memoised, so that cycles end.
            return list, (), _parts(value)
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(5)
        except Exception:  # noqa: BLE001 - a lock, a socket or the like is only itself
            return list, (), (_THIS_PROCESS, id(value))
        if isinstance(reduced, str):
            return list, (), (reduced, getattr(value, "__wrapped__", None))
        return reduced


def _parts(value: Any) -> list[Any]:
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, staticmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    parts: list[Any] = [f"{value.__module__}:{value.__qualname__}"]
    if isinstance(value, type):
        if _is_users(value.__module__):
            own = {name: getattr(each, "__func__", each) for name, each in vars(value).items()}
            plain = (FunctionType, property, str, int, float, tuple, list, dict)
            parts += [value.__bases__, [each for each in own.items() if isinstance(each[1], plain)]]
        return parts
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            parts.append(cell.cell_contents)
    if not value.__code__.co_filename.startswith(_LIBRARIES):
        seen = _named_in(value.__globals__, list(_names(value.__code__)))
        parts += [repr(_code(value.__code__)), value.__defaults__, value.__kwdefaults__, seen]
    return parts


def _is_users(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return not (module in sys.builtin_module_names or file.startswith(_LIBRARIES))


def _named_in(scope: dict[str, Any], names: list[str]) -> list[Any]:
    """Follows `helpers.clean` into the user's own modules, which notebooks reload."""
    seen = [scope.get(name) for name in names]
    entered = set()
    for value in seen:  # it grows as modules are entered
        if isinstance(value, ModuleType) and value not in entered and _is_users(value.__name__):
            entered.add(value)
            seen += map(vars(value).get, names)
    return seen


def _code(constant: Any) -> Any:
    """Without file names and line numbers, and with sets in an order that every process shares."""
    if isinstance(constant, CodeType):
        constants = list(map(_code, constant.co_consts))
        return constant.co_code, constant.co_names, constant.co_varnames, constants
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
