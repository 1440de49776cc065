//! Functions, blocks and values. A block has parameters where other forms of SSA have phi nodes.

mod image;
mod op;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
pub use image::*;
pub use op::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "block");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Inst(u32);
entity_impl!(Inst, "inst");

/// A place that can be written many times, until [`promote_variables`](crate::passes::promote_variables) removes it.
/// It holds 0 before its first write.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Variable(u32);
entity_impl!(Variable, "var");

pub type Values = SmallVec<[Value; 4]>;

/// Values are plain bits, as in a GPU's registers, and each operation says how it reads them. Anything narrower than
/// 32 bits is worked on in 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    Pred,
    B32,
    B64,
}

impl Width {
    /// The width that holds a PTX type, or one half of a `.b128`.
    pub fn of(ty: cuvee_ptx::Type) -> Self {
        match ty.bits() {
            1 => Self::Pred,
            ..=32 => Self::B32,
            _ => Self::B64,
        }
    }

    /// The width of an address in a state space.
    pub fn of_address(space: cuvee_ptx::Space) -> Self {
        if matches!(space, cuvee_ptx::Space::Global | cuvee_ptx::Space::Generic) { Self::B64 } else { Self::B32 }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::B32 => 32,
            Self::B64 => 64,
        }
    }

    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The bits as a signed number.
    pub fn signed(self, bits: u64) -> i64 {
        ((bits << (64 - self.bits())) as i64) >> (64 - self.bits())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    /// A constant is in no block, and can be used in any.
    Constant(u64),
    Result(Inst),
    Parameter,
}

#[derive(Clone, Debug)]
pub struct InstData {
    pub op: Op,
    pub arguments: Values,
    pub results: Values,
    /// The line of the PTX. [`SourceMap`](cuvee_ptx::SourceMap) leads on from there to the programmer's source.
    pub line: u32,
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub parameters: Values,
    pub insts: Vec<Inst>,
    pub end: End,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub to: Block,
    pub arguments: Values,
}

impl From<Block> for Edge {
    fn from(to: Block) -> Self {
        Self { to, arguments: Values::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub enum End {
    Jump(Edge),
    /// Takes the first edge if the predicate holds, else the second.
    Branch(Value, [Edge; 2]),
    /// Takes the edge with this index, or the last if there is none.
    Switch(Value, Vec<Edge>),
    /// Leaves a `.func`, with its results as 32-bit words.
    Return(Values),
    /// The thread ends.
    #[default]
    Exit,
}

impl End {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_ref(edge),
            Self::Branch(_, edges) => edges,
            Self::Switch(_, edges) => edges,
            Self::Return(_) | Self::Exit => &[],
        }
    }

    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Self::Jump(edge) => std::slice::from_mut(edge),
            Self::Branch(_, edges) => edges,
            Self::Switch(_, edges) => edges,
            Self::Return(_) | Self::Exit => &mut [],
        }
    }

    /// What it reads itself, without the arguments of its edges.
    pub fn operands(&self) -> &[Value] {
        match self {
            Self::Branch(value, _) | Self::Switch(value, _) => std::slice::from_ref(value),
            Self::Return(values) => values,
            Self::Jump(_) | Self::Exit => &[],
        }
    }

    pub fn uses(&self) -> impl Iterator<Item = Value> {
        self.operands().iter().chain(self.edges().iter().flat_map(|edge| &edge.arguments)).copied()
    }

    pub fn replace_uses(&mut self, mut replace: impl FnMut(Value) -> Value) {
        match self {
            Self::Branch(value, _) | Self::Switch(value, _) => *value = replace(*value),
            Self::Return(values) => values.iter_mut().for_each(|value| *value = replace(*value)),
            Self::Jump(_) | Self::Exit => {}
        }
        self.edges_mut().iter_mut().flat_map(|edge| &mut edge.arguments).for_each(|value| *value = replace(*value));
    }
}

/// Blocks that the entry does not reach, and instructions that are in no block, are left over and mean nothing.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub line: u32,
    /// The `.local` memory of one activation. A kernel's frame starts at address 0.
    pub frame_bytes: u32,
    pub frame_align: u32,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub insts: PrimaryMap<Inst, InstData>,
    pub variables: PrimaryMap<Variable, Width>,
    /// Whether a [`Builder`](crate::Builder) simplifies operations as it makes them.
    pub folds: bool,
    /// How many more operations it may get. Once that is 0, a pass may stop halfway, and the kernel is refused. It is
    /// unbounded outside [`Program::build`](crate::Program::build).
    pub(crate) room: usize,
    values: PrimaryMap<Value, (Width, Definition)>,
    constants: FxHashMap<(Width, u64), Value>,
}

impl Function {
    /// No edge leads here. In a `.func`, its parameters are the function's, as 32-bit words.
    pub const ENTRY: Block = Block(0);

    pub fn new(name: String, line: u32, folds: bool) -> Self {
        Self {
            name,
            line,
            frame_bytes: 0,
            frame_align: 1,
            blocks: [BlockData::default()].into_iter().collect(),
            insts: PrimaryMap::new(),
            variables: PrimaryMap::new(),
            folds,
            room: usize::MAX,
            values: PrimaryMap::new(),
            constants: FxHashMap::default(),
        }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        self.values.keys()
    }

    pub fn width(&self, value: Value) -> Width {
        self.values[value].0
    }

    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].1
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        if let Definition::Constant(bits) = self.definition(value) { Some(bits) } else { None }
    }

    pub fn producer(&self, value: Value) -> Option<&InstData> {
        if let Definition::Result(inst) = self.definition(value) { Some(&self.insts[inst]) } else { None }
    }

    /// Bits beyond the width are dropped.
    pub fn constant(&mut self, width: Width, bits: u64) -> Value {
        let bits = bits & width.ones();
        *self.constants.entry((width, bits)).or_insert_with(|| self.values.push((width, Definition::Constant(bits))))
    }

    pub(crate) fn spend(&mut self, operations: usize) {
        self.room = self.room.saturating_sub(operations);
    }

    pub fn add_block(&mut self) -> Block {
        self.blocks.push(BlockData::default())
    }

    pub fn add_parameter(&mut self, block: Block, width: Width) -> Value {
        let value = self.values.push((width, Definition::Parameter));
        self.blocks[block].parameters.push(value);
        value
    }

    /// Makes an instruction that is in no block yet.
    pub fn add_inst(&mut self, op: Op, arguments: &[Value], results: &[Width], line: u32) -> Inst {
        self.spend(1 + (arguments.len() + results.len()) / 8);
        let inst = self.insts.next_key();
        let results = results.iter().map(|&width| self.values.push((width, Definition::Result(inst)))).collect();
        self.insts.push(InstData { op, arguments: Values::from_slice(arguments), results, line })
    }

    pub fn insts_of(&self, block: Block) -> impl DoubleEndedIterator<Item = &InstData> {
        self.blocks[block].insts.iter().map(|&inst| &self.insts[inst])
    }

    /// Every value that a block reads, once for each time.
    pub fn uses_in(&self, block: Block) -> impl Iterator<Item = Value> {
        self.insts_of(block).flat_map(|inst| inst.arguments.iter().copied()).chain(self.blocks[block].end.uses())
    }

    pub fn definitions_in(&self, block: Block) -> impl Iterator<Item = Value> {
        self.blocks[block].parameters.iter().chain(self.insts_of(block).flat_map(|inst| &inst.results)).copied()
    }

    pub fn successors(&self, block: Block) -> impl DoubleEndedIterator<Item = Block> {
        self.blocks[block].end.edges().iter().map(|edge| edge.to)
    }

    /// Copies an instruction of `source` to the end of a block. `map` gives its arguments, and gets its results.
    pub fn copy_inst(&mut self, block: Block, source: &Function, inst: &InstData, map: &mut FxHashMap<Value, Value>) {
        let arguments: Values = inst.arguments.iter().map(|&value| self.copy_of(source, value, map)).collect();
        let widths: SmallVec<[_; 4]> = inst.results.iter().map(|&result| source.width(result)).collect();
        let copy = self.add_inst(inst.op, &arguments, &widths, inst.line);
        self.blocks[block].insts.push(copy);
        map.extend(inst.results.iter().copied().zip(self.insts[copy].results.iter().copied()));
    }

    /// What stands here for a value of `source`, which is a constant or in `map`.
    pub fn copy_of(&mut self, source: &Function, value: Value, map: &FxHashMap<Value, Value>) -> Value {
        match source.as_constant(value) {
            Some(bits) => self.constant(source.width(value), bits),
            None => map[&value],
        }
    }
}

/// Values that are to stand in for others.
#[derive(Default)]
pub struct Replacements(SecondaryMap<Value, Option<Value>>);

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        self.0[old] = Some(new);
    }

    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(next) = self.0[value] {
            // Skipping a link keeps long chains from being walked twice.
            let further = self.0.get(next).copied().flatten().unwrap_or(next);
            (self.0[value], value) = (Some(further), further);
        }
        value
    }

    pub fn apply(&mut self, function: &mut Function) {
        for block in function.blocks.values_mut() {
            for &inst in &block.insts {
                function.insts[inst].arguments.iter_mut().for_each(|value| *value = self.resolve(*value));
            }
            block.end.replace_uses(|value| self.resolve(value));
        }
    }
}
