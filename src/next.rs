//! The functions of the next layer, or of the driver.

use std::{
    ffi::{CStr, CString, c_void},
    mem::MaybeUninit,
    ptr,
    sync::Arc,
};

use ash::{
    prelude::VkResult,
    vk::{self, Handle},
};
use cuvee_ffi::{commands::Commands, heap, loader::PFN_vkSetDeviceLoaderData};
use parking_lot::RwLock;

use crate::workaround::SignalsApartFromSubmits;

/// What this library is in front of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Below {
    /// The rest of the loader's chain, as a layer.
    Chain,
    /// The real driver, as the ICD shim.
    Driver,
}

/// An instance, as the layers below see it.
pub struct NextInstance {
    pub below: Below,
    /// The version of Vulkan that the program asked for, which may be lower than the instance's.
    pub programs_version: u32,
    pub core: ash::Instance,
    pub create_messenger: Option<vk::PFN_vkCreateDebugUtilsMessengerEXT>,
    pub destroy_messenger: Option<vk::PFN_vkDestroyDebugUtilsMessengerEXT>,
    pub tools: Option<vk::PFN_vkGetPhysicalDeviceToolProperties>,
    pub cooperative_matrices: Option<vk::PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>,
    pub descriptor_size: Option<heap::GetDescriptorSize>,
    get_proc: vk::PFN_vkGetInstanceProcAddr,
}

impl NextInstance {
    /// Call it inside `vkCreateInstance`. Later, older loaders answer with the top of the chain, which leads back here.
    ///
    /// # Safety
    /// `get_proc` must be the next `vkGetInstanceProcAddr` for the live instance `handle`, and
    /// `get_physical_proc` the next `vk_layerGetPhysicalDeviceProcAddr`.
    pub unsafe fn load(
        handle: vk::Instance,
        get_proc: vk::PFN_vkGetInstanceProcAddr,
        get_physical_proc: Option<vk::PFN_vkGetInstanceProcAddr>,
        below: Below,
        programs_version: u32,
    ) -> Self {
        // SAFETY: the caller vouches for both, and each field has its command's type.
        unsafe {
            let find = |name: &CStr| get_proc(handle, name.as_ptr());
            // A loader that is older than a command of physical devices gives it only through the second function.
            let find_physical = |name: &CStr| find(name).or_else(|| get_physical_proc?(handle, name.as_ptr()));
            Self {
                below,
                programs_version,
                // The loader has the extensions' names even when they are not enabled, so the core name comes first.
                core: ash::Instance::load_with(|name| with_suffix(name, &["", "KHR"], find), handle),
                create_messenger: cast(find(c"vkCreateDebugUtilsMessengerEXT")),
                destroy_messenger: cast(find(c"vkDestroyDebugUtilsMessengerEXT")),
                // The core name needs Vulkan 1.3. The loader answers this one for a driver that lacks it.
                tools: cast(find(c"vkGetPhysicalDeviceToolPropertiesEXT")),
                cooperative_matrices: cast(find_physical(c"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")),
                descriptor_size: cast(find_physical(c"vkGetPhysicalDeviceDescriptorSizeEXT")),
                get_proc,
            }
        }
    }

    /// For passing on, and for device commands. See `load` for why the layer must not call the others.
    pub fn find(&self, name: &CStr) -> vk::PFN_vkVoidFunction {
        // SAFETY: `load` requires it.
        unsafe { (self.get_proc)(self.core.handle(), name.as_ptr()) }
    }
}

/// A device, as the layers below see it. Whatever holds one is dropped before the device is destroyed.
pub struct Next {
    pub core: ash::Device,
    pub physical: vk::PhysicalDevice,
    pub commands: Commands,
    pub queue_present: Option<vk::PFN_vkQueuePresentKHR>,
    pub get_memory_fd: Option<vk::PFN_vkGetMemoryFdKHR>,
    pub get_semaphore_fd: Option<vk::PFN_vkGetSemaphoreFdKHR>,
    pub get_fence_fd: Option<vk::PFN_vkGetFenceFdKHR>,
    pub write_resource_descriptors: Option<heap::WriteDescriptors<heap::ResourceDescriptorInfo>>,
    pub write_sampler_descriptors: Option<heap::WriteDescriptors<vk::SamplerCreateInfo<'static>>>,
    pub instance: Arc<NextInstance>,
    /// Shared by every call that uses a queue, since the program's own locks do not cover the layer's submissions.
    pub queues_in_use: Arc<RwLock<()>>,
    pub signals_apart: SignalsApartFromSubmits,
    get_proc: vk::PFN_vkGetDeviceProcAddr,
    set_loader_data: PFN_vkSetDeviceLoaderData,
}

impl Next {
    /// # Safety
    /// The functions must be those that the loader or the driver gave for the live device `handle`.
    pub unsafe fn load(
        instance: Arc<NextInstance>,
        physical: vk::PhysicalDevice,
        handle: vk::Device,
        get_proc: vk::PFN_vkGetDeviceProcAddr,
        set_loader_data: PFN_vkSetDeviceLoaderData,
        is_validated: bool,
    ) -> Self {
        // SAFETY: the caller vouches for both.
        let find = |name: &CStr| unsafe { find_device_command(&instance, handle, get_proc, name) };
        // A device has an extension's name only if that is enabled, but may have the core name of a version that is not.
        let promoted = |name: &CStr| with_suffix(name, &["KHR", "EXT", ""], find);
        // SAFETY: `find` gives the function of each name.
        unsafe {
            Self {
                core: ash::Device::load_with(promoted, handle),
                physical,
                commands: Commands::load(find),
                queue_present: cast(find(c"vkQueuePresentKHR")),
                get_memory_fd: cast(find(c"vkGetMemoryFdKHR")),
                get_semaphore_fd: cast(find(c"vkGetSemaphoreFdKHR")),
                get_fence_fd: cast(find(c"vkGetFenceFdKHR")),
                write_resource_descriptors: cast(find(c"vkWriteResourceDescriptorsEXT")),
                write_sampler_descriptors: cast(find(c"vkWriteSamplerDescriptorsEXT")),
                instance,
                queues_in_use: Arc::default(),
                signals_apart: SignalsApartFromSubmits::new(is_validated),
                get_proc,
                set_loader_data,
            }
        }
    }

    pub fn handle(&self) -> vk::Device {
        self.core.handle()
    }

    /// Just what the next `vkGetDeviceProcAddr` says.
    pub fn get_proc(&self, name: &CStr) -> vk::PFN_vkVoidFunction {
        // SAFETY: `load` requires it.
        unsafe { (self.get_proc)(self.handle(), name.as_ptr()) }
    }

    pub fn find(&self, name: &CStr) -> vk::PFN_vkVoidFunction {
        // SAFETY: `load` requires it.
        unsafe { find_device_command(&self.instance, self.handle(), self.get_proc, name) }
    }

    /// # Safety
    /// `F` must be the function pointer type of the command `name`.
    pub unsafe fn typed<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller vouches for the type.
        unsafe { cast(self.find(name)) }
    }

    /// Ends the host's access to coherent memory of the layer's, under a capture tool. GFXReconstruct maps a copy, and
    /// fills a page when it is first touched. Only a submission or a flush writes the page back and has it filled again.
    ///
    /// # Safety
    /// The memory must be mapped whole.
    pub unsafe fn flush(&self, memory: vk::DeviceMemory) {
        let whole = vk::MappedMemoryRange::default().memory(memory).size(vk::WHOLE_SIZE);
        // SAFETY: the caller vouches for the range. Coherent memory needs no flush, so the driver's result is no matter.
        let _ = unsafe { self.core.flush_mapped_memory_ranges(&[whole]) };
    }

    /// Prepares a queue or a command buffer that did not pass through the loader, so that the layers below can dispatch on it.
    ///
    /// # Safety
    /// `object` must have just come from this device, and no other thread may be using it.
    pub unsafe fn adopt(&self, object: impl Handle) -> VkResult<()> {
        match self.set_loader_data {
            // SAFETY: this is the use that the loader provides the callback for.
            Some(set) => unsafe { set(self.handle(), object.as_raw() as *mut c_void) }.result(),
            None => Ok(()),
        }
    }
}

/// A command buffer of the driver's that is recording: the program's own, or one that continues it after a cut.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub next: &'a Next,
    handle: vk::CommandBuffer,
}

impl<'a> Piece<'a> {
    /// # Safety
    /// `handle` must belong to this device, and be recording on this thread alone for `'a`.
    #[inline]
    pub unsafe fn new(next: &'a Next, handle: vk::CommandBuffer) -> Self {
        Self { next, handle }
    }

    #[inline]
    pub fn handle(self) -> vk::CommandBuffer {
        self.handle
    }

    /// Orders everything against everything. It includes the host, through which a CPU driver's memory reaches CUDA.
    pub fn full_barrier(self) {
        // SAFETY: the piece is recording.
        unsafe { full_barrier(&self.next.commands, self.handle) };
    }
}

/// [`Piece::full_barrier`], in the form that a kept command has.
///
/// # Safety
/// `piece` must be recording, outside a render pass.
pub unsafe fn full_barrier(commands: &Commands, piece: vk::CommandBuffer) -> Option<()> {
    use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
    let stages = (Stage::ALL_COMMANDS | Stage::HOST).as_raw();
    let barrier = vk::MemoryBarrier::default()
        .src_access_mask(Access::MEMORY_WRITE | Access::HOST_WRITE)
        .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE | Access::HOST_READ | Access::HOST_WRITE);
    let (barrier, none) = ((&raw const barrier).cast(), ptr::null());
    // SAFETY: these stages and accesses are valid on every queue, and the caller vouches for the piece.
    commands.pipeline_barrier.map(|call| unsafe { call(piece, stages, stages, 0, 1, barrier, 0, none, 0, none) })
}

/// Calls a `vkCreate*` function that takes the place for its result.
///
/// # Safety
/// `create` must fill that place when it succeeds.
pub unsafe fn created<T>(create: impl FnOnce(*mut T) -> vk::Result) -> VkResult<T> {
    let mut made = MaybeUninit::uninit();
    // SAFETY: the caller vouches for it.
    unsafe { create(made.as_mut_ptr()).assume_init_on_success(made) }
}

/// # Safety
/// `F` must be the function's pointer type.
pub unsafe fn cast<F: Copy>(function: vk::PFN_vkVoidFunction) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller vouches for the type, whose size is checked above.
    function.map(|function| unsafe { std::mem::transmute_copy(&function) })
}

/// The loader takes the device commands of `VK_EXT_debug_utils`, an instance extension, from the instance. So do we.
unsafe fn find_device_command(
    instance: &NextInstance,
    device: vk::Device,
    get_proc: vk::PFN_vkGetDeviceProcAddr,
    name: &CStr,
) -> vk::PFN_vkVoidFunction {
    let from_instance = name.to_str().is_ok_and(|name| name.contains("DebugUtils")).then(|| instance.find(name));
    // SAFETY: `Next::load` requires it.
    from_instance.flatten().or_else(|| unsafe { get_proc(device, name.as_ptr()) })
}

/// A core command, under its own name or that of the extension it came from.
fn with_suffix(name: &CStr, suffixes: &[&str], find: impl Fn(&CStr) -> vk::PFN_vkVoidFunction) -> *const c_void {
    let found =
        suffixes.iter().find_map(|suffix| find(&CString::new([name.to_bytes(), suffix.as_bytes()].concat()).ok()?));
    found.map_or(ptr::null(), |found| found as _)
}
