//! Cooperative products. Their operands are built element by element from an invocation's words, which costs a driver
//! nothing, as the elements are in its registers in just that order.

use cuvee_ptx::matrix::{Element, LANES};
use cuvee_ssa::InstData;
use rspirv::dr::Operand;
use rspirv::spirv::{CooperativeMatrixOperands as Flags, Op, Word};
use rustc_hash::FxHashMap;

use super::{Scalar, Ty, Writer, ids};
use crate::matrices::{self, Types};

/// The types of A, B and C for each kind of matrix that has been used.
#[derive(Default)]
pub struct State(FxHashMap<u8, [Types; 3]>);

impl Writer<'_> {
    /// The arguments are all the words of an invocation's A, B and C, and the results those of its D.
    pub fn cooperative_product(&mut self, kind: u8, inst: &InstData) {
        let (matrix, types) = (&self.target.matrices[usize::from(kind)], self.matrix_types(kind));
        let (form, mut rest) = (matrix.form, &inst.arguments[..]);
        let threads = LANES / self.target.subgroup_width;
        // A small matrix has too few words for all the threads of an invocation.
        let words_in = |operand: usize| matrix.lengths[operand] / form.elements[operand].per_register();
        let operands = [0, 1, 2].map(|operand| {
            let (types, packed) = (types[operand], form.elements[operand].per_register());
            let (words, mut whole) =
                (rest.split_off(..(matrix.fragments[operand].registers() * threads) as usize), None);
            for (word, &value) in (0..words_in(operand)).zip(words.unwrap_or_default()) {
                let scalar = scalar_of(form.elements[operand]);
                let bits = self.read(value, scalar);
                let all = self.retype(bits, scalar.into(), Ty::Id(types.packed));
                for place in 0..packed {
                    let element = if packed == 1 { all } else { self.extract(Ty::Id(types.element), all, place) };
                    let so_far =
                        whole.unwrap_or_else(|| self.op(Op::CompositeConstruct, Ty::Id(types.matrix), &[element]));
                    let operands = [Operand::IdRef(element), Operand::IdRef(so_far), (word * packed + place).into()];
                    whole = Some(self.expression(Op::CompositeInsert, Ty::Id(types.matrix), operands.into()));
                }
            }
            whole.expect("a matrix has a word in each invocation")
        });

        let sums = Flags::MATRIX_C_SIGNED_COMPONENTS_KHR | Flags::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
        let signs = [Flags::MATRIX_A_SIGNED_COMPONENTS_KHR, Flags::MATRIX_B_SIGNED_COMPONENTS_KHR, sums];
        let flags: Flags = (0..3).filter(|&operand| form.is_signed(operand)).map(|operand| signs[operand]).collect();
        let operands = ids(&operands).into_iter().chain((!flags.is_empty()).then_some(flags.into())).collect();
        let (types, packed) = (types[2], form.elements[2].per_register());
        let sum = self.expression(Op::CooperativeMatrixMulAddKHR, Ty::Id(types.matrix), operands);
        for (word, &result) in (0..).zip(&inst.results) {
            let first = word % words_in(2) * packed;
            let parts: Vec<_> =
                (first..first + packed).map(|index| self.extract(Ty::Id(types.element), sum, index)).collect();
            let all =
                if packed == 1 { parts[0] } else { self.op(Op::CompositeConstruct, Ty::Id(types.packed), &parts) };
            let scalar = scalar_of(form.elements[2]);
            let id = self.retype(all, Ty::Id(types.packed), scalar.into());
            self.define(result, id, scalar);
        }
    }

    fn retype(&mut self, id: Word, from: Ty, to: Ty) -> Word {
        if self.ty(from) == self.ty(to) { id } else { self.op(Op::Bitcast, to, &[id]) }
    }

    fn matrix_types(&mut self, kind: u8) -> [Types; 3] {
        if let Some(&known) = self.matrices.0.get(&kind) {
            return known;
        }
        let form = self.target.matrices[usize::from(kind)].form;
        let all = [0, 1, 2].map(|operand| {
            let element = form.elements[operand];
            for (capability, extension) in matrices::requirements(element) {
                self.require(capability);
                extension.into_iter().for_each(|name| self.require_extension(name));
            }
            // A type may be declared only once. `Types::new` finds the writer's own, but not the other way round.
            match element {
                Element::F16 => self.ty(Ty::Vector(Scalar::F16, 2)),
                Element::U8 => self.ty(Ty::Vector(Scalar::U8, 4)),
                Element::F32 => self.ty(Scalar::F32),
                Element::S32 if form.is_signed(operand) => self.ty(Scalar::I32),
                _ => self.ty(Scalar::U32),
            };
            let parameters = matrices::parameters(form, operand).map(|number| self.word(number));
            Types::new(&mut self.b, form, operand, parameters)
        });
        *self.matrices.0.entry(kind).or_insert(all)
    }
}

/// The type in which a word of such elements is kept between instructions.
fn scalar_of(element: Element) -> Scalar {
    if element == Element::F32 { Scalar::F32 } else { Scalar::U32 }
}
