//! The sizes of a group and of a warp, and sets of their lanes as the bits of a word.

/// The threads in a group, which vector code runs at once.
pub const LANES: usize = 8;
/// The mask of a whole group.
pub const ALL_LANES: u32 = (1 << LANES) - 1;
pub const WARP_SIZE: usize = 32;

/// The numbers of the bits that are set, lowest first.
pub fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}

/// The lowest `count` bits, or all 32.
pub fn low_bits(count: usize) -> u32 {
    ((1u64 << count.min(WARP_SIZE)) - 1) as u32
}

/// The lanes of `warp` for which `holds` is true of their element.
pub fn lanes_where(elements: &[u32], warp: usize, holds: impl Fn(u32) -> bool) -> u32 {
    let elements = &elements[warp * WARP_SIZE..][..WARP_SIZE];
    elements.iter().enumerate().fold(0, |lanes, (lane, element)| lanes | u32::from(holds(*element)) << lane)
}
