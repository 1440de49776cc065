//! The operands of the matrix instructions. [`crate::matrix`] gives their modifiers a meaning.

use super::Decoder;
use crate::Space;
use crate::Type::{B32, U32};
use crate::error::Result;
use crate::ir::{Access, Op, Operand, Register};
use crate::matrix::{Direction, Fragment, Instruction, Refusal};
use crate::syntax::Operand as Written;

impl<'m> Decoder<'_, '_, 'm> {
    pub fn matrix(&mut self) -> Result<()> {
        let position = self.source.position;
        let form = Instruction::parse(self.source.opcode, &self.modifiers).map_err(|refusal| match refusal {
            Refusal::Invalid(sentence) => position.invalid(sentence),
            Refusal::Unsupported(what) => position.unsupported(what),
        })?;
        self.modifiers.clear();
        self.body.converged = true;
        match form {
            Instruction::Product(product) => {
                let operands = self.operands(4, 4)?;
                let mut arguments = Vec::new();
                for (operand, fragment) in operands[1..].iter().zip([product.a(), product.b(), product.c()]) {
                    arguments.extend(self.fragment_values(operand, &fragment)?);
                }
                let results = self.fragment_results(&operands[0], &product.d())?;
                self.emit(Op::Matrix(form, None), results, arguments)
            }
            Instruction::Transpose(_) => self.plain(Op::Matrix(form, None), B32, &[B32]),
            Instruction::Rows(rows) => {
                self.operands(2, 2)?;
                self.matrix_transfer(form, (rows.direction, rows.space), &rows.fragment(), None)
            }
            Instruction::Tile(tile) => {
                let stride = match self.operands(2, 3)?.get(2) {
                    Some(stride) => self.value(stride, U32)?,
                    None => Operand::Immediate(tile.default_stride().into()),
                };
                self.matrix_transfer(form, (tile.direction, tile.space), &tile.fragment(), Some(stride))
            }
        }
    }

    fn matrix_transfer(
        &mut self,
        form: Instruction,
        (direction, space): (Direction, Space),
        fragment: &Fragment,
        stride: Option<Operand>,
    ) -> Result<()> {
        let (operands, mut access) = (&self.source.operands, Access::plain(space));
        let (address, results, values) = match direction {
            Direction::Load => {
                (self.location(&operands[1], &mut access)?, self.fragment_results(&operands[0], fragment)?, Vec::new())
            }
            Direction::Store => {
                let address = self.writable_location(&operands[0], &mut access)?;
                (address, Vec::new(), self.fragment_values(&operands[1], fragment)?)
            }
        };
        if access.space == Space::Local {
            return Err(self.invalid("cannot use `.local` memory"));
        }
        self.emit(Op::Matrix(form, Some(access)), results, [address].into_iter().chain(stride).chain(values).collect())
    }

    fn fragment_values(&mut self, operand: &'m Written<'m>, fragment: &Fragment) -> Result<Vec<Operand>> {
        self.vector_values(operand, fragment.element.register(), fragment.registers())
    }

    fn fragment_results(&mut self, operand: &'m Written<'m>, fragment: &Fragment) -> Result<Vec<Option<Register>>> {
        self.vector_results(operand, fragment.element.register(), fragment.registers())
    }
}
