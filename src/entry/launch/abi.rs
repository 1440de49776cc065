//! The launch struct, and the width of the pointers in its lists.

use std::{ffi::c_void, mem::offset_of, ptr};

use ash::vk;

use crate::{launch::Geometry, settings::ClientAbi};

/// `VkCudaLaunchInfoNV` and `VkCuLaunchInfoNVX`, for any ABI's pointer and 64-bit handle.
#[repr(C)]
pub struct Layout<Pointer, Handle> {
    s_type: vk::StructureType,
    p_next: Pointer,
    pub function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    pub(super) param_count: Pointer,
    pub(super) params: Pointer,
    pub(super) extra_count: Pointer,
    pub(super) extras: Pointer,
}

/// The struct as the layer gets it. Wine widens a 32-bit program's struct, but not the lists that it points at.
pub type LaunchInfo = Layout<usize, u64>;

impl LaunchInfo {
    pub fn geometry(&self) -> Geometry {
        Geometry { grid: self.grid, block: self.block, shared: self.shared }
    }

    #[cfg(test)]
    pub(super) fn with_lists((param_count, params): (usize, usize), (extra_count, extras): (usize, usize)) -> Self {
        let (s_type, grid, block) = (vk::StructureType::CUDA_LAUNCH_INFO_NV, [1; 3], [1; 3]);
        Self { s_type, p_next: 0, function: 1, grid, block, shared: 0, param_count, params, extra_count, extras }
    }
}

impl<Pointer, Handle> Layout<Pointer, Handle> {
    /// The members' offsets, then the size and the alignment.
    const FIGURES: [usize; 11] = [
        offset_of!(Self, p_next),
        offset_of!(Self, function),
        offset_of!(Self, grid),
        offset_of!(Self, block),
        offset_of!(Self, shared),
        offset_of!(Self, param_count),
        offset_of!(Self, params),
        offset_of!(Self, extra_count),
        offset_of!(Self, extras),
        size_of::<Self>(),
        align_of::<Self>(),
    ];
}

const _: () = {
    // x86-64 and Win64.
    assert!(matches!(LaunchInfo::FIGURES, [8, 16, 24, 36, 48, 56, 64, 72, 80, 88, 8]));
    // Win32, where Wine aligns a handle to 8.
    assert!(matches!(Layout::<u32, u64>::FIGURES, [4, 8, 16, 28, 40, 44, 48, 52, 56, 64, 8]));
    // Linux i386, where it is aligned to 4.
    assert!(matches!(Layout::<u32, [u32; 2]>::FIGURES, [4, 8, 16, 28, 40, 44, 48, 52, 56, 60, 4]));

    assert!(size_of::<vk::CudaLaunchInfoNV>() == 88 && offset_of!(vk::CudaLaunchInfoNV, p_extras) == 80);
    assert!(size_of::<vk::CuLaunchInfoNVX>() == 88 && offset_of!(vk::CuLaunchInfoNVX, p_extras) == 80);
};

/// An element of `pParams` or `pExtras`.
///
/// # Safety
/// The list must have this element, in the width of `abi`.
pub(super) unsafe fn slot(abi: ClientAbi, list: usize, index: usize) -> usize {
    let list = ptr::with_exposed_provenance::<c_void>(list);
    // SAFETY: the caller vouches for the element.
    unsafe {
        match abi {
            ClientAbi::Native => list.cast::<usize>().add(index).read_unaligned(),
            ClientAbi::Wow64 => list.cast::<u32>().add(index).read_unaligned() as usize,
        }
    }
}
