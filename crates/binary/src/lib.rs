//! Reads CUDA modules: PTX, cubins and fatbins.
//!
//! [`Image::read`] finds out which of the three some bytes are, and checks that they are whole. [`Image::describe`]
//! then tells what a launch must know about each kernel, with no driver and no GPU. [`Blob`] is the container in
//! which Cuvee hands a module to a program to store.

#![forbid(unsafe_code)]

mod blob;
mod cubin;
mod facts;
mod fatbin;
mod ptx;
mod text;

use std::borrow::Cow;

pub use blob::{BadBlob, Blob};
pub use facts::{KernelFacts, ModuleFacts, Obstacle, Param, TexelUses};
pub use fatbin::{Entry, EntryKind, Fatbin, MAX_EXPANDED_BYTES};

/// Why some bytes are not a usable module.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the module is not PTX, a cubin or a fatbin: {0}")]
    Unrecognized(&'static str),
    #[error("the module is cut short: {what} ends at byte {end}, but there are only {size}")]
    Truncated { what: &'static str, end: u64, size: usize },
    #[error("the cubin is damaged: {0}")]
    Cubin(String),
    #[error("the fatbin is damaged: {0}")]
    Fatbin(String),
    /// The message starts with the line and column.
    #[error("{0}")]
    Ptx(String),
    #[error("the module has no code for sm_{sm}: it holds {held}")]
    NoCode { sm: u32, held: String },
}

/// A module, as given to `cuModuleLoadData` or `vkCreateCudaModuleNV`.
#[derive(Clone, Debug)]
pub enum Image<'a> {
    /// ASCII text with no NUL.
    Ptx(Cow<'a, str>),
    Cubin(&'a [u8]),
    Fatbin(Fatbin<'a>),
}

impl<'a> Image<'a> {
    /// The bytes that every cubin starts with.
    pub const CUBIN_MAGIC: [u8; 4] = object::elf::ELFMAG;

    /// Detects the kind of module, and checks that every table and part of it lies inside `data`.
    ///
    /// PTX is not parsed, but it is cleaned of what editors add and NVIDIA's compiler refuses. Its lines keep their
    /// numbers.
    pub fn read(data: &'a [u8]) -> Result<Self, Error> {
        if data.starts_with(&Fatbin::MAGIC) {
            Fatbin::read(data).map(Self::Fatbin)
        } else if data.starts_with(&Self::CUBIN_MAGIC) {
            cubin::Cubin::read(data).map(|_| Self::Cubin(data))
        } else {
            text::clean(data).map(Self::Ptx)
        }
    }

    /// What to hand to a driver. PTX still needs a NUL after it.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Ptx(text) => text.as_bytes(),
            Self::Cubin(data) => data,
            Self::Fatbin(fatbin) => fatbin.bytes(),
        }
    }

    /// The PTX itself, or a fatbin's best one for a device of capability `sm` (90 for `sm_90`).
    pub fn ptx(&self, sm: u32) -> Result<Option<Cow<'_, str>>, Error> {
        match self {
            Self::Ptx(text) => Ok(Some(Cow::Borrowed(text))),
            Self::Cubin(_) => Ok(None),
            Self::Fatbin(fatbin) => fatbin.best(EntryKind::Ptx, sm).map(Entry::text).transpose(),
        }
    }

    /// Like [`ptx`](Self::ptx), but only if it can stand in for the machine code that a driver would choose. PTX for an
    /// older device may have been compiled from other branches of the source.
    pub fn matching_ptx(&self, sm: u32) -> Result<Option<Cow<'_, str>>, Error> {
        if let Self::Fatbin(fatbin) = self {
            let [ptx, cubin] = [EntryKind::Ptx, EntryKind::Cubin].map(|kind| fatbin.best(kind, sm).map(Entry::rank));
            if ptx < cubin {
                return Ok(None);
            }
        }
        self.ptx(sm)
    }

    /// Like [`ptx`](Self::ptx), for a compiler that judges instructions and not targets: when all of a fatbin's PTX is
    /// for newer devices, it gives the oldest.
    pub fn nearest_ptx(&self, sm: u32) -> Result<Option<Cow<'_, str>>, Error> {
        match (self.ptx(sm)?, self) {
            (None, Self::Fatbin(fatbin)) => {
                let all = fatbin.entries().iter().filter(|entry| entry.kind == EntryKind::Ptx);
                all.min_by_key(|entry| entry.sm).map(Entry::text).transpose()
            }
            (found, _) => Ok(found),
        }
    }

    /// Says what the module holds, such as "machine code for sm_90, PTX for compute_75".
    pub fn contents(&self) -> String {
        match self {
            Self::Ptx(_) => "PTX".into(),
            Self::Cubin(data) => match cubin::Cubin::read(data) {
                Ok(cubin) => format!("machine code for sm_{}", cubin.sm()),
                Err(_) => "machine code".into(),
            },
            Self::Fatbin(fatbin) => fatbin.contents(),
        }
    }

    /// Describes the code that a driver would run on a device of capability `sm`. Only a fatbin offers a choice.
    pub fn describe(&self, sm: u32) -> Result<ModuleFacts, Error> {
        match self {
            Self::Ptx(text) => ptx::describe(text),
            Self::Cubin(data) => cubin::Cubin::read(data)?.describe(),
            Self::Fatbin(fatbin) => fatbin.describe(sm),
        }
    }
}

/// The `size` bytes at `offset`, or an error that names them as `what`.
fn extent<'a>(data: &'a [u8], offset: u64, size: u64, what: &'static str) -> Result<&'a [u8], Error> {
    let end = offset.saturating_add(size);
    if end > data.len() as u64 {
        return Err(Error::Truncated { what, end, size: data.len() });
    }
    Ok(&data[offset as usize..end as usize])
}

/// The little-endian number in the `N` bytes at `offset`. Bytes past the end count as zero.
fn number<const N: usize>(data: &[u8], offset: usize) -> u64 {
    data.iter().skip(offset).take(N).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
