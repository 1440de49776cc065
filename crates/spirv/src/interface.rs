//! What a shader needs from whoever dispatches it. One workgroup is one block, and the entry point is `main`.

use cuvee_ssa::{Builder, Op, Value, Width};

/// The most bytes of push constants that a shader uses.
pub const MAX_PUSH_BYTES: usize = 256;

pub struct Shader {
    /// The SPIR-V.
    pub words: Vec<u32>,
    pub interface: Interface,
}

/// A fact about a launch that reaches the shader as a push constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Field {
    /// The address of a copy of the argument bytes, aligned to 256. The copy may be read to the next multiple of 4.
    Arguments,
    /// The address of the module's [variables](crate::Module::variable_bytes).
    Variables,
    /// The address of the device's report buffer, for faults and `printf`.
    Reports,
    /// The address of [`SCRATCH_BYTES`](crate::SCRATCH_BYTES) that start as zeros, aligned to 256, and that all launches
    /// on the device share. They stand in for shared memory that the device lacks.
    Scratch,
    /// A number that names the kernel in reports.
    KernelNumber,
    DynamicSharedBytes,
    /// A number that differs from one recorded launch to the next.
    LaunchNumber,
    /// The whole grid's size. These and the next are used only if a launch may be several dispatches.
    GridWidth,
    GridHeight,
    GridDepth,
    /// The x of the dispatch's first block.
    FirstBlock,
    /// The address of [`HEAP_PAIRS`](crate::images::HEAP_PAIRS) entries, for the descriptor heaps of this launch.
    HeapTable,
}

impl Field {
    const ALL: [Self; 12] = [
        Self::Arguments,
        Self::Variables,
        Self::Reports,
        Self::Scratch,
        Self::KernelNumber,
        Self::DynamicSharedBytes,
        Self::LaunchNumber,
        Self::GridWidth,
        Self::GridHeight,
        Self::GridDepth,
        Self::FirstBlock,
        Self::HeapTable,
    ];

    pub(crate) fn width(self) -> Width {
        match self {
            Self::Arguments | Self::Variables | Self::Reports | Self::Scratch | Self::HeapTable => Width::B64,
            _ => Width::B32,
        }
    }

    /// Reads it, as an [`Op::Input`].
    pub(crate) fn read(self, b: &Builder<'_>) -> Value {
        b.value(Op::Input(self as u64), &[], self.width())
    }

    pub(crate) fn of_input(number: u64) -> Self {
        Self::ALL[number as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    /// Whether the pipeline must have full subgroups of the [target's width](crate::Target::subgroup_width). If not, the
    /// driver may choose.
    pub needs_subgroups: bool,
    /// Whether it has the [descriptor sets of images](crate::images::Binding). It has no others.
    pub uses_images: bool,
    /// If it is there, [`Field::Scratch`] leads to this many zeros that no other shader uses, and not to the device's.
    pub own_scratch_bytes: Option<u64>,
    /// The first so many bytes of the arguments are push constants, from offset 0. A kernel that reads any beyond these,
    /// or reads them by address, has [`Field::Arguments`] too.
    pub inline_bytes: u32,
    /// Those that the shader reads, each with its offset in the push constants.
    pub fields: Vec<(Field, u32)>,
    /// The bytes of push constants, from offset 0. A multiple of 4, which may be 0.
    pub push_bytes: u32,
}

impl Interface {
    pub fn uses(&self, field: Field) -> bool {
        self.fields.iter().any(|&(used, _)| used == field)
    }

    /// Lays out one dispatch's push constants in `room`. `value` is asked only for the fields that are used.
    pub fn push_constants<'r>(
        &self,
        arguments: &[u8],
        mut value: impl FnMut(Field) -> u64,
        room: &'r mut [u8; MAX_PUSH_BYTES],
    ) -> &'r [u8] {
        let inline = arguments.len().min(self.inline_bytes as usize);
        room[..inline].copy_from_slice(&arguments[..inline]);
        for &(field, offset) in &self.fields {
            let bytes = field.width().bits() as usize / 8;
            room[offset as usize..][..bytes].copy_from_slice(&value(field).to_le_bytes()[..bytes]);
        }
        &room[..self.push_bytes as usize]
    }
}
