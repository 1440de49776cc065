//! Modules and their functions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cuvee_binary::Image;
use cuvee_jit::{CompileError, Kernel, KernelInfo, Options, Variable};

use crate::context::Context;
use crate::device;
use crate::error::Error;
use crate::handle::Handle;

/// The caller's stack may be small, as under Wine, so the compiler gets a thread of its own.
const COMPILER_STACK_BYTES: usize = 16 << 20;

/// Why a module did not load: the code, and the text for the error log.
pub type LoadError = (Error, String);

pub struct Module {
    pub context: Handle,
    code: cuvee_jit::Module,
    /// In the order of the source.
    pub functions: Vec<Handle>,
    by_name: HashMap<String, Handle>,
    /// Only its library may unload it.
    pub is_in_library: AtomicBool,
}

pub struct Function {
    pub context: Handle,
    pub module: Handle,
    pub kernel: Kernel,
    /// The module's `.target`.
    pub target: u32,
    pub max_dynamic_shared: AtomicU32,
    /// That limit came from `cuFuncSetAttribute`, and so wins over its library kernel's.
    pub has_own_shared_limit: AtomicBool,
    /// The name, with a NUL.
    pub c_name: String,
}

impl Module {
    pub fn load(context: &Context, data: &[u8]) -> Result<Handle, LoadError> {
        let code = std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().name("softcuda-jit".into()).stack_size(COMPILER_STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || compile(context, data));
            let thread =
                thread.map_err(|error| (Error::OperatingSystem, format!("no thread for the compiler: {error}")))?;
            thread.join().unwrap_or_else(|_| Err((Error::Unknown, "the compiler has an internal error".into())))
        })?;

        let handle = Handle::reserve();
        let functions: Vec<_> = code.kernels().map(|_| Handle::reserve()).collect();
        let names = code.kernels().map(|kernel| kernel.info().name.clone());
        let by_name = names.zip(functions.iter().copied()).collect();
        let module = Arc::new(Self { context: context.handle, code, functions, by_name, is_in_library: false.into() });
        handle.bind(module.clone(), context.handle);
        for (kernel, function_handle) in module.code.kernels().zip(&module.functions) {
            let function = Function {
                context: context.handle,
                module: handle,
                kernel: kernel.clone(),
                target: module.code.target(),
                max_dynamic_shared: device::DEFAULT_SHARED_BYTES
                    .saturating_sub(kernel.info().shared_bytes as u32)
                    .into(),
                has_own_shared_limit: false.into(),
                c_name: format!("{}\0", kernel.info().name),
            };
            function_handle.bind(Arc::new(function), handle);
        }
        Ok(handle)
    }

    pub fn unload(handle: Handle) -> Result<(), Error> {
        let module = handle.remove::<Self>()?;
        // A queued copy may still use the module's variables.
        Context::of(module.context).map(|context| context.drain())
    }

    pub fn function(&self, name: &str) -> Option<Handle> {
        self.by_name.get(name).copied()
    }

    pub fn variable(&self, name: &str) -> Option<Variable> {
        self.code.variable(name)
    }
}

impl Function {
    /// Says if it uses something that cannot run here.
    pub fn check(&self) -> Result<(), LoadError> {
        self.kernel.check().map_err(|error| self.refusal(error))
    }

    /// Makes the code that its first launch would otherwise have to.
    pub fn load(&self) -> Result<(), LoadError> {
        let usual_block = self.kernel.info().bounds.required_block.unwrap_or([32, 1, 1]);
        self.kernel.compile(usual_block).map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: CompileError) -> LoadError {
        let (code, reason) = load_error(error);
        (code, format!("the kernel `{}` cannot run: {reason}", self.kernel.info().name))
    }

    pub fn max_threads(&self) -> u32 {
        max_threads(self.kernel.info())
    }

    /// How many such blocks one multiprocessor keeps under way. It is 0 if the kernel cannot be launched with them.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> u32 {
        if threads > self.max_threads() || dynamic_shared > self.max_dynamic_shared.load(Ordering::Relaxed) as usize {
            return 0;
        }
        let shared = self.kernel.info().shared_bytes as u32 + dynamic_shared as u32;
        let by_threads = device::PROCESSOR_THREADS / threads.next_multiple_of(device::WARP_THREADS);
        device::PROCESSOR_BLOCKS.min(by_threads).min(device::PROCESSOR_SHARED_BYTES / shared.max(1))
    }
}

/// The most threads in one of a kernel's blocks.
pub fn max_threads(info: &KernelInfo) -> u32 {
    let required = info.bounds.required_block.map(|block| block.into_iter().fold(1, u32::saturating_mul));
    required.into_iter().chain(info.bounds.max_threads).fold(cuvee_jit::MAX_BLOCK_THREADS, u32::min)
}

/// Finds the PTX in a module of any format.
pub fn with_ptx<T>(data: &[u8], take: impl FnOnce(&str) -> Result<T, LoadError>) -> Result<T, LoadError> {
    let damaged = |error: cuvee_binary::Error| (Error::InvalidImage, error.to_string());
    let no_ptx = |contents: &str| {
        let message = format!(
            "the module has no PTX, only {contents}, which a CPU cannot run; \
             build it with `nvcc -ptx`, or add `-gencode arch=compute_80,code=compute_80`. A framework that \
             links with nvJitLink, as numba-cuda does, keeps its PTX once that library is uninstalled"
        );
        (Error::NoBinaryForGpu, message)
    };
    if data.starts_with(&Image::CUBIN_MAGIC) {
        return Err(no_ptx("machine code"));
    }
    let image = Image::read(data).map_err(damaged)?;
    take(&image.nearest_ptx(device::SM).map_err(damaged)?.ok_or_else(|| no_ptx(&image.contents()))?)
}

fn compile(context: &Context, data: &[u8]) -> Result<cuvee_jit::Module, LoadError> {
    let engine = &context.engine;
    let mut options = Options::default().with_vectors(engine.settings.vectors);
    if !engine.settings.bounds_checks {
        // SAFETY: with `CUVEE_SOFT_CHECKS=off` the user vouches for the program's kernels, as for its own code.
        options = unsafe { options.without_checks() };
    }
    let options = engine.checker.amend(options);
    with_ptx(data, |ptx| cuvee_jit::Module::load(ptx, options, &engine.memory.map).map_err(load_error))
}

fn load_error(error: CompileError) -> LoadError {
    match error {
        CompileError::Invalid(message) => (Error::InvalidPtx, message),
        CompileError::Unsupported(message) => (Error::NotSupported, message),
        CompileError::OutOfMemory(message) => (Error::OutOfMemory, message),
    }
}
