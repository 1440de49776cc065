//! CUDA's libraries, as far as they tell what a kernel compiles to with no context. The answers come from the PTX.

use std::ffi::CStr;

use cudarc::driver::sys::{CUfunction_attribute as Attribute, CUresult};
use cuvee_binary::{Image, KernelFacts, ModuleFacts};

use super::cuda::INVALID_VALUE;
use super::{Words, at, give};

/// The kernel whose registers spill, which its PTX does not show.
pub(super) const SPILLING: &str = "copy_by_spills";

/// # Safety
/// The words must be valid arguments for the function `name`.
pub(super) unsafe fn perform(name: &str, [a, b, c, d, ..]: Words) -> usize {
    // SAFETY: each arm reads the words as `cuda.h` declares them. A library's handle is a box, and a kernel's lies in it.
    unsafe {
        match name {
            "cuLibraryLoadData" => {
                match Image::read(CStr::from_ptr(b as _).to_bytes()).and_then(|it| it.describe(90)) {
                    Ok(facts) => give(a, Box::into_raw(Box::new(facts))),
                    Err(_) => CUresult::CUDA_ERROR_INVALID_PTX as usize,
                }
            }
            "cuLibraryUnload" => {
                drop(Box::from_raw(a as *mut ModuleFacts));
                0
            }
            "cuLibraryGetKernel" => match at::<ModuleFacts>(b).kernel(&CStr::from_ptr(c as _).to_string_lossy()) {
                Some(kernel) => give(a, std::ptr::from_ref(kernel)),
                None => CUresult::CUDA_ERROR_NOT_FOUND as usize,
            },
            "cuKernelGetParamInfo" => (at::<KernelFacts>(a).params.get(b))
                .map_or(INVALID_VALUE, |param| give(c, param.offset as usize) | give(d, param.size as usize)),
            _ => {
                let (kernel, is) = (&*at::<KernelFacts>(c), |attribute: Attribute| b as u32 == attribute as u32);
                let value = match () {
                    () if is(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) && kernel.name == SPILLING => 40,
                    () if is(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) => kernel.static_shared,
                    () if is(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) => kernel.max_threads.unwrap_or(1024),
                    () => 0,
                };
                give(a, value)
            }
        }
    }
}
