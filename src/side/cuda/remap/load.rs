//! Loads a module from its rewritten PTX.

use std::{ffi::CString, sync::Arc};

use ash::vk;
use cuvee_binary::{Image as ModuleBinary, KernelFacts, ModuleFacts};
use cuvee_ptx::remap::rewrite;
use rustc_hash::FxHashMap;

use super::Remaps;
use crate::{
    error::{Error, Result},
    side::cuda::{
        api::{Context, Module},
        session::Session,
    },
};

impl Remaps {
    /// `original` is what the driver would load otherwise. `None` means that it has to.
    pub fn load(
        &self,
        session: &Session,
        ptx: &str,
        original: &ModuleBinary,
        facts: &ModuleFacts,
    ) -> Result<Option<Module>> {
        let context = &session.context;
        let Some(mut module) = compile(context, ptx, &FxHashMap::default())? else { return Ok(None) };

        // A launch that the original kernel allows must not fail for the registers that the new code takes.
        let mut cramped = Vec::new();
        for kernel in facts.kernels.iter().filter(|kernel| is_rewritten_and_unbounded(kernel)) {
            let threads = max_threads(&module, kernel)?;
            cramped.extend((threads < context.device.limits.threads).then_some((kernel, threads)));
        }
        if !cramped.is_empty() {
            let (original, mut least_threads) = (Module::load(context, original)?, FxHashMap::default());
            for (kernel, threads) in cramped {
                let before = max_threads(&original, kernel)?;
                least_threads.extend((threads < before).then_some((kernel.name.as_str(), before)));
            }
            session.dispose(original);
            if !least_threads.is_empty()
                && let Some(bounded) = compile(context, ptx, &least_threads)?
            {
                session.dispose(std::mem::replace(&mut module, bounded));
            }
        }
        self.attach(context, &mut module)?;
        Ok(Some(module))
    }
}

fn is_rewritten_and_unbounded(kernel: &KernelFacts) -> bool {
    kernel.texels.any() && kernel.max_threads.is_none() && kernel.required_block.is_none()
}

fn max_threads(module: &Module, kernel: &KernelFacts) -> Result<u32> {
    Ok(module.function(&CString::new(&*kernel.name).map_err(Error::refused)?)?.compiled.max_threads)
}

fn compile(context: &Arc<Context>, ptx: &str, least_threads: &FxHashMap<&str, u32>) -> Result<Option<Module>> {
    let text = rewrite(ptx, |name| least_threads.get(name).copied()).map_err(Error::refused);
    match text.and_then(|text| text.map(|text| Module::load(context, &ModuleBinary::Ptx(text.into()))).transpose()) {
        // A fatbin's PTX may be too new for the driver. If the module is bad, the original will say where.
        Err(error) if error.code() != vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            tracing::debug!("the rewritten PTX was not loaded: {error}");
            Ok(None)
        }
        loaded => loaded,
    }
}
