//! What an instruction does.

use cuvee_ptx::ir::{
    Access, AtomicOp, BarrierOp, Builtin, Comparison, FloatMode, FloatOp, FunctionId, ImageForm, ImageOp, IntegerOp,
    MemoryBarrierOp, Ordering, Rounding, Scope, Special, VariableId, Video, WarpOp,
};
use cuvee_ptx::{Space, Type, matrix};

use super::{BoundImage, ImageFault, Variable};

/// Where nothing is said of the arguments and results, they are those of [`cuvee_ptx::ir::Op`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Unary(Unary),
    Binary(Binary),
    Compare {
        comparison: Comparison,
        signed: bool,
    },
    /// A predicate, the value if it holds, and the value if it does not.
    Select,
    /// IEEE arithmetic in single or double precision, by the width. It rounds to nearest and keeps subnormals.
    Float(Float, Precision),
    FloatCompare {
        comparison: Comparison,
        /// The answer when an operand is NaN.
        unordered: bool,
    },
    /// A PTX instruction, until it is [expanded](crate::expand).
    Arithmetic(Arithmetic),
    /// A predicate, a value, and up to three operands. If the predicate holds, the result is what
    /// [`evaluate`](crate::evaluate::evaluate) makes of the operands, and otherwise it is that value.
    Evaluate(Arithmetic),
    /// Only an expansion for a GPU makes these.
    Native(Native),
    /// It has 64 bits for a clock and for the grid's id, and 32 for the rest.
    Special(Special),
    /// The bytes of this type at this offset in the kernel's arguments. They are known to be there.
    Argument(u32, Type),
    Address(Symbol),
    ToGeneric(Space),
    FromGeneric(Space),
    IsSpace(Space),

    /// The type is `.b8` or `.b16` with one result, which is extended with zeros, or `.b32` or `.b64` with several.
    Load(Access, Type),
    /// With the same types as a load.
    Store(Access, Type),
    /// A `.b128` operand or result is two values, the lower first.
    Atomic(AtomicOp, Access, Type),
    CopyAsync {
        to: Access,
        from: Access,
        bytes: u32,
    },
    CommitCopies,
    AwaitCopies(Option<u32>),
    /// The operand and the result have 64 bits. A test gives 0 or 1.
    MemoryBarrier(MemoryBarrierOp, Access),
    Fence(Ordering, Scope),
    /// `alloca`. The size has 64 bits, and the address 32.
    Allocate(u32),
    StackSave,
    /// Its argument has 64 bits.
    StackRestore,
    Image(ImageOp, ImageForm),
    /// These three are what the shader back end makes of `Image`.
    BoundImage(BoundImage),
    /// The word at an index in its table of images, and the number of words there.
    ImageTable,
    ImageTableLength,
    Sleep,
    Builtin(Builtin),
    /// Ends the launch with a fault. Its argument is the value to blame.
    Trap(Trap),

    Barrier {
        op: BarrierOp,
        aligned: bool,
    },
    /// A shuffle takes a value, the lane to read it from and the member mask, and has one result.
    Warp(WarpOp),
    ActiveMask,
    /// An exchange of 32-bit words among all lanes of a warp, which touches no memory. `Rows` turns the four words of
    /// each lane's row into a fragment, or for a store the other way. There is no `Tile`.
    Matrix(matrix::Instruction),
    /// `ldmatrix` or `stmatrix` as a whole: the address of the lane's row, and for a store the fragment.
    MatrixRows(matrix::RowTransfer, Access),
    /// A product on the kind of matrix with this number, which the lanes of a warp hold as the device likes. It takes
    /// the words of A, B and C, and gives those of D. Only the SPIR-V back end makes it.
    CooperativeProduct(u8),
    /// The arguments and results are 32-bit words. An indirect call takes the function's address first.
    Call(Option<FunctionId>),

    Get(Variable),
    Set(Variable),

    /// These three are for a back end that cuts a function into pieces, and the numbers mean what it likes. This one
    /// gives a value that the thread had when the piece began.
    Input(u64),
    Output(u64),
    Intrinsic(u32),
    /// Shows its arguments to a checker, which knows it by this number. It changes nothing that the kernel can see.
    Probe(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    /// From 32 bits to 64.
    Extend {
        signed: bool,
    },
    /// The halves of 64 bits.
    Low,
    High,
    CountOnes,
    LeadingZeros,
    ReverseBits,
    /// From single precision to double, and back.
    Promote,
    Demote,
    /// Rounds towards zero and saturates. A NaN gives 0.
    FloatToInteger {
        signed: bool,
    },
    IntegerToFloat {
        signed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    MulHigh {
        signed: bool,
    },
    /// As on a GPU, neither this nor `Rem` faults. A zero divisor gives all ones, and the lowest number over -1 wraps.
    Div {
        signed: bool,
    },
    Rem {
        signed: bool,
    },
    Min {
        signed: bool,
    },
    Max {
        signed: bool,
    },
    /// These three take predicates too.
    And,
    Or,
    Xor,
    /// The amount has 32 bits, and counts modulo the width.
    Shl,
    Shr {
        signed: bool,
    },
    /// Makes 64 bits of a low and a high half.
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    Add,
    Sub,
    Mul,
    Div,
    Fma,
    Sqrt,
    Neg,
    Abs,
    /// These ignore a NaN, and count -0 as less than +0. Two NaNs give the one whose bits are all set but the sign.
    Min,
    Max,
    /// The first argument, with the sign of the second.
    CopySign,
    /// To a whole number.
    Round(Rounding),
}

/// The freedom that the PTX gives a back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// A product and a sum that both have this may be fused.
    MayContract,
    /// Within the manual's error bound. A minimum or a maximum may give either zero, and any NaN.
    Approximate,
}

/// The instructions that are too rare or too involved to be primitive, or that a GPU may have as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Integer(IntegerOp, Type),
    Float(FloatOp, Type, FloatMode),
    /// Of one lane, like [`Op::FloatCompare`].
    Compare {
        comparison: Comparison,
        unordered: bool,
        ty: Type,
        ftz: bool,
    },
    /// At least one side is a float. With two arguments, the first makes the upper half.
    Convert {
        to: Type,
        from: Type,
        mode: FloatMode,
        integral: bool,
    },
    ConvertPack {
        bits: u8,
        signed: bool,
    },
    Video(Video),
    /// Takes an `mbarrier`'s bits and the operand. Gives its new bits or, for a test, whether the phase is over.
    MemoryBarrier(MemoryBarrierOp),
    PendingCount,
    /// What an atomic on a 16-bit float, or on a packed pair of them, leaves in memory.
    HalfAtomic(AtomicOp, Type),
}

/// What a GPU does in one instruction. [`Gpu`](crate::expand::Gpu) says which of these it has, and how exact they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    /// `Rcp`, `Rsqrt`, `Sqrt`, `Ex2`, `Lg2`, `Sin` or `Cos` in single precision, as closely as the device gives it.
    Estimate(FloatOp),
    /// Clamps a single-precision number to the range from +0 to 1. A NaN gives +0.
    Saturate,
    /// From the `.f16` in the low or the high half of a word to single precision.
    WidenHalf { high: bool },
    /// From one or two single-precision numbers to the nearest `.f16`s, the first lowest. A NaN gives any NaN.
    NarrowHalves,
    /// `Add`, `Sub`, `Mul`, `Fma`, `Neg`, `Min` or `Max` on one `.f16`, with zeros above it, or on a pair of them.
    Half { op: Float, packed: bool, precision: Precision },
    /// `dp4a`.
    Dot { a_signed: bool, b_signed: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// A `.global` or `.const` variable, in its own space. The address has 64 bits in both.
    Variable(VariableId),
    Function(FunctionId),
    /// The start of a `.func`'s frame, as a `.local` address.
    Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// The `trap` instruction.
    Requested,
    /// An index past the list of a `brx.idx`.
    BranchIndex,
    /// An indirect call to what is no function of its signature.
    FunctionAddress,
    /// `alloca` has used up the stack.
    StackOverflow,
    /// Every remaining thread of the block waits for something that cannot happen.
    StuckBarrier,
    /// A loop has gone round as often as the user allows.
    LoopLimit,
    Image(ImageFault),
}

impl Op {
    /// Whether its one result follows from its arguments and from which thread runs it, and it does nothing else.
    pub fn is_pure(&self) -> bool {
        match self {
            Self::Special(special) => !matches!(special, Special::Clock(_)),
            Self::Unary(_)
            | Self::Binary(_)
            | Self::Compare { .. }
            | Self::Select
            | Self::Float(..)
            | Self::FloatCompare { .. }
            | Self::Arithmetic(_)
            | Self::Evaluate(_)
            | Self::Native(_)
            | Self::Argument(..)
            | Self::Address(_)
            | Self::ToGeneric(_)
            | Self::FromGeneric(_)
            | Self::IsSpace(_)
            | Self::ImageTable
            | Self::ImageTableLength
            | Self::Input(_) => true,
            _ => false,
        }
    }

    /// How it uses its first argument, if that is an address.
    pub fn access_mut(&mut self) -> Option<&mut Access> {
        match self {
            Self::Load(access, _) | Self::Store(access, _) | Self::Atomic(_, access, _) => Some(access),
            Self::MemoryBarrier(_, access) => Some(access),
            _ => None,
        }
    }
}
