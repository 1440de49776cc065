//! Depth images on softcuda, whose rows the layer finds by a linear colour image like them.

use anyhow::{Result, ensure};
use ash::nvx::image_view_handle;
use cuvee_client::{Api, Device, DeviceOptions, Place, vk};

use crate::fake::journal::{self, Fault};
use crate::fake::{Machine, at};
use crate::resources::image_info;
use crate::rig::{self, MESSAGES};

crate::tests! {
    depth_has_a_handle_and_an_address_and_leaves_no_twin: Machine::SOFT.validated(),
    depth_that_is_not_as_large_as_its_twin_is_refused: Machine::SOFT,
    depth_has_no_handle_until_its_twin_can_be_made: Machine::SOFT,
}

const FORMAT: vk::Format = vk::Format::D32_SFLOAT_S8_UINT;

/// Lends `body` a view of the depth of a new image.
fn with_depth(body: impl FnOnce(&Device, &image_view_handle::Device, vk::ImageView) -> Result<()>) -> Result<()> {
    let options = DeviceOptions { api: Some(Api::Nvx), ..DeviceOptions::default() };
    let device = rig::adapter()?.open(&options.extension(image_view_handle::NAME))?;
    let info = image_info().format(FORMAT).usage(vk::ImageUsageFlags::SAMPLED);
    let depth =
        vk::ImageSubresourceRange::default().aspect_mask(vk::ImageAspectFlags::DEPTH).level_count(1).layer_count(1);
    // SAFETY: this makes, binds and views an image in the usual way, and each object outlives its use.
    unsafe {
        let image = device.own("vkCreateImage", || device.create_image(&info, None))?;
        let needs = device.get_image_memory_requirements(*image);
        let kind = device.memory_type(needs.memory_type_bits, Place::Device)?;
        let memory = device
            .memory_from(&vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(kind))?;
        device.call("vkBindImageMemory", || device.bind_image_memory(*image, memory.handle(), 0))?;
        let info = vk::ImageViewCreateInfo::default().image(*image).view_type(vk::ImageViewType::TYPE_2D);
        let info = info.format(FORMAT).subresource_range(depth);
        let view = device.own("vkCreateImageView", || device.create_image_view(&info, None))?;
        body(&device, &image_view_handle::Device::new(&device.adapter().instance, &device), *view)
    }
}

fn handle(extension: &image_view_handle::Device, view: vk::ImageView) -> u32 {
    let info =
        vk::ImageViewHandleInfoNVX::default().image_view(view).descriptor_type(vk::DescriptorType::SAMPLED_IMAGE);
    // SAFETY: the view is live, and its image is sampled.
    unsafe { (extension.fp().get_image_view_handle_nvx)(extension.device(), &info) }
}

fn expect_no_handle(extension: &image_view_handle::Device, view: vk::ImageView, cause: &str) -> Result<()> {
    ensure!(handle(extension, view) == 0, "the view has a handle");
    ensure!(MESSAGES.take().iter().any(|message| message.text.contains(cause)), "no message has `{cause}`");
    Ok(())
}

fn expect_twins_released() -> Result<()> {
    let [made, destroyed] = ["vkCreateImage", "vkDestroyImage"].map(journal::count);
    ensure!(made > 1 && made == destroyed, "{made} images were made, and {destroyed} destroyed");
    Ok(())
}

fn depth_has_a_handle_and_an_address_and_leaves_no_twin() -> Result<()> {
    with_depth(|device, extension, view| {
        ensure!(handle(extension, view) != 0, "the view has no handle");
        let mut span = vk::ImageViewAddressPropertiesNVX::default();
        // SAFETY: the view is live.
        device.call("vkGetImageViewAddressNVX", || unsafe {
            (extension.fp().get_image_view_address_nvx)(device.handle(), view, &mut span).result()
        })?;
        let extent = image_info().extent;
        ensure!(span.device_address != 0 && span.size == u64::from(8 * extent.width * extent.height), "{span:?}");
        Ok(())
    })?;
    expect_twins_released()
}

fn depth_that_is_not_as_large_as_its_twin_is_refused() -> Result<()> {
    // The driver lays out the colour image in less room than the depth.
    let _smaller = journal::observe(|name, [_, info, ..]| {
        if name == "vkCreateImage" {
            // SAFETY: that command's second argument is the layer's own description, which only the driver reads after this.
            let info = unsafe { at::<vk::ImageCreateInfo>(info) };
            info.extent.width -= if info.format == vk::Format::R32G32_UINT { 64 } else { 0 };
        }
    });
    with_depth(|_, extension, view| expect_no_handle(extension, view, "lays out depth in an unknown way"))?;
    expect_twins_released()
}

fn depth_has_no_handle_until_its_twin_can_be_made() -> Result<()> {
    with_depth(|_, extension, view| {
        journal::arm(Some(Fault {
            name: "vkCreateImage",
            after: 0,
            code: vk::Result::ERROR_OUT_OF_HOST_MEMORY.as_raw(),
        }));
        expect_no_handle(extension, view, "finding its image's rows")?;
        ensure!(handle(extension, view) != 0, "the failure has lasted");
        Ok(())
    })
}
