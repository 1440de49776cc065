//! Modules and kernels that CUDA has loaded.

use std::{
    ffi::{CStr, CString},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use cuvee_binary::{Image as ModuleBinary, KernelFacts, ModuleFacts};
use rustc_hash::FxHashMap;

use super::{
    CudaSide,
    api::{self, Compiled, Function},
    graphs::Graphs,
    remap::Presence,
    session::Session,
};
use crate::{
    error::{Context, Error, Result},
    profile::Pairing,
    thread::on_large_stack,
};

pub struct Module {
    session: Arc<Session>,
    /// `None` only while it is dropped.
    loaded: Option<api::Module>,
    /// Its PTX was rewritten for the layer's image handles.
    is_rewritten: bool,
}

pub struct Kernel {
    pub function: Function,
    /// Never used twice, unlike an address.
    pub(super) id: u64,
    pub(super) name: String,
    /// It calls `printf`, or may.
    pub(super) may_print: bool,
    graphs: Arc<Graphs>,
    _unrewritten: Option<Presence>,
    _module: Arc<Module>,
}

impl CudaSide {
    /// `binary` is what to load. `source` is the same, or what it was compiled from.
    pub fn load(&self, binary: &ModuleBinary, source: &[u8], facts: Option<&ModuleFacts>) -> Result<Module> {
        let (session, (major, minor)) = (self.session()?, self.device.capability);
        let sm = major * 10 + minor;
        let load = || {
            if let (Some(remaps), Some(facts)) = (&self.remaps, facts)
                && facts.kernels.iter().any(|kernel| kernel.texels.any())
                && let Ok(Some(ptx)) = ModuleBinary::read(source)?.matching_ptx(sm)
                && let Some(module) = remaps.load(&session, &ptx, binary, facts)?
            {
                return Ok((module, true));
            }
            Ok((api::Module::load(&session.context, binary)?, false))
        };
        let doing = format_args!("loading {} on {} (sm_{sm})", binary.contents(), self.device.name);
        let (loaded, is_rewritten) = on_large_stack(load).context(doing)?;
        Ok(Module { session, loaded: Some(loaded), is_rewritten })
    }

    pub fn kernel(&self, module: &Arc<Module>, name: &CStr, facts: &KernelFacts, may_print: bool) -> Result<Kernel> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let loaded = module.loaded.as_ref().expect("a module is loaded until it is dropped");
        let function = on_large_stack(|| loaded.function(name))?;
        let name = name.to_string_lossy().into_owned();
        let remaps = self.remaps.as_ref().filter(|_| !module.is_rewritten);
        Ok(Kernel {
            function,
            id: NEXT_ID.fetch_add(1, Relaxed),
            _unrewritten: remaps.map(|remaps| remaps.conflicts.add_kernel(&name, facts.texels)).transpose()?,
            name,
            may_print,
            graphs: self.graphs.clone(),
            _module: module.clone(),
        })
    }

    /// What these kernels compile to. It is refused once there is a context, in which loading the module costs no more.
    pub fn examine(&self, binary: &ModuleBinary, names: Vec<String>) -> Result<FxHashMap<String, Compiled>> {
        if self.session.lock().is_some() {
            return Err(Error::refused("there is one already"));
        }
        let c_names: Result<Vec<_>> = names.iter().map(|name| CString::new(&**name).map_err(Error::refused)).collect();
        let compiled = on_large_stack(|| Ok(Compiled::without_context(&self.device, binary, &c_names?)?))?;
        Ok(names.into_iter().zip(compiled).collect())
    }

    /// The version of CUDA, such as 13000, if the driver makes and loads machine code.
    pub fn compiler_version(&self) -> Option<u32> {
        (self.profile.pairing != Pairing::Soft).then_some(self.device.library.version)
    }

    /// Compiles PTX to a cubin for the device.
    pub fn compile(&self, ptx: &str) -> Result<Vec<u8>> {
        on_large_stack(|| api::Module::compile(&self.session()?.context, ptx))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.session.dispose(self.loaded.take());
    }
}

impl Drop for Kernel {
    /// A run holds its kernels until it has put its graph away, so no graph of this kernel can arrive after this.
    fn drop(&mut self) {
        self.graphs.forget(self.id);
    }
}
