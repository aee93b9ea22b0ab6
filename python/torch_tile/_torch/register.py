"""Registers a kernel as a PyTorch operator."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._C import DispatchKey

from .. import _C, exc
from .._base.sequences import as_list
from .._base.threads import Lock
from .._dispatch.private import PRIVATE
from .._dispatch.protection import protecting, unshared
from .._frontend.objects.structure import is_from_package
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.syntax.mentions import Effects, effects_of, follows_addresses
from .._frontend.syntax.mutation import mutated_parameters
from .._runtime.base_kernel import BaseKernel
from .._runtime.missing import none_for_tensor, refuse_stray_meta
from .._runtime.shortcut import native_autograd, python_tensors
from .autocast import Policy, autocast_off, check_policy, register_autocast
from .autograd import Differentiator, Gradient
from .captured_gradients import recording_captured
from .compile.operators import (
    Definition,
    declare,
    definitions,
    hide_from_dynamo,
    run_on_fakes,
    tags_for,
)
from .compile.relay import register_relay
from .schema import Schema, infer_schema, is_schema_name
from .vmap import Batching, batched_positions

# Where an operator has its kernel, and then where another would take precedence.
_KERNEL_KEYS = ("CompositeExplicitAutograd", "CPU", "CUDA")
_Kernel = TypeVar("_Kernel", bound=BaseKernel)

_operators: dict[str, Operator] = {}
_registration = Lock()
_serials = itertools.count()


def register_op(
    kernel: _Kernel,
    name: str | None = None,
    *,
    namespace: str = "tile",
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    differentiable: Callable[..., Any] | None = None,
    autocast: Policy | None = None,
    batched: Sequence[str] = (),
    vmap: Callable[..., Any] | None = None,
) -> _Kernel:
    """Makes `kernel` the operator `torch.ops.<namespace>.<name>`, and returns the kernel.

    The schema comes from the annotations, and mutation from the kernel's source. Nothing is
    compiled. A function that is defined or registered again replaces its earlier operator.

    Args:
        backward, setup_context: The gradient, as for `torch.library.register_autograd`.
        reference: The same function in plain PyTorch. With no other gradient, its own is used.
        differentiable: Runs in place of the kernel when a gradient is recorded.
        autocast: What `torch.autocast` casts the floating tensors to: its own dtype ("lower"),
            the widest among them ("widest"), or a given dtype. None casts nothing.
        batched: The tensors that, together, may have one more leading dimension, which each
            result then has too. `torch.vmap` over them makes one call, and else a loop.
        vmap: A rule as for `torch.library.register_vmap`, for the calls that `batched` does not
            serve. It may return `NotImplemented`.
    """
    if not isinstance(kernel, BaseKernel):
        raise exc.InvalidAPIUsage("register_op takes a kernel. Put @register_op above @kernel.")
    name = name or kernel.name
    if follows_addresses(kernel.fn):
        raise exc.InvalidAPIUsage(
            f"{kernel.name} uses hl.stacktensor_like, so no schema can tell PyTorch what it reads "
            "and writes. Call the kernel itself."
        )
    schema = infer_schema(kernel, mutated_parameters(kernel._runner.source))
    gradient = Gradient(backward, setup_context, differentiable, reference)
    gradient.check(name, schema)
    check_policy(autocast)
    positions = batched_positions(name, schema, batched)

    options = {"autocast": autocast, "batched": positions, "vmap": vmap}
    with _registration:
        earlier = _operators.get(f"{namespace}::{name}")
        if isinstance(earlier, KernelOperator) and _place_of(earlier.kernel) == _place_of(kernel):
            earlier.unregister()
        check_name(namespace, name, " Give this one another `name` or `namespace`.")
        KernelOperator(kernel, namespace, name, schema, gradient, **options)
    return kernel


def _place_of(kernel: BaseKernel) -> tuple[str, str]:
    return kernel.fn.__module__, kernel.fn.__qualname__


def check_name(namespace: str, name: str, advice: str) -> None:
    if not (is_schema_name(namespace) and is_schema_name(name)):
        raise exc.InvalidAPIUsage(
            f"{f'{namespace}::{name}'!r} is not a valid name for an operator. PyTorch takes only "
            "ASCII letters, digits and `_`, and none of its schemas' keywords."
        )
    if not isinstance(space := getattr(torch.ops, namespace, None), torch._ops._OpNamespace):
        raise exc.InvalidAPIUsage(f"torch.ops.{namespace} exists already, and is no namespace.")
    if hasattr(space, name):
        raise exc.InvalidAPIUsage(f"torch.ops.{namespace}.{name} exists already.{advice}")


def registered_operators() -> list[KernelOperator]:
    return [each for each in _operators.values() if isinstance(each, KernelOperator)]


class _Recorder:
    """The gradient as a shortcut reaches it, which the user may hold after its operator is gone."""

    target: Differentiator | None = None

    def record(self, args: tuple[Any, ...]) -> Any:
        return NotImplemented if self.target is None else self.target.record(args)


hide_from_dynamo(_Recorder.record)


class Operator:
    """An operator whose calls C++ serves."""

    def __init__(self, namespace: str, name: str, schema: Schema) -> None:
        self.schema = schema
        self.autocast: Policy | None = None
        self.library = torch.library.Library(namespace, "FRAGMENT")
        self._callbacks = torch.library.Library(PRIVATE.ns, "FRAGMENT")
        self._recorder = _Recorder()
        self.library.define(name + schema.text, tags=tags_for(schema.is_random))
        self.overload = getattr(getattr(torch.ops, namespace), name).default
        for entry in (self.overload, self.overload.overloadpacket):
            entry._op = self._refusing_none(entry._op)

    def implement(
        self,
        native: _C.Operator,
        fake: Callable[..., Any],
        gradient: Gradient,
        *,
        autocast: Policy | None = None,
        batched: frozenset[int] = frozenset(),
        vmap: Callable[..., Any] | None = None,
        guards: PythonGuards | None = None,
        kernel: BaseKernel | None = None,
    ) -> None:
        library, overload, schema = self.library, self.overload, self.schema
        self._native = native
        differentiator = Differentiator(overload, schema, gradient, guards, kernel)
        self._recorder.target = differentiator
        _install_shortcut(overload, native, schema, self._recorder.record)
        differentiator.register(library)
        self._bypass_autograd(differentiator.kernel)
        torch.library.register_fake(overload, functools.partial(self._fake, fake), lib=library)
        Batching(overload, schema, batched, vmap).register(library)
        self.autocast = autocast
        if autocast is not None:
            register_autocast(library, overload, schema, autocast)
        # With no source to read, any call may be there for an assertion.
        effects = effects_of(kernel.fn) if kernel else Effects(schema.is_random, asserts=True)
        declare(
            Definition(overload, effects, kernel, (*gradient, autocast, batched, vmap)), library
        )
        register_relay(overload, library)
        _operators[overload.name()] = self

    def _refusing_none(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        """The dispatcher lets None pass for any tensor, and what then fails knows no names."""
        schema, name = self.schema, self.overload.name()

        @functools.wraps(dispatch)
        def call(*args: Any, **kwargs: Any) -> Any:
            for arg in (*args, *kwargs.values()) if kwargs else args:
                if arg is None and (missing := schema.missing_tensors(args, kwargs)):
                    raise none_for_tensor(name, missing)
            return dispatch(*args, **kwargs)

        hide_from_dynamo(call)
        return call

    def _fake(self, fake: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """One meta tensor among real ones is enough to bring a call here."""
        args = self.schema.complete(args, kwargs)
        named = zip(self.schema.names, args, strict=True)
        refuse_stray_meta(self.overload.name(), (x for x in named if torch.is_tensor(x[1])))
        return self.schema.call(fake, args)

    def _undefine(self) -> None:
        """Whoever still holds the operator reaches the next one of its name."""
        _operators.pop(self.overload.name(), None)
        definitions.pop(self.overload.name(), None)
        self._recorder.target = None
        self.library._destroy()
        self._callbacks._destroy()

    def _bypass_autograd(self, in_python: Callable[..., Any]) -> None:
        """Lets C++ skip the operator's Python autograd kernel where that has nothing to do."""
        autograd = native_autograd()
        if autograd is None:
            return

        def differentiate(keys: Any, _table: int, *args: Any) -> list[torch.Tensor]:
            return as_list(in_python(keys, *args))

        callback = self._define_callback("autograd", differentiate, "Autograd")
        self._native.bypass_autograd(autograd, callback)
        # The stable ABI would make constants of torch.compile's symbolic ints.
        for key in (DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA):
            self.overload.py_impl(key)(DispatchKey.Autograd)

    def _define_callback(self, purpose: str, serve: Callable[..., Any], key: str) -> str:
        """A private operator through which C++ reaches Python, and gets its error."""

        def callback(*args: Any) -> Any:
            try:
                return serve(*args)
            except BaseException as error:
                _C.defer_error(error)
                return []

        name = f"{purpose}_{next(_serials)}"
        signature = f"({', '.join(['int table', *self.schema.plain])}) -> Tensor[]"
        self._callbacks.define(name + signature)
        if key != "Autograd":
            self._callbacks.impl(name, torch.library.fallthrough_kernel, "Autograd")
        self._callbacks.impl(name, callback, key, with_keyset=key == "Autograd")
        return f"{PRIVATE.ns}::{name}"


class KernelOperator(Operator):
    """The operator of a kernel, which C++ calls when it has no plan that fits."""

    def __init__(
        self,
        kernel: BaseKernel,
        namespace: str,
        name: str,
        schema: Schema,
        gradient: Gradient,
        **options: Any,
    ) -> None:
        super().__init__(namespace, name, schema)
        self.kernel = kernel
        on_miss = self._define_callback("miss", self._serve, "CompositeExplicitAutograd")
        try:
            native = _C.implement_operator(
                namespace, name, on_miss, schema.parameters, kernel._runner.last_plan
            )
        except exc.Base:
            self._undefine()
            raise
        self._guards = PythonGuards()  # Those of all its plans. C++ checks them in each call.
        self._lock = Lock()
        self.implement(
            native, self._shapes, gradient, guards=self._guards, kernel=kernel, **options
        )
        kernel._reset_hooks.append(self._forget_plans)
        kernel._operators.append(self.overload)
        kernel._keep_result_shapes()
        kernel._forget_plans()  # Its plain calls now have an operator to think of.

    def unregister(self) -> None:
        self.kernel._operators.remove(self.overload)
        self.kernel._forget_plans()
        self.kernel._reset_hooks.remove(self._forget_plans)
        if differentiator := self._recorder.target:
            self.kernel._former_gradient = differentiator.retire(self.kernel)
        self._undefine()
        del self.kernel  # PyTorch keeps the callbacks, and with them this object, for ever.
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # Its graphs hold the old shapes and the old gradient.

    def _serve(self, table: int, *args: Any) -> list[torch.Tensor]:
        kernel, args = self.kernel, self.schema.with_defaults(args)
        declared = self.schema.written(args)
        with protecting(kernel.name, kernel._named_tensors(args), declared), autocast_off():
            return recording_captured(functools.partial(self._run, table), args)

    def _run(self, table: int, args: tuple[Any, ...]) -> list[torch.Tensor]:
        """Serves a call that no plan of `table` fits, and gives C++ its plan."""
        if not self._guards.hold():
            self._forget_plans()
        kernel = self.kernel
        result, plan, guards = kernel._runner.call_for_operator(args)
        results = self._results(result, args)
        with self._lock:
            # The library's own globals are constants.
            self._guards.include(guards, only_state=is_from_package(kernel.fn, "torch_tile"))
            if plan is not None:
                if self._guards.probes:
                    _C.guard_operator(self._native, self._guards)
                _C.add_plan(table, plan)
        return results

    def _forget_plans(self) -> None:
        with self._lock:
            self._native.forget_plans()
            self._guards.clear()

    def _shapes(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self.schema.complete(args, kwargs)
        if not self._guards.hold():  # A gradient that is being traced would ask them.
            self._forget_plans()
        with autocast_off():
            result = run_on_fakes(self.kernel, args)
        return self.schema.pack(self._results(result, args))

    def _results(self, result: Any, args: tuple[Any, ...]) -> list[torch.Tensor]:
        items = as_list(result)
        if len(items) != self.schema.result_count or not all(map(torch.is_tensor, items)):
            kinds = ", ".join(type(item).__name__ for item in items)
            raise exc.InvalidAPIUsage(
                f"{self.kernel.name} returned ({kinds}), but its annotation promises "
                f"{self.schema.result_count} tensor(s)."
            )
        return unshared(items, list(filter(torch.is_tensor, args)))


def _install_shortcut(
    overload: Any, native: _C.Operator, schema: Schema, record: Callable[..., Any]
) -> None:
    """Puts it behind `torch.ops.<namespace>.<name>` and its `.default`.

    This changes the overload's hash, so it must come before anything else holds that.
    `record(args)` serves a call that needs a gradient, or gives NotImplemented.
    """
    if (tensors := python_tensors()) is None:
        return
    defaults = schema.defaults | {schema.names[i]: None for i in schema.unspellable}
    signature = schema.names, schema.positional, defaults
    own, *vacant = (int(getattr(DispatchKey, name)) for name in _KERNEL_KEYS)
    overrides = _C.Overrides(overload.name(), own, vacant)
    shortcut = _C.OperatorShortcut(tensors, native, overrides, signature, schema.types, record)
    overload._op = shortcut.entry(overload._opname, overload._op)
    # A packet's own `__call__` is Python, and costs a fifth of `torch.add`.
    packet = overload.overloadpacket
    members = {"__call__": staticmethod(shortcut.entry(overload._opname, packet._op))}
    packet.__class__ = type(type(packet).__name__, (type(packet),), members)
