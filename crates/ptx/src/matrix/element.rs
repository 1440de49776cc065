//! The types of a matrix's elements. Some are narrower than any [`Type`].

use crate::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    B1,
    U4,
    S4,
    U8,
    S8,
    S32,
    /// Bits that are only moved.
    B16,
    E4m3,
    E5m2,
    F16,
    Bf16,
    /// An `f32` whose lowest 13 bits a product ignores. Loads keep them.
    Tf32,
    F32,
    F64,
}

impl Element {
    /// `name` has no leading dot.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "b1" => Self::B1,
            "u4" => Self::U4,
            "s4" => Self::S4,
            "u8" => Self::U8,
            "s8" => Self::S8,
            "s32" => Self::S32,
            "b16" => Self::B16,
            "e4m3" => Self::E4m3,
            "e5m2" => Self::E5m2,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "tf32" => Self::Tf32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::B1 => 1,
            Self::U4 | Self::S4 => 4,
            Self::U8 | Self::S8 | Self::E4m3 | Self::E5m2 => 8,
            Self::B16 | Self::F16 | Self::Bf16 => 16,
            Self::S32 | Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// The same type outside a matrix. Those narrower than a byte have none.
    pub fn scalar(self) -> Option<Type> {
        Some(match self {
            Self::B1 | Self::U4 | Self::S4 => return None,
            Self::U8 => Type::U8,
            Self::S8 => Type::S8,
            Self::S32 => Type::S32,
            Self::B16 => Type::B16,
            Self::E4m3 => Type::E4m3,
            Self::E5m2 => Type::E5m2,
            Self::F16 => Type::F16,
            Self::Bf16 => Type::Bf16,
            Self::Tf32 => Type::Tf32,
            Self::F32 => Type::F32,
            Self::F64 => Type::F64,
        })
    }

    /// The type of a register that holds such elements.
    pub fn register(self) -> Type {
        match self {
            Self::F32 | Self::Tf32 => Type::F32,
            Self::F64 => Type::F64,
            _ => Type::B32,
        }
    }

    /// How many are packed into one register, the first in its lowest bits.
    pub fn per_register(self) -> u32 {
        self.register().bits() / self.bits()
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::S4 | Self::S8 | Self::S32)
    }
}
