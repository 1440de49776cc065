//! Built-in variables, push constants and the clock.

use cuvee_ptx::ir::Special;
use cuvee_ssa::{InstData, Value};
use rspirv::spirv::{BuiltIn, Capability, Decoration, Op, Scope, StorageClass, Word};
use rustc_hash::FxHashMap;

use super::{Scalar, Ty, Writer};
use crate::{Capabilities, Field};

#[derive(Default)]
pub struct State {
    built_ins: FxHashMap<BuiltIn, Word>,
    push_constants: Option<Word>,
}

impl Writer<'_> {
    pub fn built_in(&mut self, built_in: BuiltIn, ty: Ty) -> Word {
        let variable = self.inputs.built_ins.get(&built_in).copied().unwrap_or_else(|| {
            let variable = self.global_variable(StorageClass::Input, ty);
            self.b.decorate(variable, Decoration::BuiltIn, [built_in.into()]);
            self.inputs.built_ins.insert(built_in, variable);
            variable
        });
        self.op(Op::Load, ty, &[variable])
    }

    pub fn special(&mut self, special: Special, inst: &InstData) {
        let (built_in, axis) = match special {
            Special::BlockId(axis) => (BuiltIn::WorkgroupId, axis),
            Special::GridSize(axis) => (BuiltIn::NumWorkgroups, axis),
            _ => unreachable!("{special:?} follows from the block's shape"),
        };
        let all = self.built_in(built_in, Ty::Vector(Scalar::U32, 3));
        let id = self.extract(Scalar::U32, all, axis.into());
        self.define(inst.results[0], id, Scalar::U32);
    }

    pub fn clock(&mut self, inst: &InstData) {
        self.require(Capability::ShaderClockKHR);
        self.require_extension("SPV_KHR_shader_clock");
        let scope = if self.target.has(Capabilities::DEVICE_CLOCK) { Scope::Device } else { Scope::Subgroup };
        let scope = self.word(scope as u32);
        let id = self.op(Op::ReadClockKHR, Scalar::U64, &[scope]);
        self.define(inst.results[0], id, Scalar::U64);
    }

    pub fn field(&mut self, field: Field, result: Value) {
        let (_, offset) = self.interface.fields.iter().find(|(it, _)| *it == field).expect("the interface lists it");
        self.pushed(*offset, field.width().bits() / 8, result);
    }

    /// Defines `result` as so many bytes of the push constants.
    pub fn pushed(&mut self, offset: u32, bytes: u32, result: Value) {
        let mut id = self.pushed_word(offset / 4);
        if bytes == 8 {
            let high = self.pushed_word(offset / 4 + 1);
            id = self.join(id, high);
        } else if bytes < 4 {
            let operands = [id, self.word(offset % 4 * 8), self.word(bytes * 8)];
            id = self.op(Op::BitFieldUExtract, Scalar::U32, &operands);
        }
        self.define(result, id, Scalar::bits(self.width(result)));
    }

    fn pushed_word(&mut self, index: u32) -> Word {
        let variable = self.inputs.push_constants.unwrap_or_else(|| {
            let words = self.array(Scalar::U32, self.interface.push_bytes / 4, Some(4));
            let block = self.block_of(words);
            self.global_variable(StorageClass::PushConstant, Ty::Id(block))
        });
        self.inputs.push_constants = Some(variable);
        let (pointer, path) = (self.pointer(StorageClass::PushConstant, Scalar::U32), [self.word(0), self.word(index)]);
        let place = self.op(Op::AccessChain, pointer, &[variable, path[0], path[1]]);
        self.op(Op::Load, Scalar::U32, &[place])
    }
}
