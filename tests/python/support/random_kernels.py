"""Makes a small kernel, its arguments, its config and its expected results from a seed.

An axis is a letter: the grid tiles `abc`, inner loops tile `kl`, and `rs` are `:` slices.
"""

import random
import re

import torch

from random_program import Program, Rejected, Value, indented, random_view, require

GRID, INNER, WHOLE = "abc", "kl", "rs"
AXES = GRID + INNER + WHOLE
FLOATS = [torch.float32] * 3 + [torch.float16, torch.bfloat16] * 2 + [torch.float64]
INTEGERS = [torch.int32, torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
BYTE_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
DOT_DTYPES = [torch.float16, torch.bfloat16] * 3 + [torch.float32, torch.int8]

UNARY = [
    *("-{}", "~{}", "{}.abs()", "{}.sign()", "torch.relu({})", "({0} * {0})", "{}.floor()"),
    *("{}.ceil()", "{}.round()", "{}.trunc()", "{}.isnan()", "{}.clamp(1, 3)", "({} / 4)"),
    *("({} // 3)", "({} % 3)", "({} >> 1)", "({} << 2)", "(2 - {})", "{}.logical_not()"),
]
BINARY = [f"({{}} {sign} {{}})" for sign in "+ + + - * * < <= > >= == != & | ^".split()]
EXTREMES = ["torch.maximum({}, {})", "torch.minimum({}, {})"]
DIVISIONS = ["({} // {})", "({} % {})", "torch.fmod({}, {})"]
INEXACT = ["exp", "tanh", "sigmoid", "sin", "erf", "sqrt", "log1p"]
REDUCTIONS = ["sum", "sum", "sum", "amax", "amin", "any", "all", "argmax", "argmin"]
REORDERINGS = [
    "{}.cumsum({dim})",
    "{}.sort(dim={dim})[0]",
    "{}.argsort(dim={dim}, descending=True, stable=True)",
    "{}.gather({dim}, ({x} > 1).long().cumsum({dim}) % {size})",
    *("{}.flip({dim})", "{}.roll(shift, {dim})", "{}.roll(-2, {dim})", "{}.cummax({dim})[0]"),
]
LANES = ["0", "-1", "2", "count % {size}"]
SLICES = ["1:", ":-1", ":3", "1::2", "-2:"]
UPDATES = ["{} += {}", "{}.mul_({})", "{}.sub_({}).abs_()", "{}.copy_({})"]
ROW_FUNCTIONS = ["softmax", "log_softmax"]
LONG_ROWS = [250, 257, 511, 768, 1001, 2040, 2049, 3500]
SCALARS = {"count": [0, 1, 2, 3], "shift": [-2, 0, 1, 5], "scale": [-1.5, 0.0, 0.5, 2.0]}


class RandomKernel:
    floats, dtypes, dot_dtypes, functions = FLOATS, DTYPES, DOT_DTYPES, INEXACT

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        # Tensor cores and TMA copies take only large, aligned matrices.
        self.has_matrices = rng.random() < 0.3
        # Only long rows are shifted between lanes, or kept packed.
        self.has_long_rows = not self.has_matrices and rng.random() < 0.3
        self.sizes = {axis: self.random_size(axis) for axis in AXES}
        self.scalars = {name: rng.choice(choices) for name, choices in SCALARS.items()}
        self.static_shapes = rng.random() < 0.5
        self.program = Program(self.sizes | self.scalars)
        self.tiles = GRID[: rng.choice([1, 2, 2] if self.has_matrices else [1, 1, 2, 2, 3])]
        self.indices = []  # Of the `range` loops that are open.
        self.depth = 0
        self.inexact = set()
        self.first_of(self.grid)
        self.config = self.random_config() if rng.random() < 0.75 else None

    # ---- The results ----

    def source(self):
        parameters = ["sizes", *self.program.views]
        parameters += [f"{name}: {type(value).__name__}" for name, value in self.scalars.items()]
        body = [f"{', '.join(AXES)} = sizes.size()", *self.program.kernel]
        return "\n".join([f"def kernel({', '.join(parameters)}):", *indented(body), ""])

    def __str__(self):
        return "\n".join(
            [
                self.source(),
                *self.program.reference,
                f"\n{self.sizes | self.scalars}",
                f"static_shapes={self.static_shapes}, config={self.config}",
                *(f"{name}: {view}" for name, view in self.program.views.items()),
            ]
        )

    def expected_memory(self, name):
        view = self.program.views[name]
        memory = view.memory.clone()
        if name.startswith("out"):
            view.over(memory).copy_(self.program.variables[name])
        return memory

    # ---- Choices ----

    def random_size(self, axis):
        if self.rng.random() < 0.02:
            return 0
        if self.has_long_rows:
            return self.rng.choice(LONG_ROWS if axis == WHOLE[0] else [1, 2, 3, 5])
        if self.has_matrices:
            return self.rng.choice([16, 24, 32, 37, 40, 64, 64, 72, 128, 136])
        return self.rng.choice([1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 33])

    def random_config(self):
        rng = self.rng
        blocks = [16, 24, 32, 64, 64, 128] if self.has_matrices else [1, 2, 3, 4, 5, 8, 16, 24]
        chunks = [None, 256, 384, 1024] if self.has_long_rows else blocks
        blocks = [1, 1, 2, 3] if self.has_long_rows else blocks
        grid = self.tiles
        count = len(grid) + self.source().count("hl.tile(") - 1
        options = {
            "reduction_loops": [rng.choice([None, *chunks]) for _ in WHOLE],
            "loop_orders": [rng.sample(range(len(grid)), len(grid))],
            "l2_groupings": [rng.choice([1, 2, 3])],
            "num_warps": rng.choice([1, 2, 4, 8]),
            "num_stages": rng.choice([1, 2, 3, 4]),
            "pid_type": rng.choice(["flat", "persistent_blocked", "persistent_interleaved"]),
            "lag": rng.random() < 0.5,
        }
        chosen = {key: value for key, value in options.items() if rng.random() < 0.5}
        chosen["block_sizes"] = [rng.choice(blocks) for _ in range(count)]
        spread = {"turns": True, "multicast": 2, "loop_splits": rng.choice([2, 3, 8, 11])}
        return chosen | {key: value for key, value in spread.items() if rng.random() < 0.4}

    def shuffled(self, axes):
        return "".join(self.rng.sample(axes, len(axes)))

    def limited(self, axes):
        require(len(axes) <= (2 if self.has_matrices else 3))
        return axes

    def random_axes(self):
        if self.has_long_rows and self.rng.random() < 0.6:
            return self.rng.choice(self.tiles) + WHOLE[0]
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 2, 3])
        return self.limited(self.shuffled(self.tiles + WHOLE[: self.rng.randint(0, 2)])[:rank])

    def some_value(self, fits=lambda value: True):
        """Mostly a recent one, so that the statements form chains."""
        values = [value for value in self.program.values if fits(value)]
        if not values or self.rng.random() < 0.15:
            value = self.load()
            require(fits(value))
            return value
        return values[-min(len(values), 1 + int(self.rng.expovariate(0.7)))]

    def value_within(self, axes):
        return self.some_value(lambda value: set(value.axes) <= set(axes))

    def some_scalar(self):
        return self.rng.choice([*self.scalars, *self.indices, "1", "2", "3", "0.5"])

    # ---- Expressions ----

    def aligned(self, value, axes):
        """The value, ready to broadcast over `axes`."""
        order = [value.axes.index(axis) for axis in axes if axis in value.axes]
        text = value.name
        if order != sorted(order):
            text += ".T" if len(order) == 2 else f".permute({order})"
        if order and len(order) < len(axes):
            text += f"[{', '.join(':' if axis in value.axes else 'None' for axis in axes)}]"
        return text

    def broadcast(self, *values):
        axes = self.limited("".join(dict.fromkeys("".join(value.axes for value in values))))
        return axes, [self.aligned(value, axes) for value in values]

    def subscript(self, axes):
        return [":" if axis in WHOLE else f"t{axis}" for axis in axes]

    def tensor(self, prefix, shape, dtype):
        view = random_view(self.rng, shape, dtype, is_written=prefix == "out")
        return self.program.argument(prefix, view)

    def shape(self, axes):
        return [self.sizes[axis] for axis in axes]

    def mask_over(self, axes):
        value = self.value_within(axes)
        require(value.axes)
        return f"({self.aligned(value, axes)} > 1)"

    # ---- Statements that define a value ----

    def load(self, axes=None, dtype=None):
        rng = self.rng
        axes = self.random_axes() if axes is None else axes
        shape, indices, slices = self.shape(axes), self.subscript(axes), [":"] * len(axes)
        for dim, axis in enumerate(axes):
            if axis not in WHOLE and rng.random() < 0.1:
                step = rng.choice([1, 3, 8])
                shape[dim] += step
                indices[dim] += f" + {step}"
                slices[dim] = f"{step}:"
        if not axes or rng.random() < 0.15:
            dim, index = rng.randint(0, len(axes)), rng.choice(["1", "count", *self.indices])
            for items, item in ((shape, 4), (indices, index), (slices, index)):
                items.insert(dim, item)
        name = self.tensor("x", shape, dtype or rng.choice(self.dtypes))
        while indices[1:] and indices[-1] == ":" and rng.random() < 0.3:
            indices.pop()
        return self.program.define(
            axes, f"{name}[{', '.join(indices)}]", f"{name}[{', '.join(slices)}]"
        )

    def masked_load(self):
        axes = self.random_axes()
        mask = self.mask_over(axes)
        name = self.tensor("x", self.shape(axes), self.rng.choice(self.dtypes))
        kernel = f"hl.load({name}, [{self.index_list(axes)}], extra_mask={mask})"
        self.program.define(axes, kernel, f"{name}.masked_fill(~{mask}, 0)")

    def index_list(self, axes):
        return ", ".join(self.subscript(axes)).replace(":", "slice(None)")

    def gather(self):
        value = self.some_value(lambda value: not self.program.dtype(value).is_floating_point)
        rows = self.rng.choice([2, 5, 9])
        others = [axis for axis in self.tiles + WHOLE if axis not in value.axes]
        more = "".join(self.rng.sample(others, min(len(others), len(value.axes) == 1)))
        name = self.tensor("x", [rows, *self.shape(more)], self.rng.choice(self.dtypes))
        index = f"{value.name}.to({self.rng.choice(INTEGERS[:3])}) % {rows}"
        kernel = f"{name}[{', '.join([index, *self.subscript(more)])}]"
        self.program.define(value.axes + more, kernel, f"{name}[{index}]")

    def index(self, axis=None):
        axis = axis or self.rng.choice(self.tiles)
        reference = f"torch.arange({axis}, dtype=torch.int32)"
        return self.program.define(axis, f"t{axis}.index", reference)

    def index_mask(self):
        first, second, value = self.index(), self.index(), self.some_value()
        axes, (i, j, x) = self.broadcast(first, second, value)
        bound = self.rng.choice([j, f"{j} + shift", f"{j} - 3", "count", f"2 * {j}"])
        test = f"{i} {self.rng.choice(['<', '<=', '>', '>=', '=='])} {bound}"
        require(j in bound or second.axes in first.axes + value.axes)
        self.program.define(axes, f"torch.where({test}, {x}, {self.rng.choice('012')})")

    def unary(self):
        value = self.some_value()
        self.program.define(value.axes, self.rng.choice(UNARY).format(value.name))

    def cast(self):
        value, dtype = self.some_value(), self.rng.choice(self.dtypes)
        if dtype.is_floating_point and self.rng.random() < 0.2:
            byte_float = self.rng.choice(BYTE_FLOATS)
            self.program.define(
                value.axes, f"{value.name}.clamp(-9, 9).to({byte_float}).to({dtype})"
            )
            return
        # A float that an integer cannot hold has no defined result.
        is_partial = self.program.dtype(value).is_floating_point and dtype in INTEGERS
        source = f"holds({dtype}, {value.name}.trunc())" if is_partial else value.name
        self.program.define(value.axes, f"{value.name}.to({dtype})", f"{source}.to({dtype})")

    def binary(self):
        axes, (x, y) = self.broadcast(self.some_value(), self.some_value())
        form = self.rng.choice(BINARY + EXTREMES + DIVISIONS)
        if form in BINARY and self.rng.random() < 0.25:
            axes, (x,) = self.broadcast(self.some_value())
            y = self.some_scalar()
        checked = f"nonzero({y})" if form in DIVISIONS else y
        self.program.define(axes, form.format(x, y), form.format(f"promotes({x}, {y})", checked))

    def where(self):
        axes, (test, x, y) = self.broadcast(*(self.some_value() for _ in range(3)))
        self.program.define(axes, f"torch.where({test} > 0, {x}, {y})")

    def transpose(self):
        value = self.some_value(lambda value: len(value.axes) > 1)
        axes = self.shuffled(value.axes)
        self.program.define(axes, self.aligned(value, axes))

    def some_row(self):
        value = self.some_value(lambda value: set(value.axes) & set(WHOLE))
        return value, self.rng.choice([axis for axis in value.axes if axis in WHOLE])

    def reorder(self):
        value, axis = self.some_row()
        form = self.rng.choice(REORDERINGS)
        rest = {"dim": value.axes.index(axis), "size": axis, "x": value.name}
        reference = form.format(f"summable({value.name})", **rest)
        self.program.define(value.axes, form.format(value.name, **rest), reference)

    def part(self, value, axis, entries):
        """A subscript that takes one of these entries along the axis."""
        entry = self.rng.choice(entries).format(size=axis)
        return f"[{', '.join([':'] * value.axes.index(axis) + [entry])}]"

    def pick(self):
        value, axis = self.some_row()
        require(self.sizes[axis])
        if self.rng.random() < 0.5:
            text = f"{{}}{self.part(value, axis, LANES)}.clone()"
        else:
            text = f"{{}}{self.part(value, axis, SLICES)}.sum({value.axes.index(axis)})"
        reference = text.format(f"summable({value.name})")
        self.program.define(value.axes.replace(axis, ""), text.format(value.name), reference)

    def change(self):
        """Of a copy: in part, under a mask, or in place."""
        rng, (old, axis) = self.rng, self.some_row()
        require(self.sizes[axis])
        dtype, new = self.program.dtype(old), self.program.define(old.axes, f"{old.name}.clone()")
        other = self.aligned(self.value_within(old.axes), old.axes)
        part = self.part(new, axis, LANES + SLICES)
        line = rng.choice(
            [
                f"{new.name}{part} = {rng.choice(['1', '0', f'{old.name}{part} * 2'])}",
                f"{new.name}[{old.name} > 1] = {rng.choice(['0', f'-{old.name}[{old.name} > 1]'])}",
                rng.choice(UPDATES).format(new.name, f"{other}.to({dtype})"),
            ]
        )
        self.program.add([line], [f"holds({dtype}, {other})", line, f"tame({new.name})"])

    def assertion(self):
        """It holds, though not for a padding lane of 0."""
        value = self.some_value()
        self.program.add(
            [f"hl.device_assert({value.name} != 0, 'zero')"], [f"nonzero({value.name})"]
        )

    def reduce(self):
        value, axis = self.some_row()
        call = f"{self.rng.choice(REDUCTIONS)}({value.axes.index(axis)})"
        reference = f"summable({value.name}).{call}"
        self.program.define(value.axes.replace(axis, ""), f"{value.name}.{call}", reference)

    def scores(self, rows, columns, dtype):
        """A product that is small enough to feed another, perhaps under a causal mask."""
        depth = next((axis for axis in WHOLE if axis not in rows + columns), None)
        require(depth)
        left, right = self.load(rows + depth, dtype), self.load(columns + depth, dtype)
        product = f"dot({left.name}, {right.name}.T).clamp(-2, 2)"
        value = self.program.define(rows + columns, f"hl.{product}", product)
        if set(value.axes) <= set(self.tiles) and self.rng.random() < 0.5:
            i, j = self.index(rows).name, self.index(columns).name
            test = f"{i}[:, None] + shift >= {j}[None, :]"
            self.program.define(value.axes, f"torch.where({test}, {value.name}, 0)")

    def dot_operands(self, inner, outer):
        """Each is loaded, or computed: perhaps by another dot."""
        dtype, outer = self.rng.choice(self.dot_dtypes), self.shuffled(outer.replace(inner, ""))
        if self.rng.random() < 0.7:
            outer = "".join(sorted(outer))
        require(len(outer) >= 2)
        batch = outer[2:3] if not self.has_matrices and self.rng.random() < 0.3 else ""
        if not batch and self.rng.random() < 0.3:
            self.scores(outer[0], inner, dtype)
        operands = []
        for axes in (batch + outer[0] + inner, batch + inner + outer[1]):
            known = [value for value in self.program.values if set(value.axes) == set(axes)]
            if known and self.rng.random() < 0.8:
                text = self.aligned(known[-1], axes)
                made = self.program.define(
                    axes, f"{text}.to({dtype})", f"holds({dtype}, {text}).to({dtype})"
                )
                operands.append(made.name)
            else:
                order = self.shuffled(axes) if self.rng.random() < 0.3 else axes
                operands.append(self.aligned(self.load(order, dtype), axes))
        return batch + outer[:2], ", ".join(operands)

    def dot(self):
        axes, operands = self.dot_operands(self.rng.choice(WHOLE), self.tiles + WHOLE)
        self.program.define(axes, f"hl.dot({operands})", f"dot({operands})")

    # ---- Writes ----

    def store(self, value=None):
        rng, value = self.rng, value or self.some_value()
        # With every open tile among its indices, no two programs or trips write one element.
        # Otherwise they write the same number, and nothing reads it.
        axes = "".join(dict.fromkeys(value.axes + self.tiles))
        is_shared = value.axes and (
            len(axes) > (2 if self.has_matrices else 3) or rng.random() < 0.2
        )
        axes = value.axes if is_shared else self.limited(axes)
        axes = self.shuffled(axes) if rng.random() < 0.3 else axes
        text, dtype = self.aligned(value, axes), self.program.dtype(value)
        is_inexact = dtype.is_floating_point and rng.random() < 0.15
        rows = [dim for dim, axis in enumerate(axes) if axis in WHOLE]
        precise = None
        if rows and rng.random() < (0.4 if self.has_long_rows else 0.1):
            is_inexact, dtype = True, torch.float32
            function, dim = rng.choice(ROW_FUNCTIONS), rng.choice(rows)
            # In fp32, PyTorch's own sum down a column strays further than the tolerance.
            precise = f"torch.{function}({text}.float().double(), {dim})"
            text = f"torch.{function}({text}.float(), {dim})"
        elif is_inexact:
            text = f"torch.{rng.choice(self.functions)}({text})"
        elif rng.random() < 0.3:
            dtype = rng.choice(self.floats)
        name = self.tensor("out", self.shape(axes), dtype)
        place = f"{name}[{', '.join(self.subscript(axes))}]"
        rereads = not is_inexact and not is_shared and rng.random() < 0.2
        if rereads:
            self.program.define(axes, place, name)
        kernel, stored = f"{place} = {text}", f"{precise or text}.to({dtype}).expand({name}.shape)"
        if rng.random() < 0.15:
            mask = self.mask_over(axes)
            kernel = f"hl.store({name}, [{self.index_list(axes)}], {text}, extra_mask={mask})"
            stored = f"torch.where({mask}, {stored}, {name})"
        self.program.add([kernel], [f"{name} = {stored}"])
        if rereads:
            self.program.define(axes, place, name)
        if is_inexact:
            self.inexact.add(name)

    def atomic_sum(self):
        """Over one axis of the grid or of a loop."""
        value = self.some_value(lambda value: set(self.tiles) <= set(value.axes))
        require(len(value.axes) > 1)
        axis, dtype = self.rng.choice(self.tiles), self.rng.choice([torch.float32, torch.int32])
        axes, dim = value.axes.replace(axis, ""), value.axes.index(axis)
        name = self.tensor("out", self.shape(axes), dtype)
        total = f".to({dtype}).sum({dim}).to({dtype})"
        self.program.add(
            [f"hl.atomic_add({name}, [{self.index_list(axes)}], {value.name}{total})"],
            [f"{name} = {name} + summable(holds({dtype}, {value.name})){total}"],
        )

    # ---- Blocks ----

    def statements(self, count):
        steps = [self.load, self.masked_load, self.gather, self.index, self.index_mask]
        steps += [self.cast, self.unary] * 2 + [self.binary] * 6 + [self.reduce] * 3
        steps += [self.where, self.transpose, self.store, self.atomic_sum]
        steps += [self.reorder, self.pick, self.change] * 2 + [self.assertion]
        steps += [self.dot] * (8 if self.has_matrices else 2)
        if self.depth < 2:
            steps += [self.tile_loop] * (8 if self.has_matrices else 3)
            steps += [self.counted_loop, self.counted_loop, self.widening_loop, self.branch]
        for _ in range(count):
            self.first_of(lambda: self.rng.choice(steps)())

    def first_of(self, step):
        for _ in range(20):
            state = self.tiles, list(self.indices), self.depth
            if self.program.attempt(step):
                return
            self.tiles, self.indices, self.depth = state
        raise Rejected

    def store_unused(self, first):
        """The compiler would drop what is not stored."""
        text = "\n".join(self.program.kernel)
        for value in self.program.values[first:]:
            if len(re.findall(rf"\b{value.name}\b", text)) == 1 or value.name.startswith("acc"):
                self.program.attempt(lambda: self.store(value))

    def nested_statements(self):
        first = len(self.program.values)
        self.depth += 1
        self.statements(self.rng.randint(0, 3))
        if self.rng.random() < 0.7:
            self.store_unused(first)
        self.depth -= 1

    def update(self, variable):
        """Assigns to a variable from outside the block, keeping its shape and dtype."""
        other = self.aligned(self.value_within(variable.axes), variable.axes)
        form = self.rng.choice(BINARY[:6] + EXTREMES)
        dtype = self.program.dtype(variable)
        self.program.define(
            variable.axes,
            form.format(variable.name, f"{other}.to({dtype})"),
            form.format(variable.name, f"holds({dtype}, {other}).to({dtype})"),
            name=variable.name,
        )

    def copies(self):
        values = [self.some_value() for _ in range(self.rng.randint(1, 2))]
        return [self.program.define(value.axes, value.name, prefix="acc") for value in values]

    def counted_loop(self):
        carried, index = self.copies(), self.program.fresh("i")
        self.program.variables[index] = 0
        bounds = self.rng.choice(["count", "count", "3", "1, count", "count, 0, -1", "0, 4, 2"])
        header, step = f"for {index} in range({bounds}):", []
        if self.rng.random() < 0.3:
            header, step = f"while {index} < count:", [f"{index} = {index} + 1"]
            self.program.add([f"{index} = shift % 2"], [f"{index} = shift % 2"])
        with self.program.block(header):
            self.indices.append(index)
            self.nested_statements()
            for variable in carried:
                self.leave_early(["break"] if step else ["break", "continue"])
                self.first_of(lambda: self.update(variable))
            self.indices.pop()
            self.program.add(step, step)

    def some_test(self):
        tested = self.rng.choice([*self.scalars, *self.indices])
        if self.rng.random() < 0.4:
            tested = self.load("").name
        return f"{tested} > {self.rng.choice('01')}"

    def leave_early(self, words):
        if self.rng.random() < 0.3:
            lines = [f"if {self.some_test()}:", *indented([self.rng.choice(words)])]
            self.program.kernel += lines  # They cannot run outside their loop.
            self.program.reference += lines

    def widening_loop(self):
        """It has a trip, so that PyTorch widens too."""
        narrow = self.load(dtype=self.rng.choice([torch.float16, torch.bfloat16]))
        total = self.program.define(narrow.axes, narrow.name, prefix="acc")
        with self.program.block(f"for _ in range({self.rng.choice(['2', 'count + 1'])}):"):
            wide = self.load(narrow.axes, torch.float32)
            self.program.define(total.axes, f"{total.name} + {wide.name}", name=total.name)

    def branch(self):
        merged, test = self.copies(), self.some_test()
        for header in [f"if {test}:", f"if not {test}:"][: self.rng.randint(1, 2)]:
            with self.program.block(header):
                self.nested_statements()
                self.first_of(lambda: self.update(self.rng.choice(merged)))

    def tile_loop(self):
        """Nothing in the loop reads what it accumulates, which would show the block size."""
        outer = self.tiles
        axis = next((axis for axis in INNER if axis not in outer), None)
        require(axis)
        totals = []
        with self.program.block(f"for t{axis} in hl.tile({axis}):", f"if {axis}:") as before:
            self.tiles += axis
            self.nested_statements()
            for _ in range(self.rng.randint(1, 2)):
                self.first_of(lambda: totals.append(self.accumulate(axis, before)))
            self.tiles = outer
        self.program.values += totals

    def accumulate(self, axis, before):
        rng, name = self.rng, self.program.fresh("acc")
        if rng.random() < (0.8 if self.has_matrices else 0.3):
            axes, operands = self.dot_operands(axis, self.tiles + WHOLE)
            term = self.program.define(axes, "", f"dot({operands})", name="term")
            dtype = self.program.dtype(term)
            kernel = rng.choice([f"hl.dot({operands}, acc={name})", f"{name} + hl.dot({operands})"])
            reference = f"{name} + term"
            self.program.kernel.pop()
        else:
            value = self.some_value(lambda value: axis in value.axes)
            axes, dim = value.axes.replace(axis, ""), value.axes.index(axis)
            dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.int64])
            form, fold = rng.choice([("{} + {}", "sum"), *zip(EXTREMES, ["amax", "amin"])])
            value = value if fold == "sum" else self.contender(value, axis, fold)
            folded = f".to({dtype}).{fold}({dim})"
            kernel = form.format(name, value.name + folded)
            reference = form.format(name, f"summable(holds({dtype}, {value.name})){folded}")
        first = self.initial(name, axes, dtype)
        exec(first[1], self.program.variables)
        self.program.define(axes, kernel, reference, name=name)
        before.append(first)
        return Value(name, axes)

    def contender(self, value, axis, fold):
        """What a loop takes the maximum or minimum of."""
        return value

    def initial(self, name, axes, dtype):
        indices = ", ".join(self.subscript(axes))
        if ":" in indices or (axes and self.rng.random() < 0.2):
            source = self.tensor("x", self.shape(axes), dtype)
            return f"{name} = {source}[{indices}]", f"{name} = {source}"
        fill = f"{self.rng.choice([0, 0, -2])}, dtype={dtype}"
        return (
            f"{name} = hl.full([{indices}], {fill})",
            f"{name} = torch.full({self.shape(axes)}, {fill})",
        )

    def grid(self):
        grid = self.tiles
        extents = grid if len(grid) == 1 else f"[{', '.join(grid)}]"
        header = f"for {', '.join(self.subscript(grid))} in hl.tile({extents}):"
        with self.program.block(header, f"if {' and '.join(grid)}:"):
            self.statements(self.rng.randint(2, 6))
            self.store_unused(0)
            require(any(name.startswith("out") for name in self.program.views))
