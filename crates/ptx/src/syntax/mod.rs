//! Reads PTX into directives and generic instructions. It gives no opcode a meaning, so it accepts all of them.
//!
//! The tree borrows its names from the text. [`Module::kernels`] sums up each kernel for callers that only launch it.

mod escapes;
mod expression;
mod features;
mod initializer;
mod lexer;
mod link;
mod parser;
mod print;
mod reach;

use std::ops::Range;

pub(crate) use features::register_features;
pub use initializer::{AddressElement, Initializer, SparseBytes};
pub use link::link;
pub use parser::parse;
pub(crate) use reach::References;

use crate::{LaunchBounds, Position, SourceMap, Space, Type};

#[derive(Clone, Debug)]
pub struct Module<'a> {
    /// Where the header starts.
    pub position: Position,
    /// The offset in the text just after the header.
    pub header_end: usize,
    /// `.version`, as major and minor.
    pub version: (u32, u32),
    /// The architecture in `.target`, such as `sm_90a`.
    pub target: &'a str,
    /// The other words of `.target`, such as `debug`.
    pub target_options: Vec<&'a str>,
    pub address_size: Option<u32>,
    pub sources: SourceMap,
    pub variables: Vec<Variable<'a>>,
    /// Definitions and declarations alike, so one name can occur twice.
    pub functions: Vec<Function<'a>>,
    /// Each `.alias`, with the function that it stands for.
    pub aliases: Vec<(&'a str, &'a str)>,
}

impl Module<'_> {
    /// The number in the target: 90 for `sm_90a`.
    pub fn architecture(&self) -> u32 {
        let digits = self.target.trim_matches(|c: char| !c.is_ascii_digit());
        digits.parse().unwrap_or(0)
    }
}

/// A variable, a register, a family of registers or a parameter.
#[derive(Clone, Debug)]
pub struct Variable<'a> {
    pub position: Position,
    pub name: &'a str,
    pub space: Space,
    pub ty: Type,
    /// The N of `.vN`, or 1.
    pub lanes: u32,
    /// In bytes: the declared alignment, or else the type's.
    pub align: u64,
    /// An array's extents. One that the text leaves open comes from the initialiser, or is 0.
    pub dimensions: Vec<u64>,
    /// In bytes.
    pub size: u64,
    /// The N of `%r<N>`.
    pub count: Option<u32>,
    pub external: bool,
    pub initializer: Option<Initializer<'a>>,
}

impl Variable<'_> {
    /// Whether it is the array that takes the rest of a variadic function's arguments.
    pub fn is_unsized(&self) -> bool {
        self.dimensions.first() == Some(&0)
    }
}

#[derive(Clone, Debug)]
pub struct Function<'a> {
    pub position: Position,
    pub name: &'a str,
    /// `.entry`, as opposed to `.func`.
    pub is_kernel: bool,
    pub signature: Signature<'a>,
    pub bounds: LaunchBounds,
    /// The first directive that asks for clusters, such as `reqnctapercluster`.
    pub cluster_directive: Option<&'a str>,
    /// The offset in the text just after its signature and directives.
    pub heading_end: usize,
    /// A declaration has none.
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Clone, Debug, Default)]
pub struct Signature<'a> {
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
}

/// A body is flat: nested scopes appear as balanced `Open` and `Close` statements.
#[derive(Clone, Debug)]
pub enum Statement<'a> {
    Open,
    Close,
    Label(&'a str, Position),
    Variable(Box<Variable<'a>>),
    Instruction(Instruction<'a>),
    /// `name: .callprototype`.
    Prototype(&'a str, Box<Signature<'a>>),
    /// `name: .branchtargets` or `name: .calltargets`. A target with a count, `L<N>`, stands for `L0` to `L(N-1)`.
    Targets(&'a str, Vec<(&'a str, Option<u32>)>),
}

#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    pub position: Position,
    /// Its bytes in the text, from the guard to the semicolon.
    pub span: Range<usize>,
    /// The register of `@p`, and whether it is `@!p`.
    pub guard: Option<(&'a str, bool)>,
    pub opcode: &'a str,
    /// Without their dots.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
}

impl Instruction<'_> {
    /// The opcode with its modifiers, as written.
    pub fn mnemonic(&self) -> String {
        self.modifiers.iter().fold(self.opcode.to_owned(), |text, modifier| text + "." + modifier)
    }
}

/// An operand. Constant expressions are already folded.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, or the sink `_`.
    Name(&'a str),
    /// `%tid.x` or `r.b0`.
    Member(&'a str, &'a str),
    /// `name+bytes`.
    Offset(&'a str, i64),
    /// `name[index]`.
    Element(&'a str, Box<Operand<'a>>),
    /// `generic(name)+bytes`.
    Generic(&'a str, i64),
    /// `0xff00(value)`, which picks one byte.
    Masked(u64, Box<Operand<'a>>),
    Integer {
        bits: u64,
        signed: bool,
    },
    /// A `0f` literal, as its bits.
    Single(u32),
    Double(f64),
    /// `!p`.
    Not(Box<Operand<'a>>),
    /// `-r`.
    Negated(Box<Operand<'a>>),
    /// `r|p`.
    Pair(Box<[Operand<'a>; 2]>),
    /// `[a]`, or `[image, {x, y}]`.
    Address(Vec<Operand<'a>>),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
}

impl<'a> Operand<'a> {
    /// Calls `visit` with every name inside.
    pub fn names(&self, visit: &mut impl FnMut(&'a str)) {
        match self {
            Self::Name(name) | Self::Member(name, _) | Self::Offset(name, _) | Self::Generic(name, _) => visit(name),
            Self::Element(name, index) => {
                visit(name);
                index.names(visit);
            }
            Self::Masked(_, inner) | Self::Not(inner) | Self::Negated(inner) => inner.names(visit),
            Self::Pair(pair) => pair.iter().for_each(|item| item.names(visit)),
            Self::Address(items) | Self::Vector(items) | Self::List(items) => {
                items.iter().for_each(|item| item.names(visit));
            }
            Self::Integer { .. } | Self::Single(_) | Self::Double(_) => {}
        }
    }
}

/// Places variables one after another, each at its alignment. This is how parameters and shared memory are laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The end of the last variable.
    pub size: u64,
}

impl Layout {
    /// Returns the variable's offset. A total that is too large to count stays at `u64::MAX`.
    pub fn place(&mut self, size: u64, align: u64) -> u64 {
        let offset = self.size.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        self.size = offset.saturating_add(size);
        offset
    }
}
