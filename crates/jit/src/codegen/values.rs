//! Cranelift's values, and the fields of the arena.
//!
//! One thread's predicate is an `I8` that is 0 or 1. Its other values are integers or floats, as whatever made them left
//! them, and each use casts them as it needs.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64, I128};
use cranelift_codegen::ir::{Endianness, InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value};
use cuvee_ptx::Space;
use cuvee_ssa::{self as ssa, Width};
use smallvec::SmallVec;

use super::Emitter;

/// For a load that gives the same value throughout the function, so that it can be shared, delayed or hoisted.
pub const UNCHANGING: MemFlagsData = MemFlagsData::trusted().with_readonly().with_can_move();
/// For an access that a check has allowed, or that the kernel is trusted with.
pub const ALLOWED: MemFlagsData = MemFlagsData::new().with_notrap();

pub type Values = SmallVec<[Value; 4]>;

/// Whether a space's addresses are 32-bit offsets from a base, and not the host's own.
pub fn is_window(space: Space) -> bool {
    Width::of_address(space) == Width::B32
}

pub fn sized_type(bytes: u32) -> Type {
    [I8, I16, I32, I64, I128][bytes.ilog2() as usize]
}

pub fn integer_type(width: Width) -> Type {
    match width {
        Width::Pred => I8,
        Width::B32 => I32,
        Width::B64 => I64,
    }
}

pub fn float_type(width: Width) -> Type {
    if width == Width::B64 { F64 } else { F32 }
}

impl Emitter<'_> {
    pub fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    /// The type that keeps a value on the side of the host where it is used.
    pub fn preferred_type(&self, value: ssa::Value) -> Type {
        (if self.floats[value] { float_type } else { integer_type })(self.function.width(value))
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        match ty {
            F32 => self.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.ins().f64const(Ieee64::with_bits(bits)),
            _ => self.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64),
        }
    }

    /// The same bits as another type of the same size.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        let graph = &self.builder.func.dfg;
        match graph.value_def(value).inst().map(|inst| graph.insts[inst]) {
            Some(InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. }) => self.cast(arg, ty),
            Some(InstructionData::UnaryImm { opcode: Opcode::Iconst, imm }) => self.constant(ty, imm.bits() as u64),
            _ if ty.is_vector() => {
                self.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
            }
            _ => self.ins().bitcast(ty, MemFlagsData::new(), value),
        }
    }

    pub fn bits_of(&mut self, value: Value) -> Value {
        self.cast(value, self.type_of(value).as_int())
    }

    /// Truncates the bits of `value`, or extends them with zeros.
    pub fn resize(&mut self, value: Value, ty: Type) -> Value {
        let (from, to) = (self.type_of(value).bits(), ty.as_int());
        if from == to.bits() {
            return self.cast(value, ty);
        }
        let bits = self.bits_of(value);
        let resized = if from > to.bits() { self.ins().ireduce(to, bits) } else { self.ins().uextend(to, bits) };
        self.cast(resized, ty)
    }

    /// Compares an integer with a constant, which is cut to the integer's width.
    pub fn compare_with(&mut self, condition: IntCC, value: Value, constant: u64) -> Value {
        let constant = self.constant(self.type_of(value), constant);
        self.ins().icmp(condition, value, constant)
    }

    /// Adds a constant, which is cut to the integer's width.
    pub fn plus(&mut self, value: Value, constant: i64) -> Value {
        let value = self.bits_of(value);
        let constant = self.constant(self.type_of(value), constant as u64);
        self.ins().iadd(value, constant)
    }

    /// `constant` if `condition` holds, else `value`.
    pub fn replace_if(&mut self, condition: Value, constant: u64, value: Value) -> Value {
        let constant = self.constant(self.type_of(value), constant);
        self.ins().select(condition, constant, value)
    }

    /// A field of the arena that is the same for the whole block.
    pub fn uniform(&mut self, ty: Type, offset: usize) -> Value {
        let arena = self.arena;
        self.ins().load(ty, UNCHANGING, arena, offset as i32)
    }

    /// The address of the thread's element, of so many bytes, in a cell that would start at the arena.
    pub fn element(&mut self, bytes: u32) -> Value {
        let (arena, thread) = (self.arena, self.thread);
        let scaled = self.ins().ishl_imm_u(thread, i64::from(bytes.ilog2()));
        self.ins().iadd(arena, scaled)
    }

    pub fn load_own(&mut self, ty: Type, flags: MemFlagsData, cell: usize) -> Value {
        let element = self.element(ty.bytes());
        self.ins().load(ty, flags, element, cell as i32)
    }

    pub fn store_own(&mut self, cell: usize, value: Value) {
        let element = self.element(self.type_of(value).bytes());
        self.ins().store(MemFlagsData::trusted(), value, element, cell as i32);
    }

    /// The flags for reading what a cell held when the region began. Unless the region writes it, the load can wait.
    pub fn input_flags(&self, cell: u64) -> MemFlagsData {
        if self.written.contains(&cell) { MemFlagsData::trusted() } else { UNCHANGING }
    }
}
