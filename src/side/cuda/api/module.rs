//! Compiling and loading modules.

use std::{
    ffi::{CStr, c_void},
    ptr, slice,
    sync::Arc,
};

use cudarc::driver::sys::{
    CUfunc_st, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUjit_option, CUjitInputType,
    CUmod_st, CUresult::CUDA_ERROR_NOT_SUPPORTED,
};
use cuvee_binary::Image as ModuleBinary;

use super::{
    Compiled, Context, Stream,
    compiled::as_image,
    table::{CudaError, Raw, output},
};
use crate::error::{Context as _, Error, Result};

pub struct Module {
    context: Arc<Context>,
    raw: Raw<CUmod_st>,
}

/// A kernel. It is valid while its module is loaded.
pub struct Function {
    pub(super) raw: Raw<CUfunc_st>,
    pub compiled: Compiled,
}

impl Module {
    /// Compiles PTX to a cubin for the context's device.
    pub fn compile(context: &Context, ptx: &str) -> Result<Vec<u8>> {
        let api = context.enter()?;
        let text = [ptx.as_bytes(), &[0]].concat();
        let mut log = Log::new();
        // SAFETY: the options and the text outlive the link state, and the cubin is copied before that is destroyed.
        let cubin = unsafe {
            let state =
                output(|state| api.cuLinkCreate_v2(2, log.options.as_mut_ptr(), log.values.as_mut_ptr(), state))?;
            let (mut cubin, mut size) = (ptr::null(), 0);
            let (kind, data) = (CUjitInputType::CU_JIT_INPUT_PTX, text.as_ptr().cast());
            let linked = api
                .cuLinkAddData_v2(
                    state,
                    kind,
                    data,
                    text.len(),
                    c"module".as_ptr(),
                    0,
                    ptr::null_mut(),
                    ptr::null_mut(),
                )
                .and_then(|()| api.cuLinkComplete(state, &mut cubin, &mut size))
                .map(|()| slice::from_raw_parts(cubin, size).to_vec());
            let _ = api.cuLinkDestroy(state);
            linked
        };
        cubin.map_err(|error| log.explain(error))
    }

    pub fn load(context: &Arc<Context>, binary: &ModuleBinary) -> Result<Self> {
        let api = context.enter()?;
        let (image, mut log) = (as_image(binary), Log::new());
        let (options, values) = (log.options.as_mut_ptr(), log.values.as_mut_ptr());
        // SAFETY: the image is a whole module, and the log is live.
        let raw = output(|module| unsafe { api.cuModuleLoadDataEx(module, image.as_ptr().cast(), 2, options, values) });
        Ok(Self { context: context.clone(), raw: Raw(raw.map_err(|error| log.explain(error))?) })
    }

    /// Gives a `.u64` variable its value, before any of the module's kernels has run.
    pub fn set_variable(&mut self, name: &CStr, value: u64, stream: &Stream) -> Result<()> {
        let (api, mut size) = (self.context.enter()?, 0);
        // SAFETY: the module is loaded.
        let address = output(|out| unsafe { api.cuModuleGetGlobal_v2(out, &mut size, self.raw.0, name.as_ptr()) })?;
        assert_eq!(size, size_of_val(&value));
        // SAFETY: the range is the variable's.
        unsafe { stream.write(address, &value.to_le_bytes()) }
    }

    pub fn function(&self, name: &CStr) -> Result<Function> {
        let api = self.context.enter()?;
        // SAFETY: the module is loaded.
        let raw = output(|function| unsafe { api.cuModuleGetFunction(function, self.raw.0, name.as_ptr()) })
            .map_err(|error| match error.is(CUDA_ERROR_NOT_SUPPORTED).then(|| self.context.last_refusal()).flatten() {
                Some(reason) => Error::refused(reason),
                None => error.into(),
            })
            .context(format_args!("loading the kernel `{}`", name.to_string_lossy()))?;
        let compiled = Compiled::ask(
            // SAFETY: the function is valid, and the call writes one integer.
            |value, attribute| unsafe { api.cuFuncGetAttribute(value, attribute, raw) },
            // SAFETY: the function is valid, and the call writes two sizes.
            |index, offset, size| unsafe { api.cuFuncGetParamInfo(raw, index, offset, size) },
        )?;

        // A launch may take more than 48 KiB only after this.
        let dynamic = self.context.device.limits.shared.saturating_sub(compiled.static_shared);
        // SAFETY: the function is valid.
        unsafe { api.cuFuncSetAttribute(raw, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic as i32) }?;
        Ok(Function { raw: Raw(raw), compiled })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and its functions are not used after this.
        self.context.release(|api| unsafe { api.cuModuleUnload(self.raw.0) });
    }
}

/// The options that make the compiler write its errors into a buffer.
struct Log {
    text: Vec<u8>,
    options: [CUjit_option; 2],
    values: [*mut c_void; 2],
}

impl Log {
    fn new() -> Self {
        let mut text = vec![0u8; 16 << 10];
        let values = [text.as_mut_ptr().cast(), ptr::without_provenance_mut(text.len() - 1)];
        let options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        Self { text, options, values }
    }

    fn explain(&self, error: CudaError) -> Error {
        let error = Error::from(error);
        match CStr::from_bytes_until_nul(&self.text).unwrap_or_default().to_string_lossy().trim() {
            "" => error,
            text => Error::new(error.code(), format_args!("{text} ({error})")),
        }
    }
}
