//! Libraries: modules that belong to no context, and are loaded into each one that uses them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use cuvee_jit::KernelInfo;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::module::{Function, LoadError, Module};
use crate::{lock, log};

pub struct Library {
    image: Vec<u8>,
    /// In the order of the source, like each module's functions.
    pub kernels: Vec<Handle>,
    by_name: HashMap<String, Handle>,
    /// By context. A context's end, or a reset of the primary one, leaves a dead handle here.
    modules: Mutex<HashMap<Handle, Handle>>,
}

/// A `CUkernel`. It answers for its functions, with or without a context.
pub struct Kernel {
    pub library: Handle,
    index: usize,
    pub info: KernelInfo,
    pub target: u32,
    pub max_dynamic_shared: AtomicU32,
    /// The name, with a NUL.
    pub c_name: String,
    /// Why it cannot run here.
    pub refusal: Option<LoadError>,
}

impl Library {
    /// Loads the image into the current context, or else into a passing one, to find its errors and its kernels.
    pub fn load(image: Vec<u8>) -> std::result::Result<Handle, LoadError> {
        if let Ok(context) = Context::current() {
            return Self::load_in(&context, image);
        }
        let passing = Context::create(Handle::reserve(), 0);
        let library = Context::of(passing).map_err(context_ended).and_then(|context| Self::load_in(&context, image));
        Context::destroy(passing).map_err(context_ended).and(library)
    }

    fn load_in(context: &Context, image: Vec<u8>) -> std::result::Result<Handle, LoadError> {
        let (module, handle) = (Module::load(context, &image)?, Handle::reserve());
        let loaded = module.get::<Module>().map_err(context_ended)?;
        loaded.is_in_library.store(true, Ordering::Relaxed);
        let describe = |(index, function): (usize, &Handle)| Ok(Kernel::new(handle, index, &*function.get()?));
        let described = loaded.functions.iter().enumerate().map(describe).collect::<Result<Vec<_>>>();
        let described = described.map_err(context_ended)?;

        let kernels: Vec<_> = described.iter().map(|_| Handle::reserve()).collect();
        let by_name = described.iter().map(|kernel| kernel.info.name.clone()).zip(kernels.iter().copied()).collect();
        let modules = Mutex::new(HashMap::from([(context.handle, module)]));
        handle.bind(Arc::new(Self { image, kernels: kernels.clone(), by_name, modules }), Handle::NULL);
        for (kernel, kernel_handle) in described.into_iter().zip(kernels) {
            kernel_handle.bind(Arc::new(kernel), handle);
        }
        Ok(handle)
    }

    pub fn unload(handle: Handle) -> Result {
        let modules = std::mem::take(&mut *lock(&handle.remove::<Self>()?.modules));
        // The only error is that of a module which has gone with its context.
        modules.into_values().for_each(|module| _ = Module::unload(module));
        Ok(())
    }

    pub fn kernel(&self, name: &str) -> Option<Handle> {
        self.by_name.get(name).copied()
    }

    /// Its module in this context, which is loaded if this is the first use there.
    pub fn module(&self, context: &Context) -> Result<Handle> {
        let mut modules = lock(&self.modules);
        modules.retain(|_, module| module.get::<Module>().is_ok());
        if let Some(&module) = modules.get(&context.handle) {
            return Ok(module);
        }
        let module = Module::load(context, &self.image).map_err(|(error, message)| {
            log::error(&format!("a library did not load in a further context: {message}"));
            error
        })?;
        let loaded = module.get::<Module>()?;
        loaded.is_in_library.store(true, Ordering::Relaxed);
        for (kernel, function) in self.kernels.iter().zip(&loaded.functions) {
            let bytes = kernel.get::<Kernel>()?.max_dynamic_shared.load(Ordering::Relaxed);
            function.get::<Function>()?.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        }
        modules.insert(context.handle, module);
        Ok(module)
    }
}

fn context_ended(_: Error) -> LoadError {
    (Error::ContextIsDestroyed, "the context was destroyed meanwhile".into())
}

impl Kernel {
    fn new(library: Handle, index: usize, function: &Function) -> Self {
        Self {
            library,
            index,
            info: function.kernel.info().clone(),
            target: function.target,
            max_dynamic_shared: function.max_dynamic_shared.load(Ordering::Relaxed).into(),
            c_name: function.c_name.clone(),
            refusal: function.check().err(),
        }
    }

    pub fn function(&self, context: &Context) -> Result<Handle> {
        Ok(self.library.get::<Library>()?.module(context)?.get::<Module>()?.functions[self.index])
    }

    /// It holds in every context, now and later, except where the function has been given a limit of its own.
    pub fn set_max_dynamic_shared(&self, bytes: u32) -> Result {
        let library = self.library.get::<Library>()?;
        let modules = lock(&library.modules);
        self.max_dynamic_shared.store(bytes, Ordering::Relaxed);
        let function = |module: &Handle| module.get::<Module>().ok()?.functions[self.index].get::<Function>().ok();
        for function in modules.values().filter_map(function) {
            if !function.has_own_shared_limit.load(Ordering::Relaxed) {
                function.max_dynamic_shared.store(bytes, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}

/// What a `CUfunction` argument stands for. It may be a `CUkernel`, which means its function in `context`.
pub fn resolve(function: Handle, context: Handle) -> Result<Arc<Function>> {
    function.get().or_else(|_| function.get::<Kernel>()?.function(&*Context::of(context)?)?.get())
}
