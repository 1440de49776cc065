//! The random numbers behind the operands. Recorded answers depend on them, so a change calls for a new recording.

/// SplitMix64. It is written out, so that no update of a library can change the operands.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// `value`, moved by up to two.
    pub fn nudge(&mut self, value: u64) -> u64 {
        value.wrapping_add(self.below(5)).wrapping_sub(2)
    }
}
