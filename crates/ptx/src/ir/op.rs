//! What an instruction does. The PTX manual defines each operation under the opcode named here.

use super::Rounding;
use super::{Access, AtomicOp, FunctionId, ImageForm, ImageOp, Label, MemoryBarrierOp, Ordering, Scope};
use crate::{Space, Type, matrix};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Move(Type),
    /// `mov d, {a, b}`: joins arguments of this type, the first lowest.
    Pack(Type),
    /// `mov {a, b}, s`: splits into results of this type, the first lowest.
    Unpack(Type),
    /// `selp`.
    Select(Type),
    /// `slct`.
    SelectBySign {
        ty: Type,
        by: Type,
        ftz: bool,
    },
    Integer(IntegerOp, Type),
    /// `add.cc`, `addc` and their kin. The last argument and the second result are the carry flag. A subtraction adds
    /// the complement, as the hardware does, so there the flag is set when nothing is borrowed.
    Carry(CarryOp, Type),
    Float(FloatOp, Type, FloatMode),
    /// `setp` and `set`.
    Compare(Compare),
    /// `testp`.
    Test(FloatClass, Type),
    /// `cvt`. With two arguments, the first makes the upper half.
    Convert {
        to: Type,
        from: Type,
        mode: FloatMode,
        /// Rounds to a whole number: `.rni` and its kin.
        integral: bool,
    },
    /// `cvt.pack.sat`.
    ConvertPack {
        bits: u8,
        signed: bool,
    },
    Video(Video),

    /// The argument is the address.
    Load(Access, Type),
    /// The address, then the values.
    Store(Access, Type),
    /// `atom` and `red`. The address, then the operands; a vector has a result and an operand for each lane.
    Atomic(AtomicOp, Access, Type),
    /// `cp.async`. The shared address, the global address, and how many bytes to read; the rest become zero.
    CopyAsync {
        to: Access,
        from: Access,
        bytes: u32,
    },
    /// `cp.async.commit_group`.
    CommitCopies,
    /// `cp.async.wait_group`: waits until at most so many committed groups are pending. `None` waits for all copies.
    AwaitCopies(Option<u32>),
    /// `mbarrier`. The address, then a count, a state or a parity.
    MemoryBarrier(MemoryBarrierOp, Access),
    /// `mbarrier.pending_count`.
    PendingCount,
    /// `cvta`.
    ToGeneric(Space),
    /// `cvta.to`.
    FromGeneric(Space),
    /// `isspacep`.
    IsSpace(Space),
    /// `membar` and `fence`.
    Fence(Ordering, Scope),
    /// `alloca`, with its alignment.
    Allocate(u32),
    StackSave,
    StackRestore,
    Image(ImageOp, ImageForm),

    /// The barrier's number, the thread count or 0 for all, and for a reduction the predicate.
    Barrier(BarrierOp),
    /// The last argument is the member mask.
    Warp(WarpOp),
    ActiveMask,
    /// A product takes the registers of A, B and C. A load or store has an access, and takes the address, then for
    /// `wmma` the stride, and then the registers that it stores.
    Matrix(matrix::Instruction, Option<Access>),
    /// `nanosleep`.
    Sleep,

    Branch(Label),
    /// `brx.idx`.
    BranchTable(Vec<Label>),
    Call(Box<Call>),
    /// A call to a function of the driver, with 64-bit arguments.
    Builtin(Builtin),
    Return,
    Exit,
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerOp {
    Add,
    Sub,
    AddSaturating,
    SubSaturating,
    Mul(Product),
    Mad(Product),
    /// `mad.hi.sat`.
    MadSaturating,
    /// `mul24`, and `mad24` when there is a third argument.
    Mul24 {
        high: bool,
        saturate: bool,
    },
    Sad,
    Div,
    Rem,
    Abs,
    Neg,
    Min {
        relu: bool,
    },
    Max {
        relu: bool,
    },
    And,
    Or,
    Xor,
    Not,
    Cnot,
    /// With its truth table.
    Lop3(u8),
    Shl,
    Shr,
    /// `shf`.
    Funnel {
        left: bool,
        clamp: bool,
    },
    Popc,
    Clz,
    Bfind {
        shift_amount: bool,
    },
    Fns,
    Brev,
    Bfe,
    Bfi,
    Bmsk {
        clamp: bool,
    },
    Szext {
        clamp: bool,
    },
    Prmt(Permute),
    /// The instruction's type is that of `a`.
    Dp4a {
        b_signed: bool,
    },
    Dp2a {
        b_signed: bool,
        high: bool,
    },
}

/// The part of a product that is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Low,
    High,
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CarryOp {
    Add,
    Sub,
    Mad(Product),
}

/// The mode of `prmt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permute {
    Generic,
    Forward4,
    Backward4,
    Replicate8,
    EdgeClampLeft,
    EdgeClampRight,
    Replicate16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
    /// `div.approx`, which gives 0 for a very large divisor.
    DivApproximate,
    Rcp,
    Sqrt,
    Rsqrt,
    /// `rcp.approx.ftz.f64`, which uses and makes only the upper 32 bits.
    RcpUpper,
    /// `rsqrt.approx.ftz.f64`, likewise.
    RsqrtUpper,
    Abs,
    Neg,
    Min,
    Max,
    Copysign,
    Sin,
    Cos,
    Lg2,
    Ex2,
    Tanh,
}

/// The modifiers of floating-point instructions and conversions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatMode {
    pub rounding: Rounding,
    pub ftz: bool,
    /// `.sat`.
    pub saturate: bool,
    /// `.satfinite`.
    pub finite: bool,
    pub relu: bool,
    /// `.NaN`: a minimum or maximum passes a NaN on.
    pub keep_nan: bool,
    /// `.xorsign.abs`.
    pub xor_sign: bool,
    /// `.approx` or `.full`: the result need only lie within the manual's error bound.
    pub approximate: bool,
    /// An `add`, `sub` or `mul` that names no rounding, and so may be fused with its neighbour.
    pub may_contract: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// `.num`: true unless an operand is NaN.
    Always,
    /// `.nan`, together with `unordered`.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compare {
    pub comparison: Comparison,
    /// The answer when an operand is NaN.
    pub unordered: bool,
    pub ty: Type,
    pub ftz: bool,
    /// `And`, `Or` or `Xor` with a third argument.
    pub combine: Option<IntegerOp>,
    /// `Pred` for `setp`, whose second result is the opposite answer or, for a packed type, the upper half's.
    pub result: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatClass {
    Finite,
    Infinite,
    Number,
    NotANumber,
    Normal,
    Subnormal,
}

/// A scalar or SIMD video instruction. It always has three arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Video {
    pub op: VideoOp,
    /// Whether the result, `a` and `b` are signed.
    pub signed: [bool; 3],
    pub saturate: bool,
    /// `Add`, `Min` or `Max` of the outcome and `c`.
    pub secondary: Option<VideoOp>,
    pub selection: VideoSelection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VideoOp {
    Add,
    Sub,
    Average,
    AbsDiff,
    Min,
    Max,
    Shl { clamp: bool },
    Shr { clamp: bool },
    Set(Comparison),
    Mad { negate_product: bool, negate_c: bool, plus_one: bool, shift: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VideoSelection {
    /// The fields of the result, of `a` and of `b`.
    Scalar([Field; 3]),
    /// For each of 2 or 4 lanes, the element of the pair `b:a` that each side takes. `mask` has a bit for each lane.
    Simd { lanes: u8, a: [u8; 4], b: [u8; 4], mask: u8 },
}

/// A byte, half or whole of a 32-bit register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub shift: u8,
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierOp {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpOp {
    /// `bar.warp.sync`.
    Sync,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Reduction),
    Elect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// The operation of `redux`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Add,
    Min { signed: bool },
    Max { signed: bool },
    And,
    Or,
    Xor,
}

impl Reduction {
    /// The number that changes no result, which a lane gives if it takes no part.
    pub fn identity(self) -> u32 {
        match self {
            Self::Min { signed: true } => 0x7fff_ffff,
            Self::Max { signed: true } => 0x8000_0000,
            Self::Min { signed: false } | Self::And => 0xffff_ffff,
            Self::Max { signed: false } | Self::Add | Self::Or | Self::Xor => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// `None` for an indirect call, whose argument is the function's address.
    pub callee: Option<FunctionId>,
    pub arguments: Vec<Transfer>,
    pub results: Vec<Transfer>,
}

/// Bytes that a call copies between two frames. Both offsets are multiples of 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub caller_offset: u32,
    pub callee_offset: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `vprintf`.
    Print,
    Malloc,
    Free,
    /// `__assertfail`.
    AssertFail,
}
