//! A function's frame. Each 32-bit word whose address is never taken becomes a variable, so that parameters and the
//! arguments of calls need no memory.

use std::ops::Range;

use cuvee_ptx::ir::{self as ptx, Access, Operand};
use cuvee_ptx::{Space, Type};
use rustc_hash::FxHashMap;

use super::Translator;
use crate::{Op, Symbol, Value, Variable, Width};

const LOCAL: Access = Access::plain(Space::Local);

pub struct Frame {
    /// The bytes that stay in memory, in whole words. They are sorted and do not overlap.
    in_memory: Vec<Range<u32>>,
    /// By offset.
    words: FxHashMap<u32, Variable>,
}

impl Frame {
    pub fn new(function: &ptx::Function) -> Self {
        let whole_words = |range: &Range<u32>| range.start & !3..range.end.next_multiple_of(4);
        let mut in_memory: Vec<_> = function.escaped.iter().map(whole_words).collect();
        in_memory.sort_unstable_by_key(|range| range.start);
        in_memory.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        Self { in_memory, words: FxHashMap::default() }
    }

    fn is_in_memory(&self, offset: u32) -> bool {
        let following = self.in_memory.partition_point(|range| range.start <= offset);
        self.in_memory[..following].last().is_some_and(|range| offset < range.end)
    }
}

impl Translator<'_, '_> {
    /// The frame takes up memory only once something asks for an address in it.
    pub fn frame_address(&mut self, offset: i64) -> Value {
        let b = self.b;
        b.function_mut().frame_bytes = self.source.frame_bytes.next_multiple_of(4);
        let start =
            if self.source.is_kernel { b.word(0) } else { b.value(Op::Address(Symbol::Frame), &[], Width::B32) };
        b.add(start, offset as u64)
    }

    /// The offset of an access, if it is a valid one by name that touches a word outside memory.
    pub fn offset_in_words(&self, address: Operand, access: Access, bytes: u32) -> Option<u32> {
        let (Operand::Frame(offset), Space::Local) = (address, access.space) else { return None };
        let offset = u32::try_from(offset.wrapping_add(access.offset)).ok()?;
        let is_valid = offset % bytes == 0 && bytes <= self.source.frame_bytes.saturating_sub(offset);
        (is_valid && !(offset..offset + bytes).step_by(4).all(|at| self.frame.is_in_memory(at))).then_some(offset)
    }

    fn word_variable(&mut self, offset: u32) -> Variable {
        *self.frame.words.entry(offset).or_insert_with(|| self.b.add_variable(Width::B32))
    }

    pub fn read_word(&mut self, offset: u32) -> Value {
        if self.frame.is_in_memory(offset) {
            return self.b.emit(Op::Load(LOCAL, Type::B32), &[self.frame_address(offset.into())], &[Width::B32])[0];
        }
        let variable = self.word_variable(offset);
        self.get(variable)
    }

    pub fn write_word(&mut self, offset: u32, word: Value) {
        if self.frame.is_in_memory(offset) {
            self.b.emit(Op::Store(LOCAL, Type::B32), &[self.frame_address(offset.into()), word], &[]);
            return;
        }
        let variable = self.word_variable(offset);
        self.set(variable, word);
    }

    pub fn read_frame(&mut self, offset: u32, ty: Type) -> Value {
        let word = self.read_word(offset & !3);
        match ty.bits() {
            64 => self.b.join(word, self.read_word(offset + 4)),
            bits => self.b.field(word, offset % 4 * 8, bits, false),
        }
    }

    pub fn write_frame(&mut self, offset: u32, ty: Type, value: Value) {
        let b = self.b;
        match ty.bits() {
            64 => b.halves(value).into_iter().zip([0, 4]).for_each(|(half, at)| self.write_word(offset + at, half)),
            32 => self.write_word(offset, value),
            bits => {
                let (shift, old) = (u64::from(offset % 4 * 8), self.read_word(offset & !3));
                self.write_word(offset & !3, b.blend(b.word(((1 << bits) - 1) << shift), b.shl(value, shift), old));
            }
        }
    }
}
