//! A device's cooperative matrices: their forms, their layouts, and their types in SPIR-V.

use cuvee_ptx::matrix::{Element, Fragment, Role, Shape};
use rspirv::dr::Builder;
use rspirv::spirv::{Capability, CooperativeMatrixUse, FPEncoding, Scope, Word};

/// A product that the device offers at subgroup scope, without saturation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixForm {
    pub shape: Shape,
    /// Of A, of B, and of both C and the result.
    pub elements: [Element; 3],
}

impl MatrixForm {
    /// Whether A, B or C has signed integers. Sums have a sign unless both factors have none.
    pub fn is_signed(self, operand: usize) -> bool {
        self.elements[operand].is_signed_integer() && self.elements[..2] != [Element::U8; 2]
    }
}

/// A form whose layout is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CooperativeMatrix {
    pub form: MatrixForm,
    /// A, B and C over a whole warp. Where an invocation carries several threads, its words are dealt out to them in turn.
    pub(crate) fragments: [Fragment; 3],
    /// The elements of each in one invocation.
    pub(crate) lengths: [u32; 3],
}

pub const ROLES: [Role; 3] = [Role::A, Role::B, Role::Accumulator];

/// The capabilities that matrices of this element need, each with its extension if it has one.
pub fn requirements(element: Element) -> impl Iterator<Item = (Capability, Option<&'static str>)> {
    const BFLOAT: Option<&str> = Some("SPV_KHR_bfloat16");
    let own: &[_] = match element {
        Element::F16 => &[(Capability::Float16, None)],
        Element::Bf16 => &[(Capability::BFloat16TypeKHR, BFLOAT), (Capability::BFloat16CooperativeMatrixKHR, BFLOAT)],
        Element::S8 | Element::U8 => &[(Capability::Int8, None)],
        _ => &[],
    };
    own.iter().copied().chain([(Capability::CooperativeMatrixKHR, Some("SPV_KHR_cooperative_matrix"))])
}

/// The operands of an operand's type after its element, as numbers that are to be constants.
pub fn parameters(form: MatrixForm, operand: usize) -> [u32; 4] {
    use CooperativeMatrixUse::{MatrixAKHR, MatrixAccumulatorKHR, MatrixBKHR};
    let (rows, columns) = form.shape.extent(ROLES[operand]);
    [Scope::Subgroup as u32, rows, columns, [MatrixAKHR, MatrixBKHR, MatrixAccumulatorKHR][operand] as u32]
}

#[derive(Clone, Copy)]
pub struct Types {
    pub matrix: Word,
    pub element: Word,
    /// As many elements as fill 32 bits.
    pub packed: Word,
}

impl Types {
    pub fn new(spirv: &mut Builder, form: MatrixForm, operand: usize, parameters: [Word; 4]) -> Self {
        let (element, [scope, rows, columns, usage]) = (form.elements[operand], parameters);
        let scalar = match element {
            Element::Bf16 => spirv.type_float(16, Some(FPEncoding::BFloat16KHR)),
            Element::F16 | Element::F32 => spirv.type_float(element.bits(), None),
            _ => spirv.type_int(element.bits(), form.is_signed(operand).into()),
        };
        let packed =
            if element.per_register() == 1 { scalar } else { spirv.type_vector(scalar, element.per_register()) };
        Self { matrix: spirv.type_cooperative_matrix_khr(scalar, scope, rows, columns, usage), element: scalar, packed }
    }
}
