//! How a value varies across a group of threads, and how each operation passes that on.
//!
//! A group is a power of two of consecutive threads, up to a warp, and the block's width is a multiple of it.

use cuvee_ptx::Space;
use cuvee_ptx::ir::{Comparison, Special, WarpOp};

use crate::{Binary, Function, InstData, Op, Unary, Value};

/// A larger step gains a back end nothing, and a group's worth of this one cannot overflow.
const MAX_STRIDE: i64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Lane `n` holds lane 0's value plus `n * stride`. For a pure operation, lane 0's value is that operation on lane
    /// 0's arguments, even if lane 0 is not running.
    Linear {
        stride: i64,
        /// Lane 0's value is a multiple of 2 to this power.
        zeros: u32,
        /// If not, it is linear unless an index wrapped around or was clamped inside the group.
        certain: bool,
    },
    Varying,
}

impl Shape {
    pub const UNIFORM: Self = Self::linear(0, 0, true);

    const fn linear(stride: i64, zeros: u32, certain: bool) -> Self {
        if stride <= -MAX_STRIDE || stride >= MAX_STRIDE || (stride == 0 && !certain) {
            return Self::Varying;
        }
        Self::Linear { stride, zeros: if zeros < 32 { zeros } else { 32 }, certain }
    }

    pub fn of_constant(bits: u64) -> Self {
        Self::linear(0, bits.trailing_zeros(), true)
    }

    /// The shape of each result of `inst` in a group of `lanes` threads, given the shapes of its arguments.
    pub fn of_results(function: &Function, inst: &InstData, lanes: u32, shape: &dyn Fn(Value) -> Self) -> Self {
        Rules { function, lanes, shape }.results(inst)
    }

    pub fn is_uniform(self) -> bool {
        matches!(self, Self::Linear { stride: 0, .. })
    }

    /// Whether lane 0's value says everything.
    pub fn is_certain(self) -> bool {
        matches!(self, Self::Linear { certain: true, .. })
    }

    pub fn stride(self) -> Option<i64> {
        self.parts().map(|(stride, ..)| stride)
    }

    fn parts(self) -> Option<(i64, u32, bool)> {
        if let Self::Linear { stride, zeros, certain } = self { Some((stride, zeros, certain)) } else { None }
    }

    /// The shape of a value that has one or the other.
    pub fn either(self, other: Self) -> Self {
        match (self.parts(), other.parts()) {
            (Some(a), Some(b)) if a.0 == b.0 => Self::linear(a.0, a.1.min(b.1), a.2 && b.2),
            _ => Self::Varying,
        }
    }
}

pub(super) struct Rules<'r> {
    pub function: &'r Function,
    pub lanes: u32,
    pub shape: &'r dyn Fn(Value) -> Shape,
}

impl Rules<'_> {
    /// The shape of each result of `inst`.
    pub fn results(&self, inst: &InstData) -> Shape {
        let is_uniform = |values: &[Value]| values.iter().all(|&value| (self.shape)(value).is_uniform());
        let uniform_if = |holds: bool| if holds { Shape::UNIFORM } else { Shape::Varying };
        let first = || (self.shape)(inst.arguments[0]);
        match inst.op {
            Op::Special(special) => self.special(special),
            Op::Binary(op) => self.binary(op, inst.arguments[0], inst.arguments[1]).unwrap_or(Shape::Varying),
            Op::Compare { comparison, .. } => uniform_if(
                is_uniform(&inst.arguments)
                    || self.agrees(comparison, inst.arguments[0], inst.arguments[1]) == Some(true),
            ),
            Op::Select if first().is_uniform() => {
                (self.shape)(inst.arguments[1]).either((self.shape)(inst.arguments[2]))
            }
            Op::Unary(Unary::Low) | Op::ToGeneric(Space::Global) | Op::FromGeneric(Space::Global) => first(),
            Op::Unary(Unary::Extend { .. }) if let Some((stride, zeros, _)) = first().parts() => {
                Shape::linear(stride, zeros, stride == 0 || self.lane_bits(first()).is_some())
            }
            // Each thread has local memory of its own.
            Op::ToGeneric(Space::Local) | Op::FromGeneric(Space::Local) | Op::IsSpace(_) => Shape::Varying,
            Op::Address(crate::Symbol::Frame) => Shape::Varying,
            Op::Load(access, _) => uniform_if(access.space != Space::Local && first().is_uniform()),
            Op::Barrier { .. } => uniform_if(is_uniform(&inst.arguments[..2])),
            Op::Warp(WarpOp::MatchAny(_) | WarpOp::Elect) => Shape::Varying,
            Op::Warp(_) => uniform_if(is_uniform(&inst.arguments[1..])),
            op => uniform_if(op.is_pure() && is_uniform(&inst.arguments)),
        }
    }

    fn special(&self, special: Special) -> Shape {
        match special {
            Special::ThreadId(0) | Special::LaneId => Shape::linear(1, self.lanes.ilog2(), true),
            Special::BlockSize(0) => Shape::linear(0, self.lanes.ilog2(), true),
            Special::Clock(_) | Special::LaneMask(_) => Shape::Varying,
            _ => Shape::UNIFORM,
        }
    }

    /// If the lanes differ only in one run of bits, which holds the lane's number: the start and the end of that run.
    fn lane_bits(&self, shape: Shape) -> Option<(u32, u32)> {
        let (stride, zeros, certain) = shape.parts()?;
        let start = stride.trailing_zeros();
        let end = start + self.lanes.ilog2();
        (certain && stride > 0 && stride.count_ones() == 1 && zeros >= end).then_some((start, end))
    }

    /// Whether all lanes lie on one side of a bound.
    fn agrees(&self, comparison: Comparison, value: Value, bound: Value) -> Option<bool> {
        let (_, end) = self.lane_bits((self.shape)(value))?;
        let first_above = match comparison {
            Comparison::Lt | Comparison::Ge => (self.shape)(bound),
            Comparison::Le | Comparison::Gt => Shape::of_constant(self.function.as_constant(bound)?.wrapping_add(1)),
            _ => return None,
        };
        first_above.parts().map(|(stride, zeros, _)| stride == 0 && zeros >= end)
    }

    fn binary(&self, op: Binary, a: Value, b: Value) -> Option<Shape> {
        let ((a_stride, a_zeros, a_certain), (b_stride, b_zeros, b_certain)) =
            ((self.shape)(a).parts()?, (self.shape)(b).parts()?);
        let (width, constant) = (self.function.width(a), self.function.as_constant(b));
        let (certain, common_zeros) = (a_certain && b_certain, a_zeros.min(b_zeros));
        let amount = constant.map(|bits| bits as u32 % width.bits());
        Some(match op {
            Binary::Add => Shape::linear(a_stride + b_stride, common_zeros, certain),
            Binary::Sub => Shape::linear(a_stride - b_stride, common_zeros, certain),
            // A clamped index is nearly always inside its bounds.
            Binary::Min { .. } | Binary::Max { .. } if a_stride == 0 || b_stride == 0 => {
                Shape::linear(a_stride + b_stride, common_zeros, a_stride == b_stride)
            }
            _ if b_stride != 0 => match op {
                Binary::Or | Binary::Xor if a_stride == 0 => return self.binary(op, b, a),
                _ => return None,
            },
            Binary::Mul if a_stride == 0 => Shape::linear(0, a_zeros + b_zeros, true),
            Binary::Mul => Shape::linear(a_stride.checked_mul(width.signed(constant?))?, a_zeros + b_zeros, certain),
            Binary::Shl if a_stride == 0 => Shape::linear(0, a_zeros + amount.unwrap_or(0), true),
            Binary::Shl => Shape::linear(a_stride.checked_mul(1 << amount?.min(32))?, a_zeros + amount?, certain),
            Binary::And if a_stride == 0 => Shape::linear(0, a_zeros.max(b_zeros), true),
            Binary::Or | Binary::Xor if a_stride == 0 => Shape::linear(0, common_zeros, true),
            _ if a_stride == 0 => Shape::UNIFORM,
            _ => {
                let (start, end) = self.lane_bits((self.shape)(a))?;
                let run = u64::from(self.lanes - 1) << start;
                let misses_run = b_zeros >= end || constant.is_some_and(|bits| bits & run == 0);
                // A divisor of 0 would make every lane's remainder the same.
                let is_whole_divisor = b_zeros >= end && constant.is_some_and(|bits| bits != 0);
                match op {
                    Binary::And if misses_run => Shape::linear(0, a_zeros.max(b_zeros), true),
                    Binary::And if constant? & run == run => Shape::linear(a_stride, a_zeros, true),
                    Binary::Or | Binary::Xor if misses_run => Shape::linear(a_stride, common_zeros, true),
                    Binary::Shr { .. } if amount? >= end => Shape::UNIFORM,
                    Binary::Shr { .. } if amount? <= start => {
                        Shape::linear(a_stride >> amount?, a_zeros - amount?, true)
                    }
                    Binary::Div { signed: false } if b_zeros >= end => Shape::UNIFORM,
                    Binary::Rem { signed: false } if is_whole_divisor => Shape::linear(a_stride, common_zeros, true),
                    _ => return None,
                }
            }
        })
    }
}
