//! Between a texel's bytes and the components that a shader reads and writes.
//!
//! `suld.b` and `sust.b` move bytes, whatever the format. A view of them as integers would need a mutable image, which
//! costs the program its compression. So the shader undoes the device's conversion, by what the table says of the format.

use cuvee_ptx::Type;
use cuvee_ptx::ir::{Comparison, FloatMode, Rounding};
use cuvee_ssa::{Arithmetic, Builder, Float, Op, Precision, TexelNumber, Unary, Value, Values, Width};

use super::handle::Handle;
use crate::images::{Traits, ViewEntry};

pub struct Channels<'h, 'b, 'f> {
    handle: &'h Handle<'b, 'f>,
    shifts: [Value; 4],
    /// 32, less each channel's bits.
    spare: [Value; 4],
}

impl<'h, 'b, 'f> Channels<'h, 'b, 'f> {
    pub fn new(handle: &'h Handle<'b, 'f>) -> Self {
        let bytes = |word| [0, 8, 16, 24].map(|shift| handle.b.field(word, shift, 8, false));
        Self { handle, shifts: bytes(handle.word(ViewEntry::SHIFTS)), spare: bytes(handle.word(ViewEntry::SPARE_BITS)) }
    }

    /// Adds a texel to the `words` of an access of `count` bytes, in which it starts at the bit `position`.
    pub fn add_to_words(&self, components: &[Value], position: Value, count: u32, words: &[Value]) -> Values {
        let b = self.handle.b;
        let fraction = |channel, value| {
            let nearest =
                b.float(Float::Round(Rounding::NearestEven), &[b.float(Float::Mul, &[value, self.one(channel)])]);
            b.unary(Unary::FloatToInteger { signed: true }, nearest, Width::B32)
        };
        let small_float = |channel, value| b.shr(convert(b, Type::F16, Type::F32, value), self.dropped(channel), false);
        let mut words = Values::from_slice(words);
        for (channel, bits) in self.converted(components, fraction, small_float).into_iter().enumerate() {
            let (bits, start) = (b.and(bits, self.ones(channel)), b.add(position, self.shifts[channel]));
            let is_in = |start, word: u64| b.compare(b.shr(start, 5, false), Comparison::Eq, word);
            for (index, word) in (0..).zip(&mut words) {
                *word = b.or(*word, b.select(is_in(start, index), b.shl(bits, start), b.word(0)));
            }
            // No channel crosses from one word to another, but an access of less than a word can start within one.
            if count < 4 {
                let before = b.neg(start);
                words[0] = b.or(words[0], b.select(is_in(before, 0), b.shr(bits, before, false), b.word(0)));
            }
        }
        words
    }

    /// The components that make a texel of the bits of `words` from `position` on.
    pub fn components_in(&self, words: &[Value], position: Value) -> Values {
        let b = self.handle.b;
        let extended = |channel: usize| {
            let (start, spare) = (b.add(position, self.shifts[channel]), self.spare[channel]);
            let choose = |so_far, (index, &word)| b.select(b.compare(start, Comparison::Ge, 32 * index), word, so_far);
            let high = b.shl(b.shr((1u64..).zip(&words[1..]).fold(words[0], choose), start, false), spare);
            b.select(self.handle.has(Traits::SIGNED), b.shr(high, spare, true), b.shr(high, spare, false))
        };
        let fraction = |channel, bits| {
            let number = b.unary(Unary::IntegerToFloat { signed: true }, bits, Width::B32);
            // Its error is far less than the half step that would change the stored bits.
            b.value(Op::Float(Float::Div, Precision::Approximate), &[number, self.one(channel)], Width::B32)
        };
        let small_float = |channel, bits| convert(b, Type::F32, Type::F16, b.shl(bits, self.dropped(channel)));
        self.converted(&[0, 1, 2, 3].map(extended), fraction, small_float)
    }

    /// An integer that its channel cannot hold becomes the nearest that it can, and a NaN becomes the fraction 0.
    pub fn saturated(&self, components: [Value; 4], number: TexelNumber) -> [Value; 4] {
        let b = self.handle.b;
        std::array::from_fn(|channel| match number {
            TexelNumber::Float => b.select(
                b.and(self.handle.has(Traits::NORMALIZED), b.is_nan(components[channel])),
                0,
                components[channel],
            ),
            TexelNumber::Unsigned => b.umin(components[channel], self.ones(channel)),
            TexelNumber::Signed => {
                let most = b.shr(self.ones(channel), 1, false);
                b.smax(b.smin(components[channel], most), b.not(most))
            }
        })
    }

    /// Integers and 32-bit floats stay as they are.
    fn converted(
        &self,
        values: &[Value],
        fraction: impl Fn(usize, Value) -> Value,
        small_float: impl Fn(usize, Value) -> Value,
    ) -> Values {
        let (b, handle) = (self.handle.b, self.handle);
        let each = |convert: &dyn Fn(usize, Value) -> Value| (0..4).map(|it| convert(it, values[it])).collect();
        let others = || b.branch(handle.has(Traits::SMALL_FLOAT), || each(&small_float), || values.into());
        b.branch(handle.has(Traits::NORMALIZED), || each(&fraction), others)
    }

    fn ones(&self, channel: usize) -> Value {
        self.handle.b.shr(self.handle.b.word(u64::MAX), self.spare[channel], false)
    }

    /// The number that stands for 1 in a channel of fractions, as a float.
    fn one(&self, channel: usize) -> Value {
        let b = self.handle.b;
        let most = b.shr(self.ones(channel), b.resize(self.handle.has(Traits::SIGNED), Width::B32, false), false);
        b.unary(Unary::IntegerToFloat { signed: false }, most, Width::B32)
    }

    /// The low bits of a half that a small float lacks. One of 10 or 11 bits has no sign either.
    fn dropped(&self, channel: usize) -> Value {
        self.handle.b.smax(self.handle.b.sub(self.spare[channel], 17), 0)
    }
}

fn convert(b: &Builder<'_>, to: Type, from: Type, value: Value) -> Value {
    let op = Arithmetic::Convert { to, from, mode: FloatMode::default(), integral: false };
    b.value(Op::Arithmetic(op), &[value], Width::B32)
}
