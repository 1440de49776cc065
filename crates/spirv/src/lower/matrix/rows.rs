//! `ldmatrix` and `stmatrix`. Each lane learns the addresses of the rows that it has a part in, and moves that part.

use cuvee_ptx::ir::Access;
use cuvee_ptx::matrix::{Direction, RowTransfer};
use cuvee_ptx::{Space, Type};
use cuvee_ssa::{Op, Value, Values, Width};

use super::exchange::Exchange;

pub fn lower(exchange: &mut Exchange<'_, '_>, transfer: RowTransfer, access: Access, arguments: &[Value]) -> Values {
    let b = exchange.b;
    let own_row = match access.space {
        Space::Generic => b.value(Op::FromGeneric(Space::Shared), &arguments[..1], Width::B32),
        _ => arguments[0],
    };
    let access = Access { space: Space::Shared, ..access };
    let (unit, pieces) = if transfer.transposed { (Type::B16, 2) } else { (Type::B32, 1) };
    let mut address = |register: u32, piece: u32| {
        let [lane, offset] = transfer.position(2 * register + piece);
        b.add(exchange.shuffle(own_row, lane), b.shl(exchange.of_lane(offset), 1))
    };
    if transfer.direction == Direction::Load {
        let load = |register| {
            let piece = |piece| b.emit(Op::Load(access, unit), &[address(register, piece)], &[Width::B32])[0];
            b.pack(&(0..pieces).map(piece).collect::<Values>(), unit.bits())
        };
        return (0..transfer.fragment().registers()).map(load).collect();
    }
    for (register, &word) in (0..).zip(&arguments[1..]) {
        for piece in 0..pieces {
            let part = b.shr(word, u64::from(piece * unit.bits()), false);
            b.emit(Op::Store(access, unit), &[address(register, piece), part], &[]);
        }
    }
    Values::new()
}
