//! What an image handle means: the descriptors that a shader indexes, and the table that describes them.
//!
//! A handle is a view's slot and a sampler's slot. A shader looks both up in the table before it touches a descriptor, so
//! no handle leads it to one that is missing, or of another type. Zeros in the table are empty slots.

use cuvee_ptx::ir::Geometry;
use cuvee_ssa::ImageFault;

/// The low bits of a handle, which are the view's slot. The sampler's is above them, and is 0 for a surface.
pub const VIEW_BITS: u32 = 20;
pub const SAMPLER_SLOTS: u32 = 1 << (32 - VIEW_BITS);

pub fn handle(view_slot: u32, sampler_slot: u32) -> u32 {
    view_slot | sampler_slot << VIEW_BITS
}

/// With [`Options::heap_handles`](crate::Options), a handle with this sampler slot stands for a pair of places in
/// descriptor heaps. Its view slot is the pair's number, by which [`Field::HeapTable`](crate::Field) gives the true handle.
pub const HEAP_SAMPLER_SLOT: u32 = SAMPLER_SLOTS - 1;
/// The entries of that table, each a texture's handle and then a surface's. The last is always empty.
pub const HEAP_PAIRS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub set: u32,
    pub index: u32,
}

impl Binding {
    /// A storage buffer of words: a [`SamplerEntry`] for each slot, a [`ViewEntry`] for each slot, and an empty one that
    /// stands for every slot beyond.
    pub const TABLE: Self = Self { set: 0, index: 0 };
    pub const SAMPLERS: Self = Self { set: 0, index: 1 };
    /// Sampled images. This array and the next are as long as the table says, so each is the last of a set.
    pub const TEXTURES: Self = Self { set: 0, index: 2 };
    /// Storage images.
    pub const SURFACES: Self = Self { set: 1, index: 0 };
}

bitflags::bitflags! {
    /// What is true of a view. An instruction, with its sampler, needs some of these.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Traits: u32 {
        /// It serves a sampler that filters linearly.
        const LINEAR = 1;
        /// It serves a sampler that takes a minimum or a maximum.
        const EXTREMES = 1 << 1;
        /// No view has this, and an empty sampler slot needs it.
        const NO_SAMPLER = 1 << 2;

        const ALIVE = 1 << 3;
        /// It serves a sampler whose coordinates count texels, if the instruction does.
        const COUNTS_TEXELS = 1 << 4;
        const TEXTURE = 1 << 5;
        const SURFACE = 1 << 6;

        const LINE = 1 << 7;
        const LINES = 1 << 8;
        const PLANE = 1 << 9;
        const PLANES = 1 << 10;
        const VOLUME = 1 << 11;
        const CUBE = 1 << 12;
        const CUBES = 1 << 13;

        const READABLE = 1 << 14;
        const WRITABLE = 1 << 15;
        /// Its texel is one 32-bit integer.
        const ATOMIC = 1 << 16;
        /// Its [channels](ViewEntry::channels) are known, so that its bytes can be worked out.
        const BYTES = 1 << 17;
        /// Its texel has at most so many bytes.
        const WITHIN_1_BYTE = 1 << 18;
        const WITHIN_2_BYTES = 1 << 19;
        const WITHIN_4_BYTES = 1 << 20;
        const WITHIN_8_BYTES = 1 << 21;

        /// Its components are integers, and not floats.
        const INTEGER = 1 << 22;
        /// Its channels are integers or fractions in two's complement.
        const SIGNED = 1 << 23;
        /// Its channels are fractions.
        const NORMALIZED = 1 << 24;
        /// Its channels are floats with 5 bits of exponent.
        const SMALL_FLOAT = 1 << 25;

        /// Its slot was given out in a handle. One that serves a descriptor in a heap is reached only through the table.
        const GIVEN_OUT = 1 << 26;
    }
}

impl Traits {
    /// Those that a sampler can need.
    pub(crate) const OF_SAMPLERS: Self = Self::from_bits_retain(Self::ALIVE.bits() - 1);

    pub(crate) fn of_geometry(geometry: Geometry) -> Self {
        let [single, layered] = match geometry.axes {
            _ if geometry.cube => [Self::CUBE, Self::CUBES],
            1 => [Self::LINE, Self::LINES],
            2 => [Self::PLANE, Self::PLANES],
            _ => [Self::VOLUME; 2],
        };
        if geometry.layered { layered } else { single }
    }

    /// The trait of texels that have at most `bytes`, which is a power of two. All have at most 16.
    pub fn within(bytes: u32) -> Self {
        if bytes < 16 { Self::from_bits_retain(Self::WITHIN_1_BYTE.bits() * bytes) } else { Self::empty() }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SamplerEntry {
    pub needs: Traits,
    /// The slot of the same sampler with normalised coordinates, which may be its own. Vulkan allows little to others.
    pub normalized_slot: u32,
    pub counts_texels: bool,
    pub is_linear: bool,
    /// For each axis, as `txq` gives it.
    pub address_modes: [u32; 3],
}

impl SamplerEntry {
    /// Where the fields are in its one word. The needs come first, with `NO_SAMPLER` inverted.
    pub(crate) const COUNTS_TEXELS_SHIFT: u32 = 3;
    pub(crate) const LINEAR_SHIFT: u32 = 4;
    pub(crate) const MODES_SHIFT: u32 = 5;
    pub(crate) const MODE_BITS: u32 = 3;

    pub fn word(&self) -> u32 {
        let modes = self.address_modes.iter().rev().fold(0, |bits, mode| bits << Self::MODE_BITS | mode);
        (self.needs | Traits::NO_SAMPLER).bits()
            | u32::from(self.counts_texels) << Self::COUNTS_TEXELS_SHIFT
            | u32::from(self.is_linear) << Self::LINEAR_SHIFT
            | modes << Self::MODES_SHIFT
            | self.normalized_slot << VIEW_BITS
    }
}

/// Where a component is in a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    pub shift: u8,
    pub bits: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ViewEntry {
    pub traits: Traits,
    /// Of its first level: the width, the height, and the planes, layers or cubes.
    pub size: [u32; 3],
    pub levels: u32,
    /// Of a surface with [`Traits::BYTES`]: red, green, blue and alpha.
    pub channels: [Option<Channel>; 4],
}

impl ViewEntry {
    pub const WORDS: u32 = 8;
    pub(crate) const TRAITS: u32 = 0;
    pub(crate) const SIZE: u32 = 1;
    pub(crate) const LEVELS: u32 = 4;
    /// Of a texture: for each axis, the float that turns texels into a normalised coordinate.
    pub(crate) const SCALE: u32 = 5;
    /// Of a surface: a byte for each channel, with its shift, and then with 32 less its bits.
    pub(crate) const SHIFTS: u32 = 5;
    pub(crate) const SPARE_BITS: u32 = 6;
    /// Of a surface: the logarithm of a texel's bytes.
    pub(crate) const TEXEL_LOG: u32 = 7;

    /// Where a slot's entry starts, in words.
    pub fn start(slot: u32) -> u32 {
        SAMPLER_SLOTS + slot * Self::WORDS
    }

    pub fn words(&self) -> [u32; Self::WORDS as usize] {
        let [fifth, sixth, seventh] = if self.traits.contains(Traits::SURFACE) {
            let bytes = |of: fn(Option<Channel>) -> u8| u32::from_le_bytes(self.channels.map(of));
            let bits: u32 = self.channels.iter().flatten().map(|channel| u32::from(channel.bits)).sum();
            // A missing channel lies beyond every access.
            let shifts = bytes(|channel| channel.map_or(u8::MAX, |it| it.shift));
            [shifts, bytes(|channel| channel.map_or(0, |it| 32 - it.bits)), (bits / 8).max(1).ilog2()]
        } else {
            self.size.map(|size| (size as f32).recip().to_bits())
        };
        let [width, height, slices] = self.size;
        [self.traits.bits(), width, height, slices, self.levels, fifth, sixth, seventh]
    }
}

/// The bits of each coordinate in the culprit of [`ImageFault::Outside`], which saturate, the first lowest.
pub(crate) const PLACE_BITS: [u32; 3] = [24, 20, 20];

/// Why a handle that lacks one of these traits cannot be used. The first that applies is given.
const COMPLAINTS: &[(Traits, &str)] = &[
    (Traits::ALIVE, "is no live texture or surface"),
    (Traits::GIVEN_OUT, "is no live texture or surface: a bare index into a descriptor heap is no handle"),
    (Traits::TEXTURE, "is a surface's, but the instruction needs a texture"),
    (Traits::SURFACE, "is a texture's, but the instruction needs a surface"),
    (Traits::NO_SAMPLER, "is no live texture: its sampler is destroyed, or missing from its heap"),
    (Traits::LINE, "is not of a 1D view, which the instruction needs"),
    (Traits::LINES, "is not of a 1D array view, which the instruction needs"),
    (Traits::PLANE, "is not of a 2D view, which the instruction needs"),
    (Traits::PLANES, "is not of a 2D array view, which the instruction needs"),
    (Traits::VOLUME, "is not of a 3D view, which the instruction needs"),
    (Traits::CUBE, "is not of a cube view, which the instruction needs"),
    (Traits::CUBES, "is not of a cube array view, which the instruction needs"),
    (Traits::LINEAR, "has a linear sampler, but the device cannot filter its format"),
    (Traits::EXTREMES, "has a sampler that takes a minimum or a maximum, which the device cannot do in its format"),
    (Traits::READABLE, "is of a format that the device cannot read as a storage image"),
    (Traits::WRITABLE, "is of a format that the device cannot write as a storage image"),
    (Traits::ATOMIC, "is of a format other than R32_UINT and R32_SINT, on which a shader cannot do a reduction"),
    (Traits::BYTES, "is of a format whose bytes a shader cannot work out"),
];

/// The sentence for a fault.
pub(crate) fn describe(fault: ImageFault, culprit: u64) -> String {
    match fault {
        ImageFault::Handle => {
            let lacking = Traits::from_bits_retain((culprit >> 32) as u32);
            let complaint = COMPLAINTS.iter().find(|(needed, _)| lacking.contains(*needed));
            let narrow = "has texels that are wider than the store, and a shader cannot write a part of one";
            format!("the image handle {:#x} {}", culprit as u32, complaint.map_or(narrow, |(_, text)| text))
        }
        ImageFault::Misaligned(bytes) => {
            format!("misaligned access of {bytes} bytes at byte {} of a surface's row", culprit as i32)
        }
        ImageFault::Outside { formatted } => {
            let mut end = 0;
            let [x, y, z] = PLACE_BITS.map(|bits| {
                end += bits;
                (culprit << (64 - end)) as i64 >> (64 - bits)
            });
            let unit = if formatted { "texel" } else { "byte" };
            format!("out-of-bounds access at {unit} {x}, row {y}, slice {z} of a surface")
        }
    }
}
