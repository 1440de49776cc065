//! Matrix instructions, as ordinary loads and stores and as exchanges that touch no memory.

use cuvee_ptx::Type::{self, B32};
use cuvee_ptx::ir::{Access, Comparison, Instruction, Operand};
use cuvee_ptx::matrix::{self, Direction, LaneFunction, RowTransfer, TileTransfer};

use super::Translator;
use crate::{Op, Value, Values, Width};

/// The words in one row of `ldmatrix` and `stmatrix`, and the rows in one matrix.
const ROW_WORDS: usize = 4;
const ROWS: u64 = 8;

impl Translator<'_, '_> {
    pub fn matrix(&mut self, form: matrix::Instruction, access: Option<Access>, instruction: &Instruction) {
        let ty = match (form, access) {
            (matrix::Instruction::Tile(tile), Some(access)) => return self.tile(tile, access, instruction),
            (matrix::Instruction::Rows(rows), Some(access)) => return self.rows(rows, access, instruction),
            (matrix::Instruction::Product(product), _) => product.d().element.register(),
            _ => B32,
        };
        let (b, mut words) = (self.b, self.read_all(&instruction.arguments, ty));
        if ty.bits() == 64 {
            words = words.iter().flat_map(|&value| b.halves(value)).collect();
        }
        let count = instruction.results.len() * ty.bits() as usize / 32;
        let mut values = b.emit(Op::Matrix(form), &words, &vec![Width::B32; count]);
        if ty.bits() == 64 {
            values = values.chunks(2).map(|halves| b.join(halves[0], halves[1])).collect();
        }
        self.write_all(&instruction.results, &values, ty);
    }

    /// Each of the first lanes moves one whole row, and an exchange deals the rows out or collects them.
    fn rows(&mut self, rows: RowTransfer, access: Access, instruction: &Instruction) {
        let (b, exchange) = (self.b, Op::Matrix(matrix::Instruction::Rows(rows)));
        let registers = rows.fragment().registers() as usize;
        let row = [(); ROW_WORDS].map(|()| b.function_mut().variables.push(Width::B32));
        let has_row = b.compare(self.lane(), Comparison::Lt, ROWS * registers as u64);
        let address = instruction.arguments[0];
        if rows.direction == Direction::Load {
            self.sync_warp();
            row.into_iter().for_each(|variable| self.set(variable, b.word(0)));
            self.only_if(has_row, |this| {
                let words =
                    b.emit(Op::Load(access, B32), &[this.address(address, access.space)], &[Width::B32; ROW_WORDS]);
                row.into_iter().zip(words).for_each(|(variable, word)| this.set(variable, word));
            });
            let values = b.emit(exchange, &row.map(|variable| self.get(variable)), &vec![Width::B32; registers]);
            return self.write_all(&instruction.results, &values, B32);
        }
        let words = b.emit(exchange, &self.read_all(&instruction.arguments[1..], B32), &[Width::B32; ROW_WORDS]);
        row.into_iter().zip(words).for_each(|(variable, word)| self.set(variable, word));
        self.only_if(has_row, |this| {
            let mut arguments = Values::from_slice(&[this.address(address, access.space)]);
            arguments.extend(row.map(|variable| this.get(variable)));
            b.emit(Op::Store(access, B32), &arguments, &[]);
        });
        self.sync_warp();
    }

    fn of_lane(&self, function: LaneFunction) -> Value {
        let (b, lane) = (self.b, self.lane());
        let term = |it: matrix::Field| {
            b.shl(b.and(b.shr(lane, u64::from(it.from), false), u64::from(it.mask)), u64::from(it.to))
        };
        let varying = function.fields().into_iter().map(term).fold(b.word(0), |sum, term| b.add(sum, term));
        b.add(varying, u64::from(function.constant))
    }

    /// Each lane moves its own elements. The warp meets around that, as they may be other lanes' data.
    fn tile(&mut self, tile: TileTransfer, access: Access, instruction: &Instruction) {
        let (b, fragment) = (self.b, tile.fragment());
        let (element, register) = (fragment.element, fragment.element.register());
        let pieces = if tile.moves_whole_registers() { 1 } else { element.per_register() };
        let bits = register.bits() / pieces;
        let unit = [Type::B8, Type::B16, B32].into_iter().find(|ty| ty.bits() == bits).unwrap_or(Type::B64);
        self.sync_warp();
        let start = self.address(instruction.arguments[0], access.space);
        let stride = b.resize(self.read(instruction.arguments[1], Type::U32), Width::B64, false);
        let address = |this: &Self, register: u32, piece: u32| {
            let position = tile.position(register * element.per_register() + piece);
            let [line, offset] = position.map(|function| b.resize(this.of_lane(function), Width::B64, false));
            let bit = b.mul(b.add(b.mul(line, stride), offset), u64::from(element.bits()));
            b.add(start, b.resize(b.shr(bit, 3, false), b.width(start), false))
        };
        if tile.direction == Direction::Load {
            let distinct = fragment.distinct_elements() / element.per_register();
            let load = |register: u32| {
                let piece =
                    |piece| b.emit(Op::Load(access, unit), &[address(self, register, piece)], &[Width::of(unit)])[0];
                let parts: Values = (0..pieces).map(piece).collect();
                if pieces == 1 { parts[0] } else { b.pack(&parts, bits) }
            };
            let loaded: Values = (0..distinct).map(load).collect();
            let values: Values = loaded.iter().copied().cycle().take(instruction.results.len()).collect();
            return self.write_all(&instruction.results, &values, register);
        }
        let operands: &[Operand] = &instruction.arguments[2..];
        for (index, value) in (0..).zip(self.read_all(operands, register)) {
            for piece in 0..pieces {
                let part = b.shr(value, u64::from(piece * bits), false);
                b.emit(Op::Store(access, unit), &[address(self, index, piece), part], &[]);
            }
        }
        self.sync_warp();
    }
}
