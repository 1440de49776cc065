//! The linker. What it calls a cubin is PTX, which is the only kind of module that loads here.

use std::ffi::CString;

use crate::error::Error;
use crate::module::{LoadError, with_ptx};

/// The two functions of `libcudadevrt.a` that are behind numba's `grid.sync()`. NVIDIA's call into its driver's private
/// code. These share the barrier of cooperative groups: the arrivals of a grid's blocks add up to its top bit.
const DEVICE_RUNTIME: &str = "
.version 7.0
.target sm_70
.address_size 64

.visible .func (.reg .b64 workspace) cudaCGGetIntrinsicHandle(.reg .b32 scope) {
    .reg .b32 low, high;
    .reg .pred is_grid;
    setp.eq.u32 is_grid, scope, 1;
    mov.u32 high, %envreg1;
    mov.u32 low, %envreg2;
    mov.b64 workspace, {low, high};
    selp.b64 workspace, workspace, 0, is_grid;
    ret;
}

.visible .func (.reg .b32 error) cudaCGSynchronize(.reg .b64 workspace, .reg .b32 flags) {
    .reg .b32 x, y, z, step, before, now;
    .reg .pred p;
    setp.eq.u64 p, workspace, 0;
    @p trap;
    barrier.sync 0;
    mov.u32 x, %tid.x; mov.u32 y, %tid.y; mov.u32 z, %tid.z;
    or.b32 x, x, y; or.b32 x, x, z;
    setp.ne.u32 p, x, 0;
    @p bra PASSED;

    // Each block adds 1, and the first makes up the rest.
    mov.u32 x, %nctaid.x; mov.u32 y, %nctaid.y; mov.u32 z, %nctaid.z;
    mul.lo.u32 x, x, y; mul.lo.u32 x, x, z;
    sub.u32 step, 0x80000001, x;
    mov.u32 x, %ctaid.x; mov.u32 y, %ctaid.y; mov.u32 z, %ctaid.z;
    or.b32 x, x, y; or.b32 x, x, z;
    setp.eq.u32 p, x, 0;
    selp.b32 step, step, 1, p;
    atom.release.gpu.add.u32 before, [workspace + 4], step;
WAIT:
    ld.acquire.gpu.u32 now, [workspace + 4];
    xor.b32 now, now, before;
    setp.ge.s32 p, now, 0;
    @p bra WAIT;
PASSED:
    barrier.sync 0;
    mov.u32 error, 0;
    ret;
}
";

#[derive(Default)]
pub struct Linker {
    /// Each with its name, for messages.
    inputs: Vec<(String, String)>,
    /// The callers keep pointers to these until the linker is destroyed.
    outputs: Vec<CString>,
}

impl Linker {
    pub fn add(&mut self, name: &str, image: &[u8]) -> Result<(), LoadError> {
        let ptx = with_ptx(image, |ptx| Ok(ptx.to_owned()))
            .map_err(|(error, message)| (error, format!("{name}: {message}")))?;
        self.inputs.push((name.to_owned(), ptx));
        Ok(())
    }

    /// Takes an archive if it is CUDA's device runtime, which is known by its one member. Returns whether it was.
    pub fn add_device_runtime(&mut self, archive: &[u8]) -> bool {
        const MEMBER: &[u8] = b"cuda_device_runtime.o";
        let is_runtime = archive.starts_with(b"!<arch>\n") && archive.windows(MEMBER.len()).any(|it| it == MEMBER);
        if is_runtime && !self.inputs.iter().any(|(_, ptx)| ptx == DEVICE_RUNTIME) {
            self.inputs.push(("the device runtime".into(), DEVICE_RUNTIME.into()));
        }
        is_runtime
    }

    /// The linked module, with its NUL.
    pub fn complete(&mut self) -> Result<&[u8], LoadError> {
        let inputs: Vec<_> = self.inputs.iter().map(|(name, ptx)| (name.as_str(), ptx.as_str())).collect();
        let ptx = cuvee_ptx::syntax::link(&inputs).map_err(|message| (Error::InvalidPtx, message))?;
        let output = CString::new(ptx).map_err(|_| (Error::InvalidPtx, "the PTX holds a NUL".to_owned()))?;
        Ok(self.outputs.push_mut(output).as_bytes_with_nul())
    }
}
