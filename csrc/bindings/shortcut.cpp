// Replays a plan straight from Python's arguments. Each function here gives NotImplemented, having
// done nothing, for any call that is not of the plainest kind; _runtime/shortcut.py has the rest.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "csrc/bindings/bindings.h"
#include "csrc/bindings/python_tensors.h"
#include "csrc/runtime/operator.h"
#include "csrc/runtime/overrides.h"

namespace nb = nanobind;

namespace tile {
namespace {

using Objects = std::pmr::vector<nb::handle>;
using Results = std::pmr::vector<OwnedTensor>;

nb::object declined() { return nb::not_implemented(); }

// Python's side builds these tuples, so their sizes need no check.
nb::handle item(nb::handle tuple, Py_ssize_t index) { return PyTuple_GetItem(tuple.ptr(), index); }

std::optional<Scalar> int_in(nb::handle object) {
  if (!PyLong_CheckExact(object.ptr())) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  return overflow == 0 ? std::optional(Scalar::of_int(value)) : std::nullopt;
}

std::optional<Scalar> float_in(nb::handle object) {
  if (!PyFloat_CheckExact(object.ptr())) return std::nullopt;
  return Scalar::of_float(PyFloat_AsDouble(object.ptr()));
}

bool is_type(nb::handle object, const PyTypeObject& type) {
  return static_cast<const void*>(object.ptr()) == &type;
}

// Puts every argument in its position. `signature` is (names, how many may come by position, the
// defaults by name).
bool place_arguments(nb::handle signature, const nb::tuple& args, const nb::dict& kwargs,
                     Objects& bound) {
  const nb::handle names = item(signature, 0);
  const Py_ssize_t count = PyTuple_Size(names.ptr());
  const Py_ssize_t given = PyTuple_Size(args.ptr());
  if (given > PyLong_AsSsize_t(item(signature, 1).ptr())) return false;
  bound.reserve(count);
  for (Py_ssize_t i = 0; i < given; ++i) bound.push_back(item(args, i));
  size_t keywords = kwargs.size();
  for (Py_ssize_t i = given; i < count; ++i) {
    PyObject* name = item(names, i).ptr();
    PyObject* value = keywords > 0 ? PyDict_GetItem(kwargs.ptr(), name) : nullptr;
    keywords -= value ? 1 : 0;
    bound.emplace_back(value ? value : PyDict_GetItem(item(signature, 2).ptr(), name));
    if (!bound.back().is_valid()) return false;
  }
  return keywords == 0;
}

Results replay(Invocation& call, const Plan& plan) {
  const nb::gil_scoped_release no_gil;
  return call.replay(plan);
}

template <class Items, class Convert>
nb::object tuple_of(const Items& items, const Convert& convert) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(items)));
  if (!tuple.is_valid()) nb::raise_python_error();
  for (Py_ssize_t i = 0; i < std::ssize(items); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, convert(items[i]).release().ptr());
  }
  return tuple;
}

nb::object tuple_of(const Objects& objects) {
  return tuple_of(objects, [](nb::handle each) { return nb::borrow(each); });
}

nb::object tuple_of(const Results& results, const PythonTensors& tensors) {
  return tuple_of(results, [&](const OwnedTensor& each) { return tensors.wrap(each.get()); });
}

// ---- Operators ----

// The results of an operator that returns a list, or what may be None.
nb::object outlined(std::string_view outline, const Results& results,
                    const PythonTensors& tensors) {
  nb::list all;
  nb::list open = all;
  auto next = results.begin();
  for (const char letter : outline) {
    switch (letter) {
      case '[': all.append(open = nb::list()); break;
      case ']': open = all; break;
      case '-': open.append(nb::none()); break;
      default: open.append(tensors.wrap((next++)->get()));
    }
  }
  return all.size() == 1 ? nb::object(all[0]) : nb::tuple(all);
}

struct OperatorShortcut {
  PythonTensors tensors;
  Operator* called = nullptr;
  Overrides overrides;
  nb::tuple signature;
  // For each parameter, the class of its values, or else a dict from those to their boxed form.
  std::vector<nb::object> classes;
  nb::object record;  // Serves a call that needs a gradient, given a tuple of its arguments.

  struct Reading {
    std::pmr::vector<FlatArgument> arguments;
    std::pmr::vector<nb::object> lists;  // Copies, since another thread may change the caller's.
    bool requires_grad = false;
  };

  nb::object call(const nb::tuple& args, const nb::dict& kwargs) const {
    if (!tensors.is_unobserved() || overrides.may_exist()) return declined();
    Invocation call;
    Objects bound(call.memory());
    if (!place_arguments(signature, args, kwargs, bound)) return declined();
    const std::vector<SchemaType>& parameters = called->schema().parameters;
    Reading reading{std::pmr::vector<FlatArgument>(call.memory()),
                    std::pmr::vector<nb::object>(call.memory())};
    reading.arguments.reserve(bound.size());
    for (size_t i = 0; i < bound.size(); ++i) {
      const bool is_read = parameters[i].is_list
                               ? read_list(parameters[i], classes[i], bound[i], reading)
                               : read(parameters[i], classes[i], bound[i], reading);
      if (!is_read) return declined();
    }
    if (reading.requires_grad && aoti_torch_grad_mode_is_enabled()) {
      return record(tuple_of(bound));
    }
    if (!called->guard_holds()) return declined();
    const std::shared_ptr<const Plan> plan =
        called->table_for(reading.arguments, call)->match(call);
    if (!plan) return declined();
    for (const FlatArgument& each : reading.arguments) {
      if (each.type.is_written && !each.is_none) tensors.autograd().bump_version(each.tensor());
    }
    const Results results = replay(call, *plan);
    if (!plan->outline.empty()) return outlined(plan->outline, results, tensors);
    if (results.size() > 1) return tuple_of(results, tensors);
    return results.empty() ? nb::none() : tensors.wrap(results[0].get());
  }

  bool read_list(const SchemaType& type, nb::handle wanted, nb::handle object,
                 Reading& reading) const {
    if (object.is_none()) return read(type.length(), wanted, object, reading);
    if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return false;
    const nb::handle items = reading.lists.emplace_back(nb::tuple(object));
    const Py_ssize_t size = PyTuple_Size(items.ptr());
    reading.arguments.push_back({type.length(), false, static_cast<StableIValue>(size), {}});
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!read(type.item(), wanted, item(items, i), reading)) return false;
    }
    return true;
  }

  bool read(const SchemaType& type, nb::handle wanted, nb::handle object, Reading& reading) const {
    FlatArgument& argument = reading.arguments.emplace_back();
    argument.type = type;
    argument.is_none = object.is_none();
    if (argument.is_none) return type.is_optional;
    if (type.kind == Operator::Kind::Tensor) {
      AtenTensorHandle tensor = tensors.plain_tensor(object);
      if (!tensor || tensors.autograd().has_tangent(tensor)) return false;
      reading.requires_grad |= tensors.autograd().requires_grad(tensor);
      argument.value = box(tensor);
      return true;
    }
    if (type.kind == Operator::Kind::String) return nb::try_cast(object, argument.text, false);
    if (is_type(wanted, PyBool_Type)) {
      argument.value = object.is(Py_True) ? 1 : 0;
      return PyBool_Check(object.ptr());
    }
    if (PyDict_CheckExact(wanted.ptr())) {
      const nb::handle boxed = PyDict_GetItem(wanted.ptr(), object.ptr());
      return boxed.is_valid() && nb::try_cast(boxed, argument.value);
    }
    std::optional<Scalar> number = int_in(object);
    if (is_type(wanted, PyFloat_Type)) {
      number = number ? Scalar::of_float(static_cast<double>(number->as_int())) : float_in(object);
    }
    argument.value = std::bit_cast<StableIValue>(number.value_or(Scalar()));
    return number.has_value();
  }
};

// Stands in for `dispatch`, the function behind a call of torch.ops.
nb::object operator_entry(const OperatorShortcut& shortcut, const std::string& name,
                          const nb::object& dispatch) {
  return nb::cpp_function(
      [shortcut, dispatch](const nb::args& args, const nb::kwargs& kwargs) {
        nb::object result = shortcut.call(args, kwargs);
        return result.is(Py_NotImplemented) ? dispatch(*args, **kwargs) : result;
      },
      nb::name(name.c_str()));
}

// ---- Guards on Python values ----

bool is_same_constant(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  return PyFloat_CheckExact(a.ptr()) ? float_in(a) == float_in(b) : a.equal(b);
}

// Each probe is (dict, key, value), with NotImplemented for no value, or (object, attribute,
// value), or (function, None, result).
bool is_unchanged(const nb::tuple& probes) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(probes.ptr()); i < count; ++i) {
    const nb::handle probe = item(probes, i);
    PyObject* owner = item(probe, 0).ptr();
    PyObject* name = item(probe, 1).ptr();
    PyObject* known = item(probe, 2).ptr();
    if (name != Py_None && PyDict_Check(owner)) {
      if (PyDict_GetItem(owner, name) != (known == Py_NotImplemented ? nullptr : known))
        return false;
      continue;
    }
    const nb::object found =
        nb::steal(name == Py_None ? PyObject_CallNoArgs(owner) : PyObject_GetAttr(owner, name));
    if (found.is(known)) continue;
    // PyTorch makes a new string each time that it is asked for a setting.
    if (found.is_valid() && PyUnicode_CheckExact(known) && is_same_constant(known, found)) continue;
    if (!found.is_valid() && !PyErr_ExceptionMatches(PyExc_Exception)) nb::raise_python_error();
    PyErr_Clear();  // Python reads it again, and decides.
    return false;
  }
  return true;
}

bool guards_hold(nb::handle guards) {
  static const nb::handle hold = PyUnicode_InternFromString("hold");
  static const nb::handle probes = PyUnicode_InternFromString("probes");
  return is_unchanged(nb::borrow<nb::tuple>(guards.attr(probes))) ||
         guards.attr(hold)().is(Py_True);
}

void guard_operator(Operator& guarded, const nb::object& guards) {
  guarded.guard_with([guards] {
    const nb::gil_scoped_acquire gil;
    return guards_hold(guards);
  });
}

// ---- Plain calls ----

// A pattern is the class of a leaf, with `object` for a tensor, or else a constant. That of a list
// or a tuple is one too, and holds those of its items. This adds the leaves that it meets.
bool matches(nb::handle pattern, nb::handle object, const PythonTensors& tensors, Objects& leaves) {
  if (PyType_Check(pattern.ptr())) {
    leaves.push_back(object);
    if (is_type(pattern, PyBaseObject_Type)) return tensors.plain_tensor(object) != nullptr;
    return (is_type(pattern, PyLong_Type) ? int_in(object) : float_in(object)).has_value();
  }
  const bool is_list = PyList_CheckExact(pattern.ptr());
  if (!is_list && !PyTuple_CheckExact(pattern.ptr())) return is_same_constant(pattern, object);
  const auto size_of = is_list ? PyList_Size : PyTuple_Size;
  const auto item_of = is_list ? PyList_GetItem : PyTuple_GetItem;
  const Py_ssize_t count = size_of(pattern.ptr());
  if (!object.type().is(pattern.type()) || size_of(object.ptr()) != count) return false;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!matches(item_of(pattern.ptr(), i), item_of(object.ptr(), i), tensors, leaves))
      return false;
  }
  return true;
}

// A route is (a pattern for each argument, table, guards, outcomes by tag, whether it has lists).
nb::object follow(nb::handle route, const Objects& bound, const Objects& leaves,
                  const PythonTensors& tensors, Invocation& call) {
  static const nb::handle complete = PyUnicode_InternFromString("complete");
  static const nb::handle is_one_result = PyUnicode_InternFromString("is_one_result");
  const bool records = aoti_torch_grad_mode_is_enabled();
  const Autograd& autograd = tensors.autograd();
  // Another thread may take them out of their lists.
  const nb::object held = item(route, 4).is(Py_True) ? tuple_of(leaves) : nb::object();
  for (const nb::handle leaf : leaves) {
    if (AtenTensorHandle tensor = tensors.plain_tensor(leaf)) {
      if (records && autograd.requires_grad(tensor)) return declined();
      if (autograd.has_tangent(tensor)) return declined();
      call.add_tensor(tensor);
    } else {
      call.add_number(int_in(leaf).value_or(float_in(leaf).value_or(Scalar())));
    }
  }
  if (!guards_hold(item(route, 2))) return declined();
  const auto plan = nb::cast<const PlanTable&>(item(route, 1)).match(call);
  if (!plan) return declined();
  const Results results = replay(call, *plan);
  const nb::object outcome = item(route, 3)[nb::int_(plan->tag)];
  if (outcome.attr(is_one_result).is(Py_True)) return tensors.wrap(results.at(0).get());
  return outcome.attr(complete)(tuple_of(results, tensors),
                                held.is_valid() ? held : tuple_of(leaves), tuple_of(bound));
}

nb::object call_kernel(const PythonTensors& tensors, const nb::tuple& signature,
                       const nb::tuple& routes, const nb::tuple& args, const nb::dict& kwargs) {
  if (!tensors.is_unobserved()) return declined();
  Invocation call;
  Objects bound(call.memory());
  if (!place_arguments(signature, args, kwargs, bound)) return declined();
  Objects leaves(call.memory());
  leaves.reserve(bound.size());
  for (const nb::handle route : routes) {
    leaves.clear();
    Py_ssize_t place = 0;
    const auto fits = [&](nb::handle argument) {
      return matches(item(item(route, 0), place++), argument, tensors, leaves);
    };
    if (std::ranges::all_of(bound, fits)) return follow(route, bound, leaves, tensors, call);
  }
  return declined();
}

std::optional<PythonTensors> find_python_tensors(
    const Autograd& autograd, std::vector<nb::object> types, uint64_t plain_keys,
    const std::vector<std::tuple<nb::object, uintptr_t, uint64_t>>& given) {
  std::vector<PythonTensors::Sample> samples;
  for (const auto& [tensor, impl, keys] : given) samples.push_back({tensor, impl, keys});
  return PythonTensors::find(autograd, std::move(types), plain_keys, samples);
}

}  // namespace

void bind_shortcuts(nb::module_& module) {
  nb::class_<PythonTensors>(module, "PythonTensors")
      .def("tolerate_thread_state", &PythonTensors::tolerate_thread_state)
      .def("is_unobserved", &PythonTensors::is_unobserved)
      .def("call_kernel", call_kernel);
  module.def("find_python_tensors", find_python_tensors);
  module.def("is_unchanged", is_unchanged);
  module.def("guard_operator", guard_operator);
  nb::class_<Overrides>(module, "Overrides")
      .def(nb::init<const std::string&, uint16_t, std::vector<uint16_t>>());
  nb::class_<OperatorShortcut>(module, "OperatorShortcut")
      .def(nb::init<PythonTensors, Operator*, Overrides, nb::tuple, std::vector<nb::object>,
                    nb::object>())
      .def("entry", operator_entry);
}

}  // namespace tile
