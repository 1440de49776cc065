//! The ways of running a kernel, one folder for each. No side uses another, and none decides what runs on it.

pub mod cuda;
pub mod native;
pub mod shader;

use std::sync::{Arc, atomic::AtomicBool};

use self::{cuda::CudaSide, native::NativeSide, shader::ShaderSide};
use crate::{
    check::Checker,
    error::{Error, Result},
    profile::Profile,
};

/// One device's sides, as its profile has them.
pub struct Sides {
    pub profile: Profile,
    pub native: Option<NativeSide>,
    pub cuda: Option<Arc<CudaSide>>,
    pub shader: Option<Arc<ShaderSide>>,
    /// Some kernel can run only at a cut, so any command buffer may come to be cut.
    pub has_kernel_that_cuts: AtomicBool,
}

impl Sides {
    /// Where kernels run on softcuda, whether or not they are checked.
    #[inline]
    pub fn checker(&self) -> Option<&Arc<Checker>> {
        self.cuda.as_ref()?.checker.as_ref()
    }

    /// Where they are checked.
    #[inline]
    pub fn checking(&self) -> Option<&Arc<Checker>> {
        self.checker().filter(|checker| checker.is_on())
    }

    /// Where the image handles are for shaders.
    pub fn shader_images(&self) -> Option<&shader::Images> {
        self.shader.as_ref()?.images.as_ref()
    }

    pub fn native(&self) -> Result<&NativeSide> {
        self.native.as_ref().ok_or_else(|| Error::refused("the device does not use the Vulkan driver's own launches"))
    }

    pub fn cuda(&self) -> Result<&Arc<CudaSide>> {
        self.cuda.as_ref().ok_or_else(|| Error::refused("the device has no CUDA driver"))
    }
}
