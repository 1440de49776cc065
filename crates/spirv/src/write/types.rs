//! Types and constants, each declared once, with the capability that it needs.

use cuvee_ssa::Width;
use rspirv::dr::{self, Operand};
use rspirv::spirv::{Capability, Decoration, Op, StorageClass, Word};
use rustc_hash::FxHashMap;

use super::{Writer, ids};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Bool,
    /// Whoever uses one of these three requires the capability, which depends on the use.
    U8,
    U16,
    F16,
    U32,
    /// Only images tell it from `U32`.
    I32,
    U64,
    F32,
    F64,
}

impl Scalar {
    pub fn bits(width: Width) -> Self {
        match width {
            Width::Pred => Self::Bool,
            Width::B32 => Self::U32,
            Width::B64 => Self::U64,
        }
    }

    pub fn float(width: Width) -> Self {
        if width == Width::B64 { Self::F64 } else { Self::F32 }
    }

    pub fn bytes(self) -> u32 {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::U16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::F64 => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    Scalar(Scalar),
    Vector(Scalar, u32),
    Pointer(StorageClass, Word),
    /// One that has been declared.
    Id(Word),
}

impl From<Scalar> for Ty {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl Ty {
    /// A vector, or for one element the scalar.
    pub fn of(scalar: Scalar, count: u32) -> Self {
        if count == 1 { Self::Scalar(scalar) } else { Self::Vector(scalar, count) }
    }
}

#[derive(Default)]
pub struct Types {
    types: FxHashMap<Ty, Word>,
    constants: FxHashMap<(Scalar, u64), Word>,
    undefined: FxHashMap<Scalar, Word>,
}

impl Writer<'_> {
    /// Adds a type, a constant or a global variable.
    pub fn declare(&mut self, op: Op, ty: Option<Ty>, operands: Vec<Operand>) -> Word {
        let (ty, id) = (ty.map(|ty| self.ty(ty)), self.b.id());
        self.b.module_mut().types_global_values.push(dr::Instruction::new(op, ty, Some(id), operands));
        id
    }

    pub fn ty(&mut self, ty: impl Into<Ty>) -> Word {
        let ty = ty.into();
        if let Some(&id) = self.types.types.get(&ty) {
            return id;
        }
        let bits = |scalar: Scalar| Operand::LiteralBit32(8 * scalar.bytes());
        let (op, operands) = match ty {
            Ty::Id(id) => return id,
            Ty::Scalar(Scalar::Bool) => (Op::TypeBool, Vec::new()),
            Ty::Scalar(scalar @ (Scalar::F16 | Scalar::F32 | Scalar::F64)) => (Op::TypeFloat, vec![bits(scalar)]),
            Ty::Scalar(scalar) => (Op::TypeInt, vec![bits(scalar), u32::from(scalar == Scalar::I32).into()]),
            Ty::Vector(scalar, count) => (Op::TypeVector, vec![Operand::IdRef(self.ty(scalar)), count.into()]),
            Ty::Pointer(class, to) => (Op::TypePointer, vec![class.into(), Operand::IdRef(to)]),
        };
        if ty == Ty::Scalar(Scalar::F64) {
            self.require(Capability::Float64);
        }
        let id = self.declare(op, None, operands);
        self.types.types.insert(ty, id);
        id
    }

    pub fn pointer(&mut self, class: StorageClass, to: impl Into<Ty>) -> Ty {
        Ty::Pointer(class, self.ty(to))
    }

    /// A new array type. It has an explicit layout if it has a stride.
    pub fn array(&mut self, element: impl Into<Ty>, length: u32, stride: Option<u32>) -> Ty {
        let operands = [self.ty(element), self.word(length.max(1))];
        let id = self.declare(Op::TypeArray, None, ids(&operands));
        stride.into_iter().for_each(|stride| self.b.decorate(id, Decoration::ArrayStride, [stride.into()]));
        Ty::Id(id)
    }

    /// A new interface block with one member.
    pub fn block_of(&mut self, member: impl Into<Ty>) -> Word {
        let member = self.ty(member);
        let id = self.declare(Op::TypeStruct, None, ids(&[member]));
        self.b.decorate(id, Decoration::Block, []);
        self.b.member_decorate(id, 0, Decoration::Offset, [0u32.into()]);
        id
    }

    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Word {
        if let Some(&id) = self.types.constants.get(&(scalar, bits)) {
            return id;
        }
        let (op, operands) = match scalar {
            Scalar::Bool => (if bits == 0 { Op::ConstantFalse } else { Op::ConstantTrue }, Vec::new()),
            Scalar::U64 | Scalar::F64 => (Op::Constant, vec![Operand::LiteralBit64(bits)]),
            _ => (Op::Constant, vec![Operand::LiteralBit32(bits as u32)]),
        };
        let id = self.declare(op, Some(scalar.into()), operands);
        self.types.constants.insert((scalar, bits), id);
        id
    }

    pub fn undefined(&mut self, scalar: Scalar) -> Word {
        if let Some(&id) = self.types.undefined.get(&scalar) {
            return id;
        }
        let id = self.declare(Op::Undef, Some(scalar.into()), Vec::new());
        self.types.undefined.insert(scalar, id);
        id
    }
}
