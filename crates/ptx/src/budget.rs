//! Counts what a module is made of, since a few bytes of text can take hundreds as a tree.

use crate::Position;
use crate::error::Result;
use crate::limits::{MAX_OPERANDS, MAX_STATEMENTS, host_has};

/// About the most that each takes, in the tree and in the IR together.
const STATEMENT_BYTES: usize = 512;
const OPERAND_BYTES: usize = 128;
/// The host is asked for memory each time that the estimate has grown by this much.
const STEP_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Budget {
    statements: usize,
    operands: usize,
    /// The estimate when the host was last asked.
    asked_at: usize,
}

impl Budget {
    pub fn spend(&mut self, statements: usize, operands: usize, position: Position) -> Result<()> {
        self.statements += statements;
        self.operands += operands;
        if self.statements > MAX_STATEMENTS {
            return Err(position.invalid(format!("the module has more than {MAX_STATEMENTS} statements")));
        }
        if self.operands > MAX_OPERANDS {
            return Err(position.invalid(format!("the module has more than {MAX_OPERANDS} operands and modifiers")));
        }
        let bytes = self.statements * STATEMENT_BYTES + self.operands * OPERAND_BYTES;
        if bytes - self.asked_at > STEP_BYTES {
            self.asked_at = bytes;
            // Any list may double with its next item.
            if !host_has(bytes + STEP_BYTES) {
                return Err(position.out_of_memory());
            }
        }
        Ok(())
    }
}
