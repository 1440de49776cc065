//! Adds instructions to a function. Its methods take `&self`, so that calls nest as a formula does.

use std::cell::{Cell, Ref, RefCell, RefMut};

use cuvee_ptx::ir::{Comparison, Special};

use crate::analysis::reachable_blocks;
use crate::{
    Binary, Block, Edge, End, Float, Function, InstData, Op, Precision, Replacements, Trap, Unary, Value, Values,
    Variable, Width,
};

/// A value, or a number that takes the width of the value beside it.
#[derive(Clone, Copy)]
pub enum Term {
    Value(Value),
    Bits(u64),
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<u64> for Term {
    fn from(bits: u64) -> Self {
        Self::Bits(bits)
    }
}

pub struct Builder<'f> {
    function: RefCell<&'f mut Function>,
    /// Where instructions go, and the line that they get.
    pub block: Cell<Block>,
    pub line: Cell<u32>,
}

macro_rules! binary_methods {
    ($($name:ident $op:ident)*) => {$(
        pub fn $name(&self, a: Value, b: impl Into<Term>) -> Value {
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl<'f> Builder<'f> {
    pub fn new(function: &'f mut Function, block: Block) -> Self {
        Self { line: function.line.into(), function: function.into(), block: block.into() }
    }

    pub fn function(&self) -> Ref<'_, Function> {
        Ref::map(self.function.borrow(), |function| &**function)
    }

    pub fn function_mut(&self) -> RefMut<'_, Function> {
        RefMut::map(self.function.borrow_mut(), |function| &mut **function)
    }

    pub fn width(&self, value: Value) -> Width {
        self.function().width(value)
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        self.function().as_constant(value)
    }

    pub fn constant(&self, width: Width, bits: u64) -> Value {
        self.function_mut().constant(width, bits)
    }

    pub fn word(&self, bits: u64) -> Value {
        self.constant(Width::B32, bits)
    }

    fn term(&self, term: impl Into<Term>, width: Width) -> Value {
        match term.into() {
            Term::Value(value) => value,
            Term::Bits(bits) => self.constant(width, bits),
        }
    }

    pub fn add_block(&self) -> Block {
        self.function_mut().add_block()
    }

    pub fn end(&self, end: End) {
        self.function_mut().blocks[self.block.get()].end = end;
    }

    /// Adds an instruction as it is.
    pub fn emit(&self, op: Op, arguments: &[Value], results: &[Width]) -> Values {
        let mut function = self.function_mut();
        let inst = function.add_inst(op, arguments, results, self.line.get());
        function.blocks[self.block.get()].insts.push(inst);
        function.insts[inst].results.clone()
    }

    /// Adds an instruction whose results have the widths of those of `model`.
    pub fn emit_like(&self, model: &InstData, op: Op, arguments: &[Value]) -> Values {
        self.emit(op, arguments, &model.results.iter().map(|&result| self.width(result)).collect::<Vec<_>>())
    }

    /// Adds an instruction with one result, or finds something simpler that is equal to it.
    pub fn value(&self, op: Op, arguments: &[Value], width: Width) -> Value {
        let folds = self.function().folds;
        let folded = if folds { self.fold(op, arguments, width) } else { None };
        folded.unwrap_or_else(|| self.emit(op, arguments, &[width])[0])
    }

    pub fn add_variable(&self, width: Width) -> Variable {
        self.function_mut().variables.push(width)
    }

    pub fn get(&self, variable: Variable) -> Value {
        let width = self.function().variables[variable];
        self.emit(Op::Get(variable), &[], &[width])[0]
    }

    pub fn set(&self, variable: Variable, value: Value) {
        self.emit(Op::Set(variable), &[value], &[]);
    }

    /// A special register of 32 bits.
    pub fn special(&self, special: Special) -> Value {
        self.value(Op::Special(special), &[], Width::B32)
    }

    pub fn unary(&self, op: Unary, value: Value, width: Width) -> Value {
        self.value(Op::Unary(op), &[value], width)
    }

    pub fn binary(&self, op: Binary, a: Value, b: impl Into<Term>) -> Value {
        let width = self.width(a);
        let b = self.term(b, if matches!(op, Binary::Shl | Binary::Shr { .. }) { Width::B32 } else { width });
        self.value(Op::Binary(op), &[a, b], if op == Binary::Join { Width::B64 } else { width })
    }

    binary_methods!(add Add sub Sub mul Mul and And or Or xor Xor shl Shl join Join);

    pub fn shr(&self, value: Value, amount: impl Into<Term>, signed: bool) -> Value {
        self.binary(Binary::Shr { signed }, value, amount)
    }

    pub fn not(&self, value: Value) -> Value {
        self.xor(value, u64::MAX)
    }

    pub fn neg(&self, value: Value) -> Value {
        self.sub(self.constant(self.width(value), 0), value)
    }

    /// A maximum or a minimum, where an instruction decides which. The next four are for fixed choices.
    pub fn extreme(&self, largest: bool, signed: bool, a: Value, b: impl Into<Term>) -> Value {
        self.binary(if largest { Binary::Max { signed } } else { Binary::Min { signed } }, a, b)
    }

    pub fn umin(&self, a: Value, b: impl Into<Term>) -> Value {
        self.binary(Binary::Min { signed: false }, a, b)
    }

    pub fn umax(&self, a: Value, b: impl Into<Term>) -> Value {
        self.binary(Binary::Max { signed: false }, a, b)
    }

    pub fn smin(&self, a: Value, b: impl Into<Term>) -> Value {
        self.binary(Binary::Min { signed: true }, a, b)
    }

    pub fn smax(&self, a: Value, b: impl Into<Term>) -> Value {
        self.binary(Binary::Max { signed: true }, a, b)
    }

    /// Takes the bits of `set` where `mask` has ones, and those of `clear` elsewhere.
    pub fn blend(&self, mask: Value, set: Value, clear: Value) -> Value {
        self.or(self.and(set, mask), self.and(clear, self.not(mask)))
    }

    pub fn compare_as(&self, comparison: Comparison, signed: bool, a: Value, b: impl Into<Term>) -> Value {
        let b = self.term(b, self.width(a));
        self.value(Op::Compare { comparison, signed }, &[a, b], Width::Pred)
    }

    /// Compares unsigned numbers.
    pub fn compare(&self, a: Value, comparison: Comparison, b: impl Into<Term>) -> Value {
        self.compare_as(comparison, false, a, b)
    }

    pub fn select(&self, condition: Value, yes: impl Into<Term>, no: Value) -> Value {
        let width = self.width(no);
        self.value(Op::Select, &[condition, self.term(yes, width), no], width)
    }

    /// Truncates or extends. A predicate is 0 or 1.
    pub fn resize(&self, value: Value, width: Width, signed: bool) -> Value {
        match (self.width(value), width) {
            (from, to) if from == to => value,
            (Width::Pred, _) => self.select(value, 1, self.constant(width, 0)),
            (_, Width::Pred) => self.compare(value, Comparison::Ne, 0),
            (_, Width::B32) => self.unary(Unary::Low, value, width),
            (_, Width::B64) => self.unary(Unary::Extend { signed }, value, width),
        }
    }

    /// The low and the high half of 64 bits.
    pub fn halves(&self, value: Value) -> [Value; 2] {
        [Unary::Low, Unary::High].map(|half| self.unary(half, value, Width::B32))
    }

    /// The `bits` of a word from bit `shift` up, extended to 32.
    pub fn field(&self, word: Value, shift: u32, bits: u32, signed: bool) -> Value {
        match bits {
            32 => word,
            _ if signed => self.shr(self.shl(word, u64::from(32 - shift - bits)), u64::from(32 - bits), true),
            _ => self.and(self.shr(word, u64::from(shift), false), (1 << bits) - 1),
        }
    }

    /// Joins the low `bits` of each part into one word, the first lowest.
    pub fn pack(&self, parts: &[Value], bits: u32) -> Value {
        let place = |(index, &part): (u32, _)| self.shl(self.field(part, 0, bits, false), u64::from(index * bits));
        (0..).zip(parts).map(place).reduce(|low, high| self.or(low, high)).unwrap_or_else(|| self.word(0))
    }

    pub fn float(&self, op: Float, arguments: &[Value]) -> Value {
        self.value(Op::Float(op, Precision::Exact), arguments, self.width(arguments[0]))
    }

    pub fn number(&self, width: Width, value: f64) -> Value {
        self.constant(width, if width == Width::B32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    /// False if either is NaN.
    pub fn float_compare(&self, a: Value, comparison: Comparison, b: Value) -> Value {
        self.value(Op::FloatCompare { comparison, unordered: false }, &[a, b], Width::Pred)
    }

    pub fn is_nan(&self, value: Value) -> Value {
        self.value(Op::FloatCompare { comparison: Comparison::Never, unordered: true }, &[value, value], Width::Pred)
    }
}

/// Branches and loops. Each leaves the builder in the block where they end.
impl Builder<'_> {
    /// The values of `yes` in the threads for which `condition` holds, and those of `no` in the others.
    pub fn branch(&self, condition: Value, yes: impl FnOnce() -> Values, no: impl FnOnce() -> Values) -> Values {
        if let Some(bits) = self.as_constant(condition) {
            return if bits == 0 { no() } else { yes() };
        }
        let [first, second, after] = [(); 3].map(|()| self.add_block());
        self.end(End::Branch(condition, [first.into(), second.into()]));
        self.block.set(first);
        let arguments = yes();
        let results = self.parameters_like(after, &arguments);
        self.end(End::Jump(Edge { to: after, arguments }));
        self.block.set(second);
        let arguments = no();
        self.end(End::Jump(Edge { to: after, arguments }));
        self.block.set(after);
        results
    }

    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let yes = || {
            then();
            Values::new()
        };
        self.branch(condition, yes, Values::new);
    }

    /// Runs `body` at least once. It takes the values so far, and gives whether to go on and the next ones. The result is
    /// the last that it gave.
    pub fn repeat(&self, start: &[Value], body: impl FnOnce(&[Value]) -> (Value, Values)) -> Values {
        let [header, after] = [(); 2].map(|()| self.add_block());
        self.end(End::Jump(Edge { to: header, arguments: Values::from_slice(start) }));
        self.block.set(header);
        let (goes_on, next) = body(&self.parameters_like(header, start));
        self.end(End::Branch(goes_on, [Edge { to: header, arguments: next.clone() }, after.into()]));
        self.block.set(after);
        next
    }

    /// Ends the threads for which `condition` holds with a fault.
    pub fn trap_if(&self, condition: Value, trap: Trap, culprit: Value) {
        let [faulty, after] = [(); 2].map(|()| self.add_block());
        self.end(End::Branch(condition, [faulty.into(), after.into()]));
        self.block.set(faulty);
        self.emit(Op::Trap(trap), &[culprit], &[]);
        self.end(End::Exit);
        self.block.set(after);
    }

    fn parameters_like(&self, block: Block, values: &[Value]) -> Values {
        let mut function = self.function_mut();
        let parameter = |&value: &Value| {
            let width = function.width(value);
            function.add_parameter(block, width)
        };
        values.iter().map(parameter).collect()
    }
}

/// Offers each instruction to `rewrite`, after those that it depends on. If that builds new values for its results,
/// the instruction is dropped. What it builds may branch and loop, and is not offered in turn.
pub fn rewrite(function: &mut Function, rewrite: impl FnMut(&Builder<'_>, &InstData) -> Option<Values>) {
    rewrite_insts(function, &mut Replacements::default(), rewrite);
}

/// As [`rewrite`], where some values have replacements already.
pub fn rewrite_insts(
    function: &mut Function,
    replacements: &mut Replacements,
    mut rewrite: impl FnMut(&Builder<'_>, &InstData) -> Option<Values>,
) {
    for block in reachable_blocks(function) {
        let insts = std::mem::take(&mut function.blocks[block].insts);
        let mut end = std::mem::take(&mut function.blocks[block].end);
        let builder = Builder::new(function, block);
        for inst in insts {
            let data = {
                let data = &mut builder.function_mut().insts[inst];
                data.arguments.iter_mut().for_each(|value| *value = replacements.resolve(*value));
                data.clone()
            };
            builder.line.set(data.line);
            match rewrite(&builder, &data) {
                Some(new) => data.results.iter().zip(new).for_each(|(&old, new)| replacements.insert(old, new)),
                None => builder.function_mut().blocks[builder.block.get()].insts.push(inst),
            }
        }
        end.replace_uses(|value| replacements.resolve(value));
        builder.end(end);
    }
}
