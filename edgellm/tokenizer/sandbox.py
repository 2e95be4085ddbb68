"""Jinja's sandbox hides Python's internals. This one also bounds a rendering's time and memory."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.utils import Namespace

MAX_TEMPLATE_LENGTH = 1 << 16  # the longest published templates have about 20,000 characters
# Work is counted in characters. A value costs its size whenever it is made, passed or printed, and
# a pass through a loop or a macro costs the template's length, which bounds its plain statements.
MAX_WORK = 1 << 26
_STEP = 512  # the least that anything costs
# The filters and methods whose result can be as long as the product of two operands.
_MULTIPLIES = re.compile("center|just|zfill|tabs|indent|wrap|batch|slice|replace|join|format|json")

_work_left: ContextVar[int] = ContextVar("work_left")


class Sandbox(ImmutableSandboxedEnvironment):
    """Holds one template, with the options that `transformers` gives it."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, source: str, filters: Mapping[str, Callable[..., Any]]) -> None:
        if len(source) > MAX_TEMPLATE_LENGTH:
            raise SecurityError(f"it is longer than {MAX_TEMPLATE_LENGTH:,} characters")
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols"],
            optimized=False,
            finalize=_paid,
        )
        del self.globals["lipsum"]
        self._pass_work = len(source)
        self.filters = {name: self._as_call(f) for name, f in {**self.filters, **filters}.items()}
        self.filters |= {"_passes": self._passes, "_paid": _paid}
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = _filtered(loop.iter, "_passes")
        for concat in list(tree.find_all(nodes.Concat)):
            concat.nodes = [_filtered(operand, "_paid") for operand in concat.nodes]
        tree.set_environment(self)
        self._template = self.from_string(tree)

    def render(self, variables: Mapping[str, Any]) -> str:
        _work_left.set(MAX_WORK)
        return self._template.render(variables)

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        named = [value for name, value in options.items() if not name.endswith("_vars")]  # Jinja's
        if isinstance(function, Macro | LoopContext):
            _spend(self._pass_work)
        elif _MULTIPLIES.search(name := str(getattr(function, "__name__", ""))):
            arguments = tuple(list(a) if isinstance(a, Iterator) else a for a in arguments)
            owner = getattr(inspect.unwrap(function), "__self__", None)
            _check_product([owner, *arguments, *named], has_widths="format" in name)
        for operand in (*arguments, *named):
            _spend(_size(operand))
        return _paid(context, super().call(context, function, *arguments, **options))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int | float) and isinstance(right, int | float):
            bits = _size(left) * (abs(right) if operator == "**" else 1) + _size(right)
            _check(bits * bits)
        elif operator != "+":
            _check_product([left, right], has_widths=operator == "%")
        return _paid(context, super().call_binop(context, operator, left, right))

    def _as_call(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return pass_context(lambda context, /, *a, **o: self.call(context, function, *a, **o))

    @pass_context
    def _passes(self, _context: Context, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            _spend(_STEP + self._pass_work)
            yield item


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


@pass_context  # which also keeps Jinja from calling it while it compiles
def _paid(_context: Context, value: Any) -> Any:
    _spend(_STEP + _size(value))
    return value


def _size(value: Any) -> int:
    """About its length as text. Lists may share their items, so looking at them costs too."""
    if isinstance(value, Namespace):
        value = object.__getattribute__(value, "__dict__")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        _spend(64 * len(value))
        return len(value) + sum(map(_size, value))
    if isinstance(value, int):
        return value.bit_length()
    return len(value) if isinstance(value, str | bytes | range) else 1


def _check_product(operands: list[Any], has_widths: bool) -> None:
    """A number may be a count or a width, also one that is spelt inside a format."""
    sizes = [1, 1, *(abs(each) if isinstance(each, int) else _size(each) for each in operands)]
    if has_widths:
        form = next((each for each in operands if isinstance(each, str)), "")
        sizes += map(int, re.findall(r"[{%][^\s{}%]*?(\d{4,18})", form))
    second, first = sorted(sizes)[-2:]
    _check(first * second)


def _check(work: float) -> None:
    if work > _work_left.get():
        raise SecurityError(f"its loops and values pass the limit of {MAX_WORK:,} characters")


def _spend(work: int) -> None:
    _check(work)
    _work_left.set(_work_left.get() - work)
