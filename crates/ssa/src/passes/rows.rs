//! `ldmatrix` and `stmatrix` for a CPU: each of the first lanes moves one whole row, and an exchange deals the rows out
//! or collects them.

use cuvee_ptx::Type::B32;
use cuvee_ptx::ir::{Comparison, Special};
use cuvee_ptx::matrix::{Direction, Instruction};

use crate::{Function, Op, Values, Width, rewrite};

const ROW: [Width; 4] = [Width::B32; 4];
const ROWS_IN_MATRIX: u64 = 8;

pub fn exchange_rows(function: &mut Function) {
    if !function.insts.values().any(|inst| matches!(inst.op, Op::MatrixRows(..))) {
        return;
    }
    rewrite(function, |b, inst| {
        let Op::MatrixRows(rows, access) = inst.op else { return None };
        let (exchange, matrices) = (Op::Matrix(Instruction::Rows(rows)), rows.fragment().registers());
        let (address, fragment) = inst.arguments.split_at(1);
        let lane = b.special(Special::LaneId);
        let has_row = b.compare(lane, Comparison::Lt, ROWS_IN_MATRIX * u64::from(matrices));
        if rows.direction == Direction::Load {
            let row = b.branch(has_row, || b.emit(Op::Load(access, B32), address, &ROW), || [b.word(0); 4].into());
            return Some(b.emit(exchange, &row, &ROW[..matrices as usize]));
        }
        let row = b.emit(exchange, fragment, &ROW);
        b.when(has_row, || drop(b.emit(Op::Store(access, B32), &[address, &row].concat(), &[])));
        Some(Values::new())
    });
}
