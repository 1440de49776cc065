//! Ownership of any device-level handle.

use std::ops::Deref;

use anyhow::Result;
use ash::vk;

use crate::Device;

/// A handle that its device destroys with one call.
pub trait Destroy: Copy {
    /// # Safety
    /// The handle is a live child of `device`, and nothing uses it.
    unsafe fn destroy(self, device: &Device);
}

macro_rules! destroyed_by {
    ($($handle:ident => $destroy:ident,)*) => {$(
        impl Destroy for vk::$handle {
            unsafe fn destroy(self, device: &Device) {
                // SAFETY: the handle is a live child of `device` that nothing uses, and was made with no allocator.
                unsafe { device.$destroy(self, None) }
            }
        }
    )*};
}

destroyed_by! {
    Buffer => destroy_buffer,
    BufferView => destroy_buffer_view,
    CommandPool => destroy_command_pool,
    DescriptorPool => destroy_descriptor_pool,
    DescriptorSetLayout => destroy_descriptor_set_layout,
    DescriptorUpdateTemplate => destroy_descriptor_update_template,
    DeviceMemory => free_memory,
    Event => destroy_event,
    Fence => destroy_fence,
    Framebuffer => destroy_framebuffer,
    Image => destroy_image,
    ImageView => destroy_image_view,
    Pipeline => destroy_pipeline,
    PipelineLayout => destroy_pipeline_layout,
    PrivateDataSlot => destroy_private_data_slot,
    QueryPool => destroy_query_pool,
    RenderPass => destroy_render_pass,
    Sampler => destroy_sampler,
    Semaphore => destroy_semaphore,
    ShaderModule => destroy_shader_module,
}

/// Destroys a handle on drop, and dereferences to it.
pub struct Owned<T: Destroy> {
    device: Device,
    handle: T,
}

impl Device {
    /// Takes ownership of the handle that `create` makes on this device. `name` is the call's, for its error.
    pub fn own<T: Destroy>(&self, name: &str, create: impl FnOnce() -> Result<T, vk::Result>) -> Result<Owned<T>> {
        Ok(Owned { device: self.clone(), handle: self.call(name, create)? })
    }
}

impl<T: Destroy> Owned<T> {
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl<T: Destroy> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}

impl<T: Destroy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and the crate's contract has the caller wait for the device first.
        unsafe { self.handle.destroy(&self.device) }
    }
}
