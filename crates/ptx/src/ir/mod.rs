//! The typed IR: PTX with its names resolved and its modifiers decoded. It assumes nothing about a back end, and
//! drops nothing but the hints that tune a GPU's caches.
//!
//! Lowering removes PTX's special cases. Vector registers become scalar ones, the carry flag becomes a predicate, and
//! a function's parameters and its calls' arguments become `.local` memory in its frame.

mod image;
mod memory;
mod op;

pub use image::*;
pub use memory::*;
pub use op::*;

use std::ops::Range;
use std::sync::Arc;

use crate::graph::reverse_postorder;
use crate::syntax::SparseBytes;
pub use crate::types::Rounding;
use crate::{Error, KernelInfo, Position, SourceMap, Space, Type};

#[derive(Clone, Debug)]
pub struct Module {
    pub version: (u32, u32),
    /// 80 for `sm_80`.
    pub architecture: u32,
    /// Those declared inside functions too.
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
    /// In the order of the text.
    pub kernels: Vec<Kernel>,
    /// The functions that an indirect call can reach. Sorted.
    pub address_taken: Vec<FunctionId>,
    pub sources: Arc<SourceMap>,
    /// For each function and variable of the text, those that it names, and what is unsupported in it.
    pub(crate) references: Vec<Vec<usize>>,
    pub(crate) unsupported: Vec<Vec<Error>>,
}

impl Module {
    /// Everything unsupported that a kernel can reach, in the order of the text.
    pub fn unsupported(&self, kernel: &Kernel) -> Vec<&Error> {
        let root = kernel.refusal.as_ref().map(|_| kernel.node);
        let reached = reverse_postorder(root, |node| self.references[node].clone());
        let mut errors: Vec<_> = reached.into_iter().flat_map(|node| &self.unsupported[node]).collect();
        errors.sort_by_key(|error| error.position);
        errors
    }
}

/// An index into [`Module::variables`].
pub type VariableId = usize;
/// An index into [`Module::functions`].
pub type FunctionId = usize;
/// An index into [`Function::registers`].
pub type Register = usize;
/// An index into [`Function::labels`].
pub type Label = usize;

/// A `.global`, `.const` or `.shared` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    pub position: Position,
    pub name: String,
    pub space: Space,
    pub size: u64,
    pub align: u64,
    /// An `.extern .shared` array, which names the launch's dynamic shared memory.
    pub dynamic: bool,
    /// Bytes that neither of these covers start as zero. Both lie inside the variable.
    pub bytes: SparseBytes,
    pub addresses: Vec<AddressElement>,
}

/// An element of an initialiser that holds the low `size` bytes of `value >> shift`.
#[derive(Clone, Copy, Debug)]
pub struct AddressElement {
    pub offset: u64,
    pub size: u8,
    pub shift: u8,
    /// A function, or a `.global` or `.const` variable.
    pub value: Operand,
    /// Whether a variable's address is the generic one.
    pub generic: bool,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub line: u32,
    pub is_kernel: bool,
    pub registers: Vec<Type>,
    /// Each thread's memory for one activation. A `.func`'s starts with its results, then its parameters.
    pub frame_bytes: u32,
    pub frame_align: u32,
    /// Where a `.func`'s results end in the frame, and where its parameters do. Both are multiples of 4.
    pub results_end: u32,
    pub parameters_end: u32,
    /// The variables of the frame whose address is used as a value. All others are only loaded and stored by name.
    pub escaped: Vec<Range<u32>>,
    /// It ends with an unguarded `Return` or `Exit`.
    pub body: Vec<Instruction>,
    /// The index in `body` of the instruction after each label.
    pub labels: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub info: KernelInfo,
    pub function: FunctionId,
    /// The first unsupported thing that it can reach. With one, its functions are incomplete and must not be run.
    pub refusal: Option<Error>,
    /// Its place in [`Module::references`].
    pub(crate) node: usize,
}

/// `results = op(arguments)`. Both lists are in PTX's order, with vectors spread out, unless [`Op`] says otherwise.
///
/// A register can be wider than the type it is used at. Reading drops the upper bits, and writing extends by sign
/// for a signed type, else with zeros.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub line: u32,
    pub guard: Option<Guard>,
    /// `.uni` or `.aligned`: the text promises that the threads of a warp do not part ways here.
    pub converged: bool,
    pub op: Op,
    /// `None` discards a result.
    pub results: Vec<Option<Register>>,
    pub arguments: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub register: Register,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// The opposite of a predicate register.
    Not(Register),
    /// Bits, in the format of the type that the instruction reads.
    Immediate(u64),
    Special(Special),
    /// A variable's address in its own space, plus bytes.
    Variable(VariableId, i64),
    /// A `.local` address, as bytes from the start of the frame.
    Frame(i64),
    Function(FunctionId),
}

/// The shared memory that a block has besides its own, as on a GPU from sm_80 on.
pub const RESERVED_SHARED_BYTES: u16 = 1024;

/// A special register. An axis is 0, 1 or 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    ThreadId(u8),
    BlockSize(u8),
    BlockId(u8),
    GridSize(u8),
    LaneId,
    WarpId,
    WarpCount,
    ProcessorId,
    ProcessorCount,
    GridId,
    /// The lanes whose number compares so with this lane's.
    LaneMask(Comparison),
    /// `%clock64` or `%globaltimer`, shifted right by so many bits.
    Clock(u8),
    DynamicSharedBytes,
    TotalSharedBytes,
    /// The shared address this many bytes into the [area that the driver reserves](RESERVED_SHARED_BYTES).
    ReservedShared(u16),
    /// One half of the address of a cooperative launch's workspace, which is 0 in any other launch.
    GridWorkspace {
        high: bool,
    },
}
