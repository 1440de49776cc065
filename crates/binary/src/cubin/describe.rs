//! Gathers each kernel's facts from a cubin's symbols, sections and code.

use std::collections::HashMap;

use cuvee_ptx::is_never_written;
use object::elf::{self, SectionHeader64, Sym64};
use object::read::elf::{SectionHeader, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

use super::attributes::{self, Attribute};
use super::code::{self, Uses};
use super::{Cubin, Header};
use crate::facts::narrow;
use crate::{Error, KernelFacts, ModuleFacts, Obstacle, Param, TexelUses, number};

/// The bit of a symbol's `st_other` that marks a kernel.
const ENTRY_POINT: u8 = 0x10;
/// A stack size that the compiler could not work out.
const UNBOUNDED: u32 = u32::MAX;
/// From sm_90 on, a kernel's shared section starts with this many bytes for the driver.
const RESERVED_SHARED: u64 = 1024;

/// The cubin's tables, indexed so that describing all kernels takes linear time.
struct Tables<'a> {
    data: &'a [u8],
    sm: u32,
    symbols: SymbolTable<'a, Header>,
    sections: HashMap<&'a [u8], &'a SectionHeader64<LE>>,
    /// The module-wide attributes: the largest value for each name and symbol.
    by_symbol: HashMap<(u8, usize), u32>,
    code: HashMap<SectionIndex, Uses>,
    any_images: bool,
}

impl Cubin<'_> {
    pub fn describe(&self) -> Result<ModuleFacts, Error> {
        let tables = Tables::new(self)?;
        let (mut facts, mut has_variables) = (ModuleFacts::default(), false);
        for (index, symbol) in tables.symbols.enumerate() {
            let Some(section) = tables.symbols.symbol_section(LE, symbol, index)? else { continue };
            if symbol.st_type() == elf::STT_FUNC && symbol.st_other().0 & ENTRY_POINT != 0 {
                facts.kernels.push(tables.kernel(tables.name(symbol)?, index, section)?);
            } else if symbol.st_type() != elf::STT_SECTION {
                let home = self.sections.section_name(LE, self.sections.section(section)?)?;
                has_variables |=
                    home.starts_with(b".nv.global") && !is_never_written(&tables.name(symbol)?, symbol.st_size(LE));
            }
        }
        facts.kernels.iter_mut().for_each(|kernel| kernel.reaches_variables = has_variables);
        Ok(facts)
    }
}

impl<'a> Tables<'a> {
    fn new(cubin: &Cubin<'a>) -> Result<Self, Error> {
        let (data, sm) = (cubin.data, cubin.sm());
        let (mut sections, mut code) = (HashMap::new(), HashMap::new());
        for (index, section) in cubin.sections.enumerate() {
            let name = cubin.sections.section_name(LE, section)?;
            sections.insert(name, section);
            if name.starts_with(b".text.") && code::KNOWN.contains(&sm) {
                code.insert(index, code::scan(section.data(LE, data)?, sm));
            }
        }
        let symbols = cubin.sections.symbols(LE, data, elf::SHT_SYMTAB)?;
        for patched in sections_that_read_descriptors(cubin, &symbols)? {
            code.entry(patched).and_modify(|uses| uses.images = true);
        }
        let calls_for_images = symbols.iter().any(|symbol| symbols.symbol_name(LE, symbol).is_ok_and(is_image_call));
        let any_images = calls_for_images || code.values().any(|uses| uses.images);
        let mut tables = Self { data, sm, symbols, sections, by_symbol: HashMap::new(), code, any_images };
        for attribute in tables.attributes(".nv.info")? {
            let value = tables.by_symbol.entry((attribute.name, attribute.word(0) as usize)).or_default();
            *value = attribute.word(1).max(*value);
        }
        Ok(tables)
    }

    fn name(&self, symbol: &Sym64<LE>) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.symbols.symbol_name(LE, symbol)?).into_owned())
    }

    fn attributes(&self, section: &str) -> Result<Vec<Attribute<'a>>, Error> {
        match self.sections.get(section.as_bytes()) {
            Some(header) => attributes::read(header.data(LE, self.data)?),
            None if section == ".nv.info" => Ok(Vec::new()),
            None => Err(Error::Cubin(format!("it has no section {section}"))),
        }
    }

    fn section_size(&self, name: &str) -> u64 {
        self.sections.get(name.as_bytes()).map_or(0, |section| section.sh_size(LE))
    }

    fn kernel(&self, name: String, symbol: SymbolIndex, text: SectionIndex) -> Result<KernelFacts, Error> {
        let own = self.attributes(&format!(".nv.info.{name}"))?;
        let find = |wanted| own.iter().find(|attribute| attribute.name == wanted);
        let of_symbol = |wanted| self.by_symbol.get(&(wanted, symbol.0)).copied();

        let stack_sizes =
            [attributes::FRAME_SIZE, attributes::MIN_STACK_SIZE, attributes::MAX_STACK_SIZE].map(of_symbol);
        let local_section = narrow(self.section_size(&format!(".nv.local.{name}")));
        let local_bytes =
            stack_sizes.into_iter().flatten().filter(|&size| size != UNBOUNDED).fold(local_section, u32::max);
        let needs_stack = stack_sizes.contains(&Some(UNBOUNDED))
            || find(attributes::CRS_STACK_SIZE).is_some_and(|size| size.word(0) != 0);
        let cluster_shape = [attributes::CTA_PER_CLUSTER, attributes::EXPLICIT_CLUSTER, attributes::MAX_CLUSTER_RANK];

        let uses = self.code.get(&text);
        let unreadable = |why: String| Some(Obstacle::Unreadable(why));
        let obstacle = match (find(attributes::EXTERNS), uses) {
            (Some(externs), _) => {
                Some(Obstacle::ExternalSymbol(self.name(self.symbols.symbol(SymbolIndex(externs.word(0) as usize))?)?))
            }
            _ if cluster_shape.into_iter().any(|name| find(name).is_some()) => Some(Obstacle::Clusters),
            _ if local_bytes != 0 => Some(Obstacle::LocalMemory { bytes: local_bytes }),
            (_, None) => unreadable(format!("the encoding of its sm_{} machine code is not known", self.sm)),
            (_, Some(uses)) if uses.clusters => Some(Obstacle::Clusters),
            (_, Some(uses)) if uses.indirect_call => Some(Obstacle::IndirectCall),
            (_, Some(uses)) if uses.local_memory || needs_stack => Some(Obstacle::Stack),
            (_, Some(uses)) if uses.far_call => unreadable("it calls a separately compiled function".into()),
            _ if of_symbol(attributes::FRAME_SIZE).is_none() => unreadable("its stack size is not recorded".into()),
            _ => None,
        };

        let reserved = if self.sm >= 90 { RESERVED_SHARED } else { 0 };
        let shared = self.section_size(&format!(".nv.shared.{name}"));
        // What a kernel calls in another section is not followed.
        let uses = uses.filter(|uses| !(self.any_images && (uses.indirect_call || uses.far_call)));
        Ok(KernelFacts {
            params: params(&own, &name)?,
            static_shared: narrow(shared.checked_sub(reserved).unwrap_or(shared)),
            local_bytes,
            max_threads: find(attributes::MAX_THREADS)
                .map(|most| most.dimensions().into_iter().fold(1, u32::saturating_mul)),
            required_block: find(attributes::REQNTID).map(Attribute::dimensions),
            registers: of_symbol(attributes::REGCOUNT),
            uses_images: uses.is_none_or(|uses| uses.images),
            texels: uses.map_or(TexelUses::assumed(true), |uses| uses.texels),
            reaches_variables: true,
            obstacle,
            name,
        })
    }
}

/// sm_107 has no texture or surface instructions. Its code calls the driver's functions instead, such as
/// `__cuda_syscall_bw_do_2d_tex_level`.
fn is_image_call(symbol: &[u8]) -> bool {
    const INSTRUCTIONS: [&[u8]; 7] = [b"tex", b"tld4", b"txq", b"suld", b"sust", b"sured", b"suq"];
    let names_one = |rest: &[u8]| rest.split(|&byte| byte == b'_').any(|word| INSTRUCTIONS.contains(&word));
    symbol.strip_prefix(b"__cuda_syscall_").is_some_and(names_one)
}

/// Most `txq` and `suq` queries compile to ordinary loads from the driver's table of descriptors. Their only sign is a
/// relocation that asks for the size of a descriptor, such as `.nv.surfrefDescSize`.
fn sections_that_read_descriptors(
    cubin: &Cubin<'_>,
    symbols: &SymbolTable<'_, Header>,
) -> Result<Vec<SectionIndex>, Error> {
    const SYMBOL_OFFSET: usize = 12;
    let is_descriptor_size = |relocation: &[u8]| {
        let symbol = symbols.symbol(SymbolIndex(number::<4>(relocation, SYMBOL_OFFSET) as usize));
        symbol.and_then(|symbol| symbols.symbol_name(LE, symbol)).is_ok_and(|name| name.ends_with(b"DescSize"))
    };
    let mut found = Vec::new();
    for section in cubin.sections.iter() {
        let entry_size = match section.sh_type(LE) {
            elf::SHT_REL => size_of::<elf::Rel64<LE>>(),
            elf::SHT_RELA => size_of::<elf::Rela64<LE>>(),
            _ => continue,
        };
        if section.data(LE, cubin.data)?.chunks(entry_size).any(is_descriptor_size) {
            found.push(section.info_link(LE));
        }
    }
    Ok(found)
}

/// The parameters in order. A launch copies arguments by this list, so one with gaps or overlaps is an error.
fn params(own: &[Attribute<'_>], kernel: &str) -> Result<Vec<Param>, Error> {
    let mut numbered = Vec::new();
    let mut total = 0;
    for attribute in own {
        let size = match attribute.name {
            attributes::KPARAM_INFO => attribute.word(2) >> 18,
            attributes::KPARAM_INFO_V2 => attribute.word(2) & 0xffff,
            attributes::CBANK_PARAM_SIZE => {
                total = attribute.word(0) & 0xffff;
                continue;
            }
            _ => continue,
        };
        let (ordinal, offset) = (attribute.word(1) & 0xffff, attribute.word(1) >> 16);
        let align = 1 << (offset | size | 16).trailing_zeros();
        numbered.push((ordinal as usize, Param { offset, size, align, type_name: None }));
    }
    numbered.sort_by_key(|&(ordinal, _)| ordinal);

    let damaged = || Error::Cubin(format!("the parameter list of `{kernel}` is incomplete or overlaps itself"));
    let mut end = 0;
    for (index, (ordinal, param)) in numbered.iter().enumerate() {
        if *ordinal != index || param.offset < end {
            return Err(damaged());
        }
        end = param.offset + param.size;
    }
    if end > total || numbered.is_empty() && total != 0 {
        return Err(damaged());
    }
    Ok(numbered.into_iter().map(|(_, param)| param).collect())
}
