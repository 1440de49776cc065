//! The fatbin container: a header, then PTX and cubins for several devices, each perhaps compressed.
//!
//! NVIDIA does not document the format. The offsets here are those in the output of its `fatbinary` tool.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::io::Read;
use std::ops::Range;

use crate::cubin::Cubin;
use crate::{Error, ModuleFacts, Obstacle, extent, number, ptx, text};

/// The most that one compressed entry may expand to.
pub const MAX_EXPANDED_BYTES: u64 = 1 << 30;

const ENTRY_HEADER_BYTES: u64 = 64;

/// The kind of an entry that holds several others, compressed together, as `nvcc --concat` makes.
const KIND_CONCATENATED: u64 = 0x100;

const FLAG_OLD_COMPRESSION: u64 = 0x1000;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAGS_OF_COMPRESSION: u64 = FLAG_OLD_COMPRESSION | FLAG_LZ4 | FLAG_ZSTD;
/// Code such as `sm_90a`, for one capability alone.
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
/// Code such as `sm_100f`, for one major version alone.
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;

/// A fatbin whose entries all lie inside it.
#[derive(Clone, Debug)]
pub struct Fatbin<'a> {
    data: &'a [u8],
    entries: Vec<Entry<'a>>,
}

/// What an [`Entry`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// Something that only a linker reads, such as LTO IR.
    Other,
}

/// The code for one kind of device.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    pub kind: EntryKind,
    /// 90 for `sm_90` or `compute_90`.
    pub sm: u32,
    flags: u64,
    stored: &'a [u8],
    expanded_size: u64,
    /// Its part of the expanded bytes, where it shares them with other entries.
    part: Option<Range<usize>>,
}

impl<'a> Fatbin<'a> {
    /// The bytes that every fatbin starts with.
    pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
    pub const HEADER_BYTES: usize = 16;

    /// The size of the whole fatbin that starts with `header`, for callers that were given no size.
    pub fn declared_size(header: &[u8; Fatbin::HEADER_BYTES]) -> u64 {
        number::<2>(header, 6).saturating_add(number::<8>(header, 8))
    }

    pub(crate) fn read(data: &'a [u8]) -> Result<Self, Error> {
        let truncated =
            Error::Truncated { what: "the fatbin's header", end: Self::HEADER_BYTES as u64, size: data.len() };
        let header = data.first_chunk().ok_or(truncated)?;
        let mut offset = number::<2>(header, 6);
        if offset < Self::HEADER_BYTES as u64 {
            return Err(Error::Fatbin(format!("its header claims to be {offset} bytes long")));
        }
        let data = extent(data, 0, Self::declared_size(header), "the fatbin")?;
        let mut entries = Vec::new();
        while offset < data.len() as u64 {
            entries.extend(Entry::read(data, &mut offset)?);
        }
        Ok(Self { data, entries })
    }

    /// The fatbin, without any padding after it.
    pub fn bytes(&self) -> &'a [u8] {
        self.data
    }

    pub fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    /// The newest entry of this kind that a device of capability `sm` can run.
    pub(crate) fn best(&self, kind: EntryKind, sm: u32) -> Option<&Entry<'a>> {
        let usable = self.entries.iter().rev().filter(|entry| entry.kind == kind && entry.runs_on(sm));
        usable.max_by_key(|entry| entry.rank())
    }

    pub(crate) fn contents(&self) -> String {
        if self.entries.is_empty() {
            return "nothing".into();
        }
        self.entries.iter().map(Entry::to_string).collect::<Vec<_>>().join(", ")
    }

    /// A driver takes machine code where it can, and compiles PTX otherwise.
    pub(crate) fn describe(&self, sm: u32) -> Result<ModuleFacts, Error> {
        match (self.best(EntryKind::Cubin, sm), self.best(EntryKind::Ptx, sm)) {
            (Some(cubin), source) => {
                let mut facts = Cubin::read(&cubin.expand()?)?.describe()?;
                if let Some(source) = source.filter(|source| source.sm >= 90) {
                    add_cluster_use(&mut facts, &source.text()?);
                }
                // PTX for another architecture may come from other branches of the source.
                if let Some(source) = source.filter(|source| source.sm == cubin.sm)
                    && facts.kernels.iter().any(|kernel| kernel.reaches_variables)
                    && let Ok(found) = source.text().and_then(|text| ptx::describe(&text))
                {
                    untie_from_variables(&mut facts, &found);
                }
                Ok(facts)
            }
            (None, Some(source)) => ptx::describe(&source.text()?),
            (None, None) => Err(Error::NoCode { sm, held: self.contents() }),
        }
    }
}

/// Only PTX shows which kernels reach the module's variables.
fn untie_from_variables(facts: &mut ModuleFacts, from_ptx: &ModuleFacts) {
    let free: HashSet<_> = from_ptx.kernels.iter().filter(|it| !it.reaches_variables).map(|it| &it.name).collect();
    facts.kernels.iter_mut().for_each(|kernel| kernel.reaches_variables &= !free.contains(&kernel.name));
}

/// In machine code, some uses of a cluster look like an ordinary shared-memory address. PTX shows them.
fn add_cluster_use(facts: &mut ModuleFacts, source: &str) {
    if !source.contains("cluster") {
        return;
    }
    let found = ptx::describe(source);
    for kernel in facts.kernels.iter_mut().filter(|kernel| kernel.obstacle.is_none()) {
        kernel.obstacle = match &found {
            Ok(found) => {
                found.kernel(&kernel.name).and_then(|k| k.obstacle.clone()).filter(|o| *o == Obstacle::Clusters)
            }
            Err(error) => Some(Obstacle::Unreadable(error.to_string())),
        };
    }
}

impl<'a> Entry<'a> {
    /// Reads the entry at `offset`, and moves `offset` past it. A concatenated one gives its members.
    fn read(data: &'a [u8], offset: &mut u64) -> Result<Vec<Self>, Error> {
        let header_size = number::<4>(extent(data, *offset, ENTRY_HEADER_BYTES, "a fatbin entry's header")?, 4);
        if header_size < ENTRY_HEADER_BYTES {
            return Err(Error::Fatbin(format!("the entry at byte {offset} has a header of {header_size} bytes")));
        }
        let header = extent(data, *offset, header_size, "a fatbin entry's header")?;
        let payload = extent(data, *offset + header_size, number::<8>(header, 8), "a fatbin entry")?;
        *offset += header_size + payload.len() as u64;

        let mut entry = Self::new(header, payload);
        if entry.is_compressed() {
            entry.stored = extent(payload, 0, number::<4>(header, 16), "a fatbin entry's compressed data")?;
        }
        if number::<2>(header, 0) == KIND_CONCATENATED {
            return entry.members(header);
        }
        end_of_strings(header)?;
        if entry.kind == EntryKind::Cubin && !entry.is_compressed() {
            Cubin::read(payload)?;
        }
        Ok(vec![entry])
    }

    fn new(header: &[u8], stored: &'a [u8]) -> Self {
        let kind = match number::<2>(header, 0) {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            _ => EntryKind::Other,
        };
        let (sm, flags) = (number::<4>(header, 28) as u32, number::<8>(header, 40));
        Self { kind, sm, flags, stored, expanded_size: number::<8>(header, 56), part: None }
    }

    /// A concatenated entry's header has a table in place of options: a count, the table's size, and a header for each
    /// member. That is like any entry's, but has the member's offset in the expanded bytes in place of its own size.
    fn members(&self, header: &[u8]) -> Result<Vec<Self>, Error> {
        const WHAT: &str = "a fatbin's table of concatenated entries";
        if !self.is_compressed() {
            return Err(Error::Fatbin("it has concatenated entries that are not compressed".into()));
        }
        let start = number::<4>(header, 20);
        let table = extent(header, start, number::<4>(extent(header, start, 8, WHAT)?, 4), WHAT)?;
        let (mut members, mut next) = (Vec::new(), 8);
        for _ in 0..number::<4>(table, 0) {
            let own = extent(table, next, ENTRY_HEADER_BYTES, WHAT)?;
            let (offset, size, member) = (number::<4>(own, 4), number::<8>(own, 8), Self::new(own, self.stored));
            if offset.saturating_add(size) > self.expanded_size {
                return Err(Error::Fatbin(format!("its {member} lies outside the data that holds it")));
            }
            next += end_of_strings(&table[next as usize..])?.max(ENTRY_HEADER_BYTES).next_multiple_of(8);
            members.push(Self {
                flags: member.flags & !FLAGS_OF_COMPRESSION | self.flags & FLAGS_OF_COMPRESSION,
                expanded_size: self.expanded_size,
                part: Some(offset as usize..offset.saturating_add(size) as usize),
                ..member
            });
        }
        Ok(members)
    }

    pub fn is_compressed(&self) -> bool {
        self.flags & FLAGS_OF_COMPRESSION != 0
    }

    /// Code for a newer or more exact target ranks higher.
    pub(crate) fn rank(&self) -> (u32, bool) {
        (self.sm, self.flags & FLAG_ARCHITECTURE_SPECIFIC != 0)
    }

    fn runs_on(&self, sm: u32) -> bool {
        if self.flags & FLAG_ARCHITECTURE_SPECIFIC != 0 {
            self.sm == sm
        } else if self.kind == EntryKind::Cubin || self.flags & FLAG_FAMILY_SPECIFIC != 0 {
            self.sm <= sm && self.sm / 10 == sm / 10
        } else {
            self.sm <= sm
        }
    }

    /// The entry's bytes, decompressed.
    pub fn expand(&self) -> Result<Cow<'a, [u8]>, Error> {
        if !self.is_compressed() {
            return Ok(Cow::Borrowed(self.stored));
        }
        let size = self.expanded_size;
        let expanded = if size > MAX_EXPANDED_BYTES {
            Err(format!("it claims {size} bytes, and the limit is {MAX_EXPANDED_BYTES}"))
        } else if self.flags & FLAG_LZ4 != 0 {
            expand_lz4(self.stored, size as usize)
        } else if self.flags & FLAG_ZSTD != 0 {
            expand_zstd(self.stored, size)
        } else {
            Err("it uses a method older than LZ4; build it with a newer nvcc, or with --no-compress".into())
        };
        match expanded {
            Ok(bytes) if bytes.len() as u64 == size => Ok(Cow::Owned(match self.part.clone() {
                Some(part) => bytes[part].to_vec(),
                None => bytes,
            })),
            Ok(_) => Err(Error::Fatbin(format!("its {self} does not expand to the {size} bytes that it claims"))),
            Err(why) => Err(Error::Fatbin(format!("its {self} cannot be decompressed: {why}"))),
        }
    }

    pub(crate) fn text(&self) -> Result<Cow<'a, str>, Error> {
        match self.expand()? {
            Cow::Borrowed(bytes) => text::clean(bytes),
            Cow::Owned(bytes) => Ok(Cow::Owned(text::clean(&bytes)?.into_owned())),
        }
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            EntryKind::Ptx => "PTX for compute",
            EntryKind::Cubin => "machine code for sm",
            EntryKind::Other => "linker input for sm",
        };
        let suffix = match self.flags & (FLAG_ARCHITECTURE_SPECIFIC | FLAG_FAMILY_SPECIFIC) {
            0 => "",
            FLAG_FAMILY_SPECIFIC => "f",
            _ => "a",
        };
        write!(f, "{what}_{}{suffix}", self.sm)
    }
}

/// An entry's header points at the source's name and the compiler's options, which a driver reads too. Checks that
/// they lie in `header`, and gives the offset after the last one's NUL.
fn end_of_strings(header: &[u8]) -> Result<u64, Error> {
    let end_of = |place: &[u8], what| {
        let (start, size) = (number::<4>(place, 0), number::<4>(place, 4));
        extent(header, start, size, what).map(|_| start + size + 1)
    };
    let name = end_of(&header[32..], "a fatbin entry's name")?;
    match number::<4>(header, 20) {
        0 => Ok(name),
        options => {
            let what = "a fatbin entry's option list";
            Ok(name.max(end_of(extent(header, options, 8, what)?, what)?))
        }
    }
}

fn expand_lz4(stored: &[u8], size: usize) -> Result<Vec<u8>, String> {
    // One byte of LZ4 stands for at most 255, so a few damaged bytes cannot claim a large allocation.
    let mut bytes = vec![0; size.min(stored.len().saturating_mul(255))];
    let written = lz4_flex::block::decompress_into(stored, &mut bytes).map_err(|error| error.to_string())?;
    bytes.truncate(written);
    Ok(bytes)
}

fn expand_zstd(stored: &[u8], size: u64) -> Result<Vec<u8>, String> {
    let decoder = ruzstd::decoding::StreamingDecoder::new(stored).map_err(|error| error.to_string())?;
    let mut bytes = Vec::new();
    decoder.take(size + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}
