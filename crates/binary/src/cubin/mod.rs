//! Machine-code modules: ELF files with NVIDIA's own sections. This file checks their extents; `describe` reads them.

mod attributes;
mod clusters;
mod code;
mod describe;
mod instruction;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

use crate::{Error, extent, number};

type Header = FileHeader64<LE>;

const MACHINE_CUDA: u64 = 190;
/// The ABI version from which the architecture is in the second byte of the flags, not the first.
const NEW_ABI: u8 = 8;
/// NVIDIA's section types for global, local and shared variables, which take no room in the file.
const TYPES_WITHOUT_DATA: [u32; 3] = [0x7000_0007, 0x7000_0009, 0x7000_000a];

/// A cubin whose tables, sections and segments all lie inside it.
pub(crate) struct Cubin<'a> {
    data: &'a [u8],
    sections: SectionTable<'a, Header>,
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Cubin(error.to_string())
    }
}

impl<'a> Cubin<'a> {
    pub fn read(data: &'a [u8]) -> Result<Self, Error> {
        extent(data, 0, size_of::<Header>() as u64, "the cubin's header")?;
        if number::<2>(data, 18) != MACHINE_CUDA {
            return Err(Error::Unrecognized("it is an ELF file for another processor"));
        }
        let header = Header::parse(data)?;
        let table =
            |offset, count: u16, size: u16, what| extent(data, offset, u64::from(count) * u64::from(size), what);
        table(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE), "the cubin's section table")?;
        table(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE), "the cubin's segment table")?;

        for segment in header.program_headers(LE, data)? {
            extent(data, segment.p_offset(LE), segment.p_filesz(LE), "a segment of the cubin")?;
        }
        let sections = header.sections(LE, data)?;
        for section in sections.iter().filter(|section| has_data(section)) {
            extent(data, section.sh_offset(LE), section.sh_size(LE), "a section of the cubin")?;
        }
        Ok(Self { data, sections })
    }

    /// 90 for `sm_90`.
    pub fn sm(&self) -> u32 {
        const ABI_VERSION: usize = 8;
        const FLAGS: usize = 48;
        self.data[FLAGS + usize::from(self.data[ABI_VERSION] >= NEW_ABI)].into()
    }
}

fn has_data(section: &SectionHeader64<LE>) -> bool {
    let kind = section.sh_type(LE);
    kind != elf::SHT_NOBITS && kind != elf::SHT_NULL && !TYPES_WITHOUT_DATA.contains(&kind.0)
}
