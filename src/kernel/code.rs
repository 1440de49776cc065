//! A module's code, cleaned and examined.

use std::sync::{Arc, OnceLock};

use cuvee_binary::{Blob, EntryKind, Fatbin, Image as ModuleBinary, KernelFacts, ModuleFacts, Obstacle, TexelUses};

use rustc_hash::FxHashMap;

use crate::{
    error::{Error, Result},
    side::{
        Sides,
        cuda::{self, CudaSide},
        shader::{self, ShaderSide},
    },
};

pub struct Code {
    /// What the program first gave: PTX, a cubin or a fatbin.
    source: Vec<u8>,
    /// The cubin that the source's PTX links to, or nothing. It comes from a cache blob, or is made for one.
    machine: OnceLock<Vec<u8>>,
    /// Whether drivers get `machine`, and not `source`.
    loads_machine: bool,
    pub facts: Result<ModuleFacts>,
    /// Where each kernel is in the facts, by name.
    kernels: FxHashMap<String, usize>,
    /// Some kernel may call `printf`. A fatbin may be compressed, so it always may.
    pub may_print: bool,
}

impl Code {
    pub fn prepare(sides: &Sides, data: &[u8]) -> Result<Self> {
        let sm = sides.profile.sm;
        let blob = Blob::read(data)
            .map_err(|error| Error::refused(format_args!("{error}; make the module from its PTX again")))?;
        let source = ModuleBinary::read(blob.as_ref().map_or(data, |blob| blob.source))?;
        let facts = if sides.shader.is_some() { describe_without_cuda(&source, sm) } else { source.describe(sm) };
        let facts = facts.map_err(Error::from);
        let (kernels, source) = (facts.as_ref().map(by_name).unwrap_or_default(), source.bytes().to_vec());
        let may_print = source.starts_with(&Fatbin::MAGIC) || memchr::memmem::find(&source, b"vprintf").is_some();
        let mut code = Self { source, machine: OnceLock::new(), loads_machine: false, facts, kernels, may_print };

        // A driver loads the machine code of older drivers, but not of newer ones.
        let version = sides.cuda.as_ref().and_then(|cuda| cuda.compiler_version());
        let fits = |blob: &Blob| blob.sm == sm && version.is_some_and(|version| blob.driver <= version);
        if let Some(Blob { machine, .. }) = blob.filter(|blob| fits(blob) && !blob.machine.is_empty()) {
            code.machine = machine.to_vec().into();
            let compiled = ModuleBinary::read(machine)?.describe(sm).ok();
            let both = code.facts.as_ref().ok().zip(compiled).and_then(|(ptx, compiled)| still_plain(ptx, &compiled));
            // Linking leaves some helpers as calls, which would keep a plain kernel out of the band.
            code.loads_machine = both.is_some() || sides.native.is_none();
            code.facts = both.map_or(code.facts, Ok);
        }
        Ok(code)
    }

    /// Of code that cannot be read, the worst is assumed.
    pub fn kernel_facts(&self, name: &str) -> Result<KernelFacts> {
        match &self.facts {
            Ok(facts) => self
                .kernels
                .get(name)
                .map(|&index| facts.kernels[index].clone())
                .ok_or_else(|| no_such_kernel(facts, name)),
            Err(error) => Ok(KernelFacts {
                name: name.to_owned(),
                uses_images: true,
                reaches_variables: true,
                texels: TexelUses::assumed(true),
                obstacle: Some(Obstacle::Unreadable(error.to_string())),
                ..Default::default()
            }),
        }
    }

    pub fn has_machine_code(&self) -> bool {
        self.binary().is_ok_and(|binary| match binary {
            ModuleBinary::Ptx(_) => false,
            ModuleBinary::Cubin(_) => true,
            ModuleBinary::Fatbin(fatbin) => fatbin.entries().iter().any(|entry| entry.kind == EntryKind::Cubin),
        })
    }

    /// What a driver should load.
    pub fn binary(&self) -> Result<ModuleBinary<'_>> {
        Ok(ModuleBinary::read(self.machine.get().filter(|_| self.loads_machine).unwrap_or(&self.source))?)
    }

    /// A fatbin's best PTX is translated, whichever GPU it was compiled for.
    pub fn load_as_shaders(&self, side: &Arc<ShaderSide>, sm: u32) -> Result<shader::Module> {
        let binary = self.binary()?;
        let ptx = binary.nearest_ptx(sm)?.ok_or_else(|| {
            Error::refused(format!("it holds {}, but only PTX can be translated to shaders", binary.contents()))
        })?;
        shader::Module::new(side, &ptx)
    }

    pub fn load_on(&self, cuda: &CudaSide) -> Result<cuda::Module> {
        cuda.load(&self.binary()?, &self.source, self.facts.as_ref().ok())
    }

    /// A blob without machine code still opens, so it is no error if none can be made.
    pub fn cache(&self, sides: &Sides) -> Vec<u8> {
        let machine = self.machine.get_or_init(|| {
            self.link(sides).inspect_err(|error| tracing::debug!("no cubin was made: {error}")).unwrap_or_default()
        });
        let driver = sides.cuda.as_ref().map_or(0, |cuda| cuda.device.library.version);
        Blob { sm: sides.profile.sm, driver, source: &self.source, machine }.write()
    }

    fn link(&self, sides: &Sides) -> Result<Vec<u8>> {
        let cuda = sides.cuda()?;
        let is_compiled = |facts: &ModuleFacts| facts.kernels.iter().all(|kernel| kernel.registers.is_some());
        if cuda.compiler_version().is_none() || self.facts.as_ref().is_ok_and(is_compiled) {
            return Ok(Vec::new());
        }
        ModuleBinary::read(&self.source)?.ptx(sides.profile.sm)?.map_or(Ok(Vec::new()), |ptx| cuda.compile(&ptx))
    }
}

/// Shaders come from the PTX. A driver beside them may run the machine code, for a GPU whose architecture is not known
/// here, but a kernel's parameters are the same in all of a fatbin's entries.
fn describe_without_cuda(source: &ModuleBinary, sm: u32) -> Result<ModuleFacts, cuvee_binary::Error> {
    let from_ptx =
        source.nearest_ptx(sm).and_then(|ptx| ptx.map(|ptx| ModuleBinary::Ptx(ptx).describe(sm)).transpose());
    let machine_sm = match source {
        ModuleBinary::Fatbin(fatbin) => fatbin.entries().iter().find(|it| it.kind == EntryKind::Cubin).map(|it| it.sm),
        _ => None,
    };
    match (from_ptx, machine_sm) {
        (Ok(Some(facts)), _) => Ok(facts),
        (Err(error), None) => Err(error),
        _ => source.describe(machine_sm.unwrap_or(sm)),
    }
}

fn by_name(facts: &ModuleFacts) -> FxHashMap<String, usize> {
    facts.kernels.iter().enumerate().map(|(index, kernel)| (kernel.name.clone(), index)).collect()
}

fn no_such_kernel(facts: &ModuleFacts, name: &str) -> Error {
    const SHOWN: usize = 8;
    let names: Vec<_> = facts.kernels.iter().take(SHOWN).map(|kernel| format!("`{}`", kernel.name)).collect();
    let has = match facts.kernels.len() {
        0 => "none".to_owned(),
        1..=SHOWN => names.join(", "),
        count => format!("{} and {} more", names.join(", "), count - SHOWN),
    };
    Error::refused(format!("the module has no kernel `{name}`; it has {has}"))
}

/// The PTX's facts with what only machine code shows, unless a kernel that is plain in the PTX is not plain there.
fn still_plain(ptx: &ModuleFacts, machine: &ModuleFacts) -> Option<ModuleFacts> {
    let (mut facts, compiled) = (ptx.clone(), by_name(machine));
    for kernel in facts.kernels.iter_mut().filter(|kernel| kernel.obstacle.is_none()) {
        let compiled =
            machine.kernels.get(*compiled.get(&kernel.name)?).filter(|compiled| compiled.obstacle.is_none())?;
        (kernel.static_shared, kernel.registers) = (compiled.static_shared, compiled.registers);
    }
    Some(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(obstacle: Option<Obstacle>) -> ModuleFacts {
        let kernel = KernelFacts { name: "k".into(), obstacle, ..Default::default() };
        ModuleFacts { kernels: vec![kernel] }
    }

    #[test]
    fn machine_code_never_makes_a_kernel_plainer_than_its_ptx() {
        let (plain, clustered) = (module(None), module(Some(Obstacle::Clusters)));
        assert_eq!(still_plain(&plain, &plain).as_ref(), Some(&plain));
        assert_eq!(still_plain(&clustered, &plain).as_ref(), Some(&clustered));
        assert_eq!(still_plain(&plain, &module(Some(Obstacle::LocalMemory { bytes: 8 }))), None);
        assert_eq!(still_plain(&plain, &ModuleFacts::default()), None);
    }
}
