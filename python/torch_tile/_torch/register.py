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
from .._base.sequences import flattened
from .._base.threads import Lock
from .._dispatch.no_gradient import is_recording
from .._dispatch.private import PRIVATE
from .._dispatch.protection import protecting
from .._frontend.objects.structure import find_items, is_from_package, map_items
from .._frontend.symbolic.guards import PythonGuards
from .._frontend.syntax.mentions import Effects, effects_of, follows_addresses
from .._frontend.syntax.mutation import mutated_parameters
from .._runtime.base_kernel import BaseKernel
from .._runtime.missing import none_for_tensor, refuse_stray_meta
from .._runtime.shortcut import native_autograd, python_tensors
from .autocast import (
    Policy,
    autocast_off,
    cast_arguments,
    check_policy,
    is_autocasting,
    register_autocast,
)
from .autograd import Differentiator, Gradient
from .captured_gradients import recording_captured
from .compile.floats import fixed, functional_mode, is_traced_with_floats, settled
from .compile.operators import (
    Definition,
    declare,
    definitions,
    hide_from_dynamo,
    run_on_fakes,
    tags_for,
)
from .compile.relay import register_relay, relayed
from .flops import register_flops
from .schema import Schema, infer_schema, is_schema_name
from .schema_types import DTYPE_CODES
from .vmap import Batching, batched_positions

# Where an operator has its kernel, and then where another would take precedence.
_KERNEL_KEYS = ("CompositeExplicitAutograd", "CPU", "CUDA")
_Kernel = TypeVar("_Kernel", bound=BaseKernel)

_operators: dict[str, Operator] = {}
_registration = Lock()
_serials = itertools.count()
_Unpacked = tuple[list[torch.Tensor], str]  # The tensors that a call returns, and their outline.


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
    compiled. A function that is defined or registered again replaces its earlier operator. If it
    is given no gradient, the compiler derives one.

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
            entry._op = self._before_dispatch(entry._op)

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
        self._native, self._results_on_fakes = native, functools.partial(self._fake, fake)
        differentiator = Differentiator(overload, schema, gradient, guards, kernel)
        self._recorder.target = differentiator
        _install_shortcut(overload, native, schema, self._recorder.record)
        differentiator.register(library)
        self._bypass_autograd(differentiator.kernel)
        torch.library.register_fake(overload, self._results_on_fakes, lib=library)
        Batching(overload, schema, batched, vmap).register(library)
        self.autocast = autocast
        if autocast is not None:
            register_autocast(library, overload, schema, autocast)
        # With no source to read, any call may be there for an assertion.
        effects = effects_of(kernel.fn) if kernel else Effects(schema.is_random, asserts=True)
        rules = (*gradient, autocast, batched, vmap)
        declare(Definition(overload, effects, kernel, rules, schema), library)
        register_relay(overload, library)
        _operators[overload.name()] = self

    def _before_dispatch(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        """The dispatcher lets None pass for any tensor, and what then fails knows no names.

        It would also make a constant of a symbolic float.
        """
        schema, name = self.schema, self.overload.name()
        has_lists = bool(schema.tensor_lists)
        has_floats = any(each.base is float for each in schema.types)

        @functools.wraps(dispatch)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = (*args, *kwargs.values()) if kwargs else args
            for arg in flattened(given) if has_lists else given:
                if arg is None:
                    if missing := schema.missing_tensors(args, kwargs):
                        raise none_for_tensor(name, missing)
                    break
            if has_floats and torch._C._len_torch_dispatch_stack():
                result = self._call_with_symbols(args, kwargs)
                if result is not NotImplemented:
                    return result
            return dispatch(*args, **kwargs)

        hide_from_dynamo(call)
        return call

    def _call_with_symbols(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Does the dispatcher's work for a call with a float that changes under torch.compile."""
        given, differentiator = flattened([args, *kwargs.values()]), self._recorder.target
        if not (differentiator and is_traced_with_floats(given)):
            return NotImplemented
        schema = self.schema
        args = map_items(schema.complete(args, kwargs), settled)
        device_type = next(filter(torch.is_tensor, given)).device.type
        if self.autocast is not None and is_autocasting(device_type):
            args = cast_arguments(schema, self.autocast, device_type, args)
        with autocast_off():
            if not find_items(args, torch.SymFloat):
                return schema.call(self.overload, args)
            if is_recording() and differentiator.needs_gradient(schema.flatten(args)):
                return differentiator.record(args)
            torch.autograd.graph.increment_version(schema.written(args))
            if mode := functional_mode():
                result = relayed(mode, self.overload, *schema.split(args))
                is_served = result is not NotImplemented
                return result if is_served else schema.call(self.overload, map_items(args, fixed))
            return schema.call(self._results_on_fakes, args)

    def _fake(self, fake: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """One meta tensor among real ones is enough to bring a call here."""
        args = self.schema.complete(args, kwargs)
        named = zip(self.schema.names, args, strict=True)
        tensors = [(name, x) for name, arg in named for x in flattened(arg) if torch.is_tensor(x)]
        refuse_stray_meta(self.overload.name(), tensors)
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
        # The stable ABI of 2.11 mixes up the results of a call, unless all have one type.
        if autograd is None or len({each.spell() for each in self.schema.results}) > 1:
            return

        def differentiate(keys: Any, _table: int, *args: Any) -> _Unpacked:
            return self.schema.unpack(in_python(keys, *args))

        callback = self._define_callback("autograd", differentiate, "Autograd")
        self._native.bypass_autograd(autograd, callback)
        # The stable ABI would make constants of torch.compile's symbolic ints.
        for key in (DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA):
            self.overload.py_impl(key)(DispatchKey.Autograd)

    def _define_callback(self, purpose: str, serve: Callable[..., Any], key: str) -> str:
        """A private operator through which C++ reaches Python, and gets its error."""

        def callback(*args: Any) -> Any:
            try:
                tensors, outline = serve(*args)
            except BaseException as error:
                _C.defer_error(error)
                return []
            if outline:
                _C.pass_outline(outline)
            return tensors

        name = f"{purpose}_{next(_serials)}"
        plain = [f"{each.spell()} a{i}" for i, each in enumerate(self.schema.types)]
        signature = f"({', '.join(['int table', *plain])}) -> Tensor[]"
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
        parameters, results = ([x.native for x in each] for each in (schema.types, schema.results))
        try:
            native = _C.implement_operator(
                namespace, name, on_miss, parameters, results, kernel._runner.last_plan
            )
        except exc.Base:
            self._undefine()
            raise
        self._guards = PythonGuards()  # Those of all its plans. C++ checks them in each call.
        self._lock = Lock()
        self.implement(
            native, self._shapes, gradient, guards=self._guards, kernel=kernel, **options
        )
        register_flops(self.overload.overloadpacket)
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

    def _serve(self, table: int, *args: Any) -> _Unpacked:
        kernel, args = self.kernel, self.schema.with_defaults(args)
        declared = self.schema.written(args)
        with protecting(kernel.name, kernel._named_tensors(args), declared), autocast_off():
            return recording_captured(functools.partial(self._run, table), args)

    def _run(self, table: int, args: tuple[Any, ...]) -> _Unpacked:
        """Serves a call that no plan of `table` fits, and gives C++ its plan."""
        if not self._guards.hold():
            self._forget_plans()
        kernel = self.kernel
        result, plan, guards = kernel._runner.call_for_operator(args)
        results, outline = self._results(result, args)
        with self._lock:
            # The library's own globals are constants.
            self._guards.include(guards, only_state=is_from_package(kernel.fn, "torch_tile"))
            if plan is not None:
                if self._guards.probes:
                    _C.guard_operator(self._native, self._guards)
                plan.outline = outline
                _C.add_plan(table, plan)
        return results, outline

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
        return self.schema.pack(*self._results(result, args))

    def _results(self, result: Any, args: tuple[Any, ...]) -> _Unpacked:
        inputs = list(filter(torch.is_tensor, flattened(args)))
        return self.schema.own_results(self.kernel.name, result, inputs)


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
    codes: dict[type, Any] = {torch.dtype: DTYPE_CODES, torch.device: {}}
    classes = [codes.get(each.base, each.base) for each in schema.types]
    shortcut = _C.OperatorShortcut(tensors, native, overrides, signature, classes, record)
    overload._op = shortcut.entry(overload._opname, overload._op)
    # A packet's own `__call__` is Python, and costs a fifth of `torch.add`.
    packet = overload.overloadpacket
    members = {"__call__": staticmethod(shortcut.entry(overload._opname, packet._op))}
    packet.__class__ = type(type(packet).__name__, (type(packet),), members)
