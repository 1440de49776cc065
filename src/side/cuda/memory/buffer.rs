//! Buffers, which must be told that their memory may be exported.

use ash::vk::{self, ExternalMemoryHandleTypeFlags as HandleType};

use super::Memories;
use crate::{chain::Valid, error::Result, profile::Sharing};

impl Memories {
    /// Lends `call` the create info that the driver should see.
    pub fn with_buffer_info<T>(
        &self,
        info: Valid<vk::BufferCreateInfo>,
        call: impl FnOnce(&vk::BufferCreateInfo) -> T,
    ) -> Result<T> {
        let exports = self.profile.sharing == Some(Sharing::Exported);
        if !exports && !self.profile.translates_ext_addresses {
            return Ok(call(&info));
        }
        let mut chain = info.chain()?;
        chain.remove::<vk::BufferDeviceAddressCreateInfoEXT>();
        // Any allocation with an address may be exported, and only an external buffer may be bound to such memory
        // (VUID-vkBindBufferMemory-memory-02726, VUID-VkSparseMemoryBind-memory-02730).
        if exports && self.can_export(info) {
            chain.get_or_add::<vk::ExternalMemoryBufferCreateInfo>().handle_types |= HandleType::OPAQUE_FD;
        }
        Ok(call(&vk::BufferCreateInfo { p_next: chain.head(), ..*info }))
    }

    /// Whether the buffer can be an opaque fd, beside whichever handle types the program gave it.
    fn can_export(&self, info: Valid<vk::BufferCreateInfo>) -> bool {
        let own = info.find::<vk::ExternalMemoryBufferCreateInfo>().map(|it| it.handle_types).unwrap_or_default();
        // NVIDIA's driver exports every ordinary buffer, which spares most of them the query.
        if own.is_empty()
            && !info.flags.intersects(vk::BufferCreateFlags::SPARSE_BINDING | vk::BufferCreateFlags::PROTECTED)
        {
            return true;
        }
        let usage = if info.usage.is_empty() { vk::BufferUsageFlags::STORAGE_BUFFER } else { info.usage };
        let query = vk::PhysicalDeviceExternalBufferInfo::default()
            .flags(info.flags)
            .usage(usage)
            .handle_type(HandleType::OPAQUE_FD);
        let mut answer = vk::ExternalBufferProperties::default();
        let instance = &self.next.instance.core;
        // SAFETY: the physical device is live, and has Vulkan 1.2.
        unsafe { instance.get_physical_device_external_buffer_properties(self.next.physical, &query, &mut answer) };
        super::can_add_export(&answer.external_memory_properties, own)
    }

    /// Notes the address that the driver has given for a buffer.
    pub fn note_address(&self, buffer: vk::Buffer, address: u64) {
        // SAFETY: the program has just asked about the buffer, so it is live.
        let size = || unsafe { self.next.core.get_buffer_memory_requirements(buffer) }.size;
        self.unreachable.note_address(buffer, address, size);
    }
}
