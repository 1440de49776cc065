//! The forms that a group's value takes, and the ways from one to another.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, F64X2, I8, I8X16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Type, Value};
use cuvee_ssa::{self as ssa, Width};

use super::Group;
use crate::codegen::values::{UNCHANGING, Values, integer_type};
use crate::lanes::{ALL_LANES, LANES};

#[derive(Clone, Default)]
pub struct Lanes {
    /// Lane 0's value, for a linear one.
    pub first: Option<Value>,
    /// Whether it really is linear, if that is not certain.
    pub is_linear: Option<Value>,
    /// Empty if it is certain.
    pub parts: Values,
    /// An earlier value that it is a uniform distance from.
    pub origin: Option<ssa::Value>,
}

impl Lanes {
    pub fn certain(first: Value) -> Self {
        Self { first: Some(first), ..Self::default() }
    }

    pub fn varying(parts: Values) -> Self {
        Self { parts, ..Self::default() }
    }
}

#[repr(align(64))]
struct MaskTable([[u32; LANES]; 1 << LANES]);

/// Each mask as a predicate.
static MASKS: MaskTable = {
    let (mut table, mut index) = ([[0; LANES]; 1 << LANES], 0);
    while index < LANES << LANES {
        let (mask, lane) = (index / LANES, index % LANES);
        table[mask][lane] = if mask >> lane & 1 == 1 { u32::MAX } else { 0 };
        index += 1;
    }
    MaskTable(table)
};

pub fn part_count(width: Width) -> usize {
    LANES * width.bits().max(32) as usize / 128
}

pub fn integer_parts(width: Width) -> Type {
    if width == Width::B64 { I64X2 } else { I32X4 }
}

pub fn float_parts(width: Width) -> Type {
    if width == Width::B64 { F64X2 } else { F32X4 }
}

impl Group<'_, '_> {
    pub fn part_type(&self, value: ssa::Value) -> Type {
        (if self.e.floats[value] { float_parts } else { integer_parts })(self.function.width(value))
    }

    /// Lane 0 of a linear value.
    pub fn first(&mut self, value: ssa::Value) -> Value {
        self.e.known_or_constant(self.values[value].first, value)
    }

    /// A vector of integers, of which each lane is cut to its width.
    pub fn vector_constant(&mut self, ty: Type, lane: impl Fn(i64) -> u64) -> Value {
        let bytes = |index| lane(i64::from(index)).to_le_bytes().into_iter().take(ty.lane_bits() as usize / 8);
        let bytes = self.e.builder.func.dfg.constants.insert((0..ty.lane_count()).flat_map(bytes).collect());
        self.e.ins().vconst(ty, bytes)
    }

    pub fn splat(&mut self, scalar: Value) -> Value {
        let scalar = if self.e.type_of(scalar) == I8 { self.spread(scalar) } else { scalar };
        let ty = self.e.type_of(scalar);
        self.e.ins().splat(ty.by(16 / ty.bytes()).expect("it has 4 or 8 bytes"), scalar)
    }

    /// One thread's predicate, as a lane of a group's.
    fn spread(&mut self, predicate: Value) -> Value {
        let one = self.e.ins().uextend(I32, predicate);
        self.e.ins().ineg(one)
    }

    /// The vectors of a value, in lanes of its own width.
    pub fn parts(&mut self, value: ssa::Value) -> Values {
        let width = self.function.width(value);
        if let Some(bits) = self.function.as_constant(value) {
            let bits = if width == Width::Pred { bits.wrapping_neg() } else { bits };
            return Values::from_elem(self.vector_constant(integer_parts(width), |_| bits), part_count(width));
        }
        match (&self.values[value], self.lockstep.shape(value).stride()) {
            (&Lanes { first: Some(first), ref parts, .. }, Some(stride)) if parts.is_empty() => {
                self.linear(first, stride, width)
            }
            (lanes, _) => lanes.parts.clone(),
        }
    }

    pub fn linear(&mut self, first: Value, stride: i64, width: Width) -> Values {
        if stride == 0 {
            return Values::from_elem(self.splat(first), part_count(width));
        }
        let (first, ty) = (self.e.bits_of(first), integer_parts(width));
        let (base, count) = (self.splat(first), i64::from(ty.lane_count()));
        let part = |index: i64| {
            let steps = self.vector_constant(ty, |lane| ((index * count + lane) * stride) as u64);
            self.e.ins().iadd(base, steps)
        };
        (0..part_count(width) as i64).map(part).collect()
    }

    /// The lanes in which two values of one width are equal.
    pub fn equal_lanes(&mut self, a: &[Value], b: &[Value]) -> Values {
        let equal = |(&a, &b)| {
            let [a, b] = [a, b].map(|part| self.e.bits_of(part));
            self.e.ins().icmp(IntCC::Equal, a, b)
        };
        let equal: Values = a.iter().zip(b).map(equal).collect();
        self.predicate_from(&equal)
    }

    /// A value that arrives as vectors. If it is likely to be linear, that is tested for where it matters.
    pub fn arrived(&mut self, value: ssa::Value, parts: Values) -> Lanes {
        let Some(stride) = self.lockstep.shape(value).stride() else { return Lanes::varying(parts) };
        let low = self.e.bits_of(parts[0]);
        let first = self.e.ins().extractlane(low, 0);
        let expected = self.linear(first, stride, self.function.width(value));
        let equal = self.equal_lanes(&parts, &expected);
        let both = self.e.ins().band(equal[0], equal[1]);
        Lanes { first: Some(first), is_linear: Some(self.e.ins().vall_true(both)), parts, origin: None }
    }

    /// One lane, as one thread's value.
    pub fn lane(&mut self, value: ssa::Value, lane: usize) -> Value {
        let (shape, width) = (self.lockstep.shape(value), self.function.width(value));
        match shape.stride().filter(|_| shape.is_certain()) {
            Some(0) => return self.first(value),
            Some(stride) => {
                let first = self.first(value);
                return self.e.plus(first, stride * lane as i64);
            }
            None => {}
        }
        let parts = self.parts(value);
        let scalar = self.extract(&parts, lane);
        if width == Width::Pred { self.e.compare_with(IntCC::NotEqual, scalar, 0) } else { scalar }
    }

    pub fn extract(&mut self, parts: &[Value], lane: usize) -> Value {
        let each = LANES / parts.len();
        let part = self.e.bits_of(parts[lane / each]);
        self.e.ins().extractlane(part, (lane % each) as u8)
    }

    /// Makes vectors of one value for each lane.
    pub fn assemble(&mut self, scalars: &[Value], width: Width) -> Values {
        let lane =
            |&scalar| if width == Width::Pred { self.spread(scalar) } else { self.e.cast(scalar, integer_type(width)) };
        let scalars: Vec<_> = scalars.iter().map(lane).collect();
        scalars.chunks(LANES / part_count(width)).map(|lanes| self.e.vector_of(lanes)).collect()
    }

    /// Takes four 32-bit words from two vectors, whose own are numbered 0 to 3 and 4 to 7.
    pub fn pick(&mut self, [a, b]: [Value; 2], words: [u8; 4], ty: Type) -> Value {
        self.shuffle([a, b], std::array::from_fn(|byte| 4 * words[byte / 4] + byte as u8 % 4), ty)
    }

    pub fn shuffle(&mut self, pair: [Value; 2], bytes: [u8; 16], ty: Type) -> Value {
        let [a, b] = pair.map(|part| self.e.cast(part, I8X16));
        let bytes = self.e.builder.func.dfg.immediates.push(bytes[..].into());
        let shuffled = self.e.ins().shuffle(a, b, bytes);
        self.e.cast(shuffled, ty)
    }

    /// The low or the high half of each 64-bit lane.
    pub fn halves(&mut self, parts: &[Value], high: bool) -> Values {
        let words = [0, 2, 4, 6].map(|word| word + u8::from(high));
        parts.chunks(2).map(|pair| self.pick([pair[0], pair[1]], words, I32X4)).collect()
    }

    pub fn join(&mut self, low: &[Value], high: &[Value]) -> Values {
        let pairs =
            low.iter().zip(high).flat_map(|(&low, &high)| [([low, high], [0, 4, 1, 5]), ([low, high], [2, 6, 3, 7])]);
        pairs.map(|(pair, words)| self.pick(pair, words, I64X2)).collect()
    }

    /// The outcome of a comparison in lanes of any width, as a predicate.
    pub fn predicate_from(&mut self, parts: &[Value]) -> Values {
        if parts.len() == part_count(Width::Pred) { parts.into() } else { self.halves(parts, false) }
    }

    /// A predicate in lanes of `width`.
    pub fn widened(&mut self, predicate: &[Value], width: Width) -> Values {
        if width == Width::B64 { self.join(predicate, predicate) } else { predicate.into() }
    }

    pub fn predicate_of_mask(&mut self, mask: Value) -> Values {
        let index = self.e.ins().uextend(I64, mask);
        let offset = self.e.ins().imul_imm_u(index, size_of::<[u32; LANES]>() as i64);
        let entry = self.e.plus(offset, MASKS.0.as_ptr() as i64);
        [0, 16].map(|offset| self.e.ins().load(I32X4, UNCHANGING, entry, offset)).into_iter().collect()
    }

    pub fn mask_of(&mut self, predicate: &[Value]) -> Value {
        let [low, high] = [0, 1].map(|part| {
            let part = self.e.cast(predicate[part], I32X4);
            self.e.ins().vhigh_bits(I32, part)
        });
        let high = self.e.ins().ishl_imm_u(high, 4);
        self.e.ins().bor(low, high)
    }

    /// The running lanes in which a predicate holds.
    pub fn running_where(&mut self, predicate: ssa::Value) -> Value {
        let parts = self.parts(predicate);
        let (holds, mask) = (self.mask_of(&parts), self.mask);
        self.e.ins().band(holds, mask)
    }

    /// Takes `yes` in the lanes of a predicate, and `no` in the others.
    pub fn blend(&mut self, predicate: &[Value], yes: &[Value], no: &[Value]) -> Values {
        let width = if yes.len() == predicate.len() { Width::B32 } else { Width::B64 };
        let choose = |this: &mut Self, operands: [Value; 3]| {
            let [mask, yes, no] = operands.map(|part| this.e.cast(part, integer_parts(width)));
            this.e.ins().blendv(mask, yes, no)
        };
        let masks = self.widened(predicate, width);
        (0..yes.len()).map(|part| choose(self, [masks[part], yes[part], no[part]])).collect()
    }

    pub fn load_parts(&mut self, value: ssa::Value, flags: MemFlagsData, base: Value, offset: i32) -> Values {
        let (ty, count) = (self.part_type(value), part_count(self.function.width(value)) as i32);
        (0..count).map(|part| self.e.ins().load(ty, flags, base, offset + 16 * part)).collect()
    }

    pub fn store_parts(&mut self, parts: &[Value], flags: MemFlagsData, base: Value, offset: i32) {
        (0..).zip(parts).for_each(|(index, &part)| _ = self.e.ins().store(flags, part, base, offset + 16 * index));
    }

    /// Stores only the running lanes, by reading the others and writing them back.
    pub fn store_running(&mut self, parts: &[Value], flags: MemFlagsData, base: Value, offset: i32) {
        let old: Values =
            (0..parts.len() as i32).map(|part| self.e.ins().load(I32X4, flags, base, offset + 16 * part)).collect();
        let running = self.predicate_of_mask(self.mask);
        let merged = self.blend(&running, parts, &old);
        self.store_parts(&merged, flags, base, offset);
    }

    /// Builds one thing for a group whose lanes are all running, and another for any other group.
    pub fn by_fullness(&mut self, mut build: impl FnMut(&mut Self, bool)) {
        let [partial, next] = std::array::from_fn(|_| self.e.builder.create_block());
        let is_full = self.e.compare_with(IntCC::Equal, self.mask, ALL_LANES.into());
        self.e.proceed_if(is_full, partial);
        build(self, true);
        self.e.jump(next, &[]);
        self.e.continue_aside(partial);
        build(self, false);
        self.e.jump(next, &[]);
        self.e.continue_in(next);
    }

    pub fn add_part_parameters(&mut self, block: Block, value: ssa::Value) -> Values {
        let ty = self.part_type(value);
        (0..part_count(self.function.width(value))).map(|_| self.e.builder.append_block_param(block, ty)).collect()
    }

    /// Casts each value to its parameter's type.
    pub fn jump_with_parts(&mut self, block: Block, values: &[Value]) {
        let types: Vec<_> = self.e.builder.block_params(block).iter().map(|&it| self.e.type_of(it)).collect();
        let values: Values = values.iter().zip(types).map(|(&value, ty)| self.e.cast(value, ty)).collect();
        self.e.jump(block, &values);
    }
}
