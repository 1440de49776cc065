//! Matrix instructions, as loads and stores and as exchanges that touch no memory.

use cuvee_ptx::Type::{self, B32};
use cuvee_ptx::ir::{Access, BarrierOp, Instruction, Operand, Special, WarpOp};
use cuvee_ptx::matrix::{self, Direction, LaneFunction, RowTransfer, TileTransfer};

use super::Translator;
use crate::{InstData, Op, Value, Values, Width};

/// How many instructions back a load looks for a meeting of its warp.
const LOOK_BACK: usize = 4096;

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

    fn rows(&mut self, rows: RowTransfer, access: Access, instruction: &Instruction) {
        let mut arguments = self.read_all(&instruction.arguments[1..], B32);
        arguments.insert(0, self.address(instruction.arguments[0], access.space));
        if rows.direction == Direction::Load {
            self.sync_before_load();
        }
        let values =
            self.b.emit(Op::MatrixRows(rows, access), &arguments, &[Width::B32; 4][..instruction.results.len()]);
        self.write_all(&instruction.results, &values, B32);
        if rows.direction == Direction::Store {
            self.sync_warp();
        }
    }

    /// The warp need not meet if nothing can have been written since it last did.
    fn sync_before_load(&self) {
        let writes_nothing = |op: Op| match op {
            Op::MatrixRows(rows, _) => rows.direction == Direction::Load,
            _ => op.is_pure() || matches!(op, Op::Get(_) | Op::Set(_) | Op::Load(..) | Op::Matrix(_)),
        };
        let function = self.b.function();
        let has_met =
            match function.insts_of(self.b.block.get()).rev().take(LOOK_BACK).find(|it| !writes_nothing(it.op)) {
                Some(InstData { op: Op::Barrier { op: BarrierOp::Sync, aligned }, .. }) => *aligned,
                Some(InstData { op: Op::Warp(WarpOp::Sync), arguments, .. }) => {
                    function.as_constant(arguments[0]) == Some(u32::MAX.into())
                }
                _ => false,
            };
        drop(function);
        if !has_met {
            self.sync_warp();
        }
    }

    /// Without its constant.
    fn of_lane(&self, function: LaneFunction) -> Value {
        let (b, lane) = (self.b, self.b.special(Special::LaneId));
        let term = |it: matrix::Field| {
            b.shl(b.and(b.shr(lane, u64::from(it.from), false), u64::from(it.mask)), u64::from(it.to))
        };
        function.fields().into_iter().map(term).fold(b.word(0), |sum, term| b.add(sum, term))
    }

    /// Each lane moves its own elements. The warp meets around that, as they may be other lanes' data.
    fn tile(&mut self, tile: TileTransfer, access: Access, instruction: &Instruction) {
        let (b, fragment) = (self.b, tile.fragment());
        let (element, register) = (fragment.element, fragment.element.register());
        let pieces = if tile.moves_whole_registers() { 1 } else { element.per_register() };
        let bits = register.bits() / pieces;
        let unit = [Type::B8, Type::B16, B32].into_iter().find(|ty| ty.bits() == bits).unwrap_or(Type::B64);
        if tile.direction == Direction::Load {
            self.sync_before_load()
        } else {
            self.sync_warp()
        }
        let start = self.address(instruction.arguments[0], access.space);
        let stride = b.resize(self.read(instruction.arguments[1], Type::U32), b.width(start), false);
        let address = |this: &Self, register: u32, piece: u32| {
            let position = tile.position(register * element.per_register() + piece);
            // The lane's part is the same for every element, so the accesses come to share it.
            let [own, fixed] = [0, 1].map(|part| {
                let [line, offset] = position.map(|function| match part {
                    0 => b.resize(this.of_lane(function), b.width(start), false),
                    _ => b.constant(b.width(start), function.constant.into()),
                });
                let elements = b.add(b.mul(line, stride), offset);
                match element.bits() {
                    bits @ ..8 => b.shr(elements, u64::from((8 / bits).ilog2()), false),
                    bits => b.mul(elements, u64::from(bits / 8)),
                }
            });
            b.add(b.add(start, own), fixed)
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
