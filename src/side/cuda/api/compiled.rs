//! What NVIDIA's compiler has made of a kernel, which can be asked with a context or without one.

use std::{ffi::CString, ptr};

use cudarc::driver::sys::{
    CUfunction_attribute::{self, *},
    CUresult::CUDA_ERROR_INVALID_VALUE,
};
use cuvee_binary::{Image as ModuleBinary, Param};

use super::{
    Device,
    table::{Result, output},
};

#[derive(Clone)]
pub struct Compiled {
    /// `None` on drivers older than CUDA 12.4.
    pub params: Option<Vec<Param>>,
    pub static_shared: u32,
    pub max_threads: u32,
    /// For each thread, with its stack and spilled registers.
    pub local_bytes: u32,
    /// The size of the kernel's clusters, in blocks. It is all ones for an ordinary kernel.
    pub cluster: [u32; 3],
}

impl Compiled {
    /// `param` writes the offset and the size of the parameter with that index.
    pub(super) fn ask(
        attribute: impl Fn(*mut i32, CUfunction_attribute) -> Result,
        param: impl Fn(usize, &mut usize, &mut usize) -> Result,
    ) -> Result<Self> {
        let get = |which| output(|value| attribute(value, which)).map(|number| number as u32);
        let cluster = [
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ];
        Ok(Self {
            params: params(param),
            static_shared: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            max_threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            local_bytes: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            cluster: cluster.map(|which| get(which).unwrap_or(0).max(1)),
        })
    }

    /// Compiles a module as a library, which takes no context, asks about these kernels, and lets it go.
    pub fn without_context(device: &Device, binary: &ModuleBinary, names: &[CString]) -> Result<Vec<Self>> {
        let (api, image) = (&device.library.api, as_image(binary));
        let (code, (no_options, no_values)) = (image.as_ptr().cast(), (ptr::null_mut(), ptr::null_mut()));
        // SAFETY: the image is a whole module, and outlives the library. Its kernels are used only while that is loaded.
        unsafe {
            let library = output(|out| {
                api.cuLibraryLoadData(out, code, no_options, no_values, 0, ptr::null_mut(), no_values, 0)
            })?;
            let ask = |name: &CString| {
                let kernel = output(|kernel| api.cuLibraryGetKernel(kernel, library, name.as_ptr()))?;
                Self::ask(
                    |value, which| api.cuKernelGetAttribute(value, which, kernel, device.handle),
                    |index, offset, size| api.cuKernelGetParamInfo(kernel, index, offset, size),
                )
            };
            let answers = names.iter().map(ask).collect();
            let _ = api.cuLibraryUnload(library);
            answers
        }
    }
}

/// The driver wants a NUL after PTX, and reads the headers of the other kinds in place, as aligned words. A
/// `ModuleBinary` has no extent outside its bytes.
pub(super) fn as_image(binary: &ModuleBinary) -> Vec<u64> {
    let (words, rest) = binary.bytes().as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&last]).map(|&word| u64::from_ne_bytes(word)).collect()
}

fn params(ask: impl Fn(usize, &mut usize, &mut usize) -> Result) -> Option<Vec<Param>> {
    let mut params = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        match ask(params.len(), &mut offset, &mut size) {
            Ok(()) => params.push(Param { offset: offset as u32, size: size as u32, align: 1, type_name: None }),
            // This is how the driver says that the list has ended.
            Err(error) if error.is(CUDA_ERROR_INVALID_VALUE) => return Some(params),
            Err(_) => return None,
        }
    }
}
