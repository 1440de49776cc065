//! The commands of images, views and samplers, and those of `VK_NVX_image_view_handle`.

use ash::vk::{self, Handle};

use super::{Failure, on_success, ours_or_drivers, slots, with_device};
use crate::{
    chain::{Valid, array},
    device::Device,
    error::{Context, Error, Result},
    handles::{Handles, Purpose},
    profile::Side,
    side::cuda::Images,
};

/// Headers newer than ash's bring this command.
type GetHandle64 = unsafe extern "system" fn(vk::Device, *const vk::ImageViewHandleInfoNVX) -> u64;

pub unsafe extern "system" fn create_image(
    handle: vk::Device,
    info: *const vk::ImageCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Image,
) -> vk::Result {
    // SAFETY: VUID-vkCreateImage-pCreateInfo-parameter. The changes to it are ones that the driver supports.
    unsafe {
        with_images(handle, |device, images| {
            let created = images.with_image_info(Valid::new(info), |info, fitness| {
                let result = (device.next.core.fp_v1_0().create_image)(handle, info, allocator, out);
                if result == vk::Result::SUCCESS && makes_handles(device) {
                    images.add_image(*out, info, fitness);
                }
                result
            });
            created.unwrap_or_else(|error| device.messengers.fail(&error))
        })
    }
}

/// Shaders take an image as it is, so it is only noted.
pub unsafe extern "system" fn create_unchanged_image(
    handle: vk::Device,
    info: *const vk::ImageCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Image,
) -> vk::Result {
    // SAFETY: VUID-vkCreateImage-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_device(handle, |device| {
            let result = (device.next.core.fp_v1_0().create_image)(handle, info, allocator, out);
            on_success(result, || {
                device.shader_images().into_iter().for_each(|it| it.add_image(*out, Valid::new(info)))
            })
        })
    }
}

pub unsafe extern "system" fn get_device_image_memory_requirements(
    handle: vk::Device,
    info: *const vk::DeviceImageMemoryRequirements,
    out: *mut vk::MemoryRequirements2,
) {
    // SAFETY: VUID-vkGetDeviceImageMemoryRequirements-pInfo-parameter and -pMemoryRequirements-parameter.
    unsafe {
        with_images(handle, |device, images| {
            let ask = |image: &vk::ImageCreateInfo| {
                let info = vk::DeviceImageMemoryRequirements { p_create_info: image, ..*info };
                device.next.core.get_device_image_memory_requirements(&info, &mut *out);
            };
            // The command cannot fail. Making such an image will, for the same reason.
            let image = Valid::new((*info).p_create_info);
            images.with_image_info(image, |image, _| ask(image)).unwrap_or_else(|_| ask(&image));
        });
    }
}

pub unsafe extern "system" fn destroy_image(
    handle: vk::Device,
    image: vk::Image,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_handles(handle, |device, images| {
            images.remove_image(image);
            device.note_resource(|known| known.remove(image));
            device.next.core.destroy_image(image, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn bind_image_memory(
    handle: vk::Device,
    image: vk::Image,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            let (memory, offset) = slots::place(device, memory, offset);
            let result = (device.next.core.fp_v1_0().bind_image_memory)(handle, image, memory, offset);
            on_success(result, || {
                handles_if_made(device).into_iter().for_each(|it| it.note_binding(image, memory, offset))
            })
        })
    }
}

pub unsafe extern "system" fn bind_image_memory2(
    handle: vk::Device,
    count: u32,
    infos: *const vk::BindImageMemoryInfo,
) -> vk::Result {
    // SAFETY: VUID-vkBindImageMemory2-pBindInfos-parameter, and the driver gets the program's own call.
    unsafe {
        with_device(handle, |device| {
            let infos = slots::place_all(device, array(infos, count), |it| (&mut it.memory, &mut it.memory_offset));
            on_success((device.next.core.fp_v1_1().bind_image_memory2)(handle, count, infos.as_ptr()), || {
                let Some(images) = handles_if_made(device) else { return };
                infos.iter().for_each(|it| images.note_binding(it.image, it.memory, it.memory_offset));
            })
        })
    }
}

pub unsafe extern "system" fn create_image_view(
    handle: vk::Device,
    info: *const vk::ImageViewCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::ImageView,
) -> vk::Result {
    // SAFETY: VUID-vkCreateImageView-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_handles(handle, |device, images| {
            let result = (device.next.core.fp_v1_0().create_image_view)(handle, info, allocator, out);
            on_success(result, || {
                images.add_view(*out, Valid::new(info));
                device.note_resource(|known| known.add_view(*out, (*info).image));
            })
        })
    }
}

pub unsafe extern "system" fn destroy_image_view(
    handle: vk::Device,
    view: vk::ImageView,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_handles(handle, |device, images| {
            images.remove_view(view);
            device.note_resource(|known| known.remove(view));
            device.next.core.destroy_image_view(view, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn create_sampler(
    handle: vk::Device,
    info: *const vk::SamplerCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::Sampler,
) -> vk::Result {
    // SAFETY: VUID-vkCreateSampler-pCreateInfo-parameter, and on success the driver has written the handle.
    unsafe {
        with_handles(handle, |device, images| {
            let result = (device.next.core.fp_v1_0().create_sampler)(handle, info, allocator, out);
            on_success(result, || images.add_sampler(*out, Valid::new(info)))
        })
    }
}

pub unsafe extern "system" fn destroy_sampler(
    handle: vk::Device,
    sampler: vk::Sampler,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live, and the driver gets the program's own call.
    unsafe {
        with_handles(handle, |device, images| {
            images.remove_sampler(sampler);
            device.next.core.destroy_sampler(sampler, allocator.as_ref());
        });
    }
}

pub unsafe extern "system" fn get_handle(handle: vk::Device, info: *const vk::ImageViewHandleInfoNVX) -> u32 {
    // SAFETY: VUID-vkGetImageViewHandleNVX-pInfo-parameter, and the type is the command's.
    let wide = unsafe {
        let drivers = |get: vk::PFN_vkGetImageViewHandleNVX| get(handle, info).into();
        ours_or_drivers(
            (handle, c"vkGetImageViewHandleNVX"),
            makes_handles,
            |device| own_handle(device, &*info),
            drivers,
        )
    };
    wide as u32
}

pub unsafe extern "system" fn get_handle64(handle: vk::Device, info: *const vk::ImageViewHandleInfoNVX) -> u64 {
    // SAFETY: VUID-vkGetImageViewHandle64NVX-pInfo-parameter, and the type is the command's.
    unsafe {
        let drivers = |get: GetHandle64| get(handle, info);
        ours_or_drivers(
            (handle, c"vkGetImageViewHandle64NVX"),
            makes_handles,
            |device| own_handle(device, &*info),
            drivers,
        )
    }
}

/// The commands have no result, so 0 stands for failure.
fn own_handle(device: &Device, info: &vk::ImageViewHandleInfoNVX) -> u64 {
    let handle = handles(device).and_then(|handles| handles.handle(info.image_view, Purpose::of(info)?));
    let handle = handle.context(format_args!("image view {:#x} can have no handle", info.image_view.as_raw()));
    let handle = handle.inspect(|&handle| device.note_resource(|known| known.add_handle(info.image_view, handle)));
    handle.inspect_err(|error| device.messengers.report(error)).unwrap_or(0).into()
}

pub unsafe extern "system" fn get_address(
    handle: vk::Device,
    view: vk::ImageView,
    out: *mut vk::ImageViewAddressPropertiesNVX,
) -> vk::Result {
    // SAFETY: VUID-vkGetImageViewAddressNVX-pProperties-parameter, and the type is the command's.
    unsafe {
        let ours = |device: &Device| {
            let span = handles(device).and_then(|handles| handles.address(view));
            let span = span.context(format_args!("image view {:#x} has no address", view.as_raw()));
            ((*out).device_address, (*out).size) = span.clone().unwrap_or_default();
            span.iter().for_each(|&(start, size)| device.note_resource(|known| known.place_view(view, start, size)));
            span.map_or_else(
                |error| device.messengers.fail(&error.with_code(vk::Result::ERROR_UNKNOWN)),
                |_| vk::Result::SUCCESS,
            )
        };
        let drivers = |get: vk::PFN_vkGetImageViewAddressNVX| get(handle, view, out);
        ours_or_drivers((handle, c"vkGetImageViewAddressNVX"), makes_handles, ours, drivers)
    }
}

pub fn makes_handles(device: &Device) -> bool {
    device.profile().image_handles.is_some_and(|side| side != Side::Native)
}

fn handles(device: &Device) -> Result<&dyn Handles> {
    let on_cuda = device.images.as_ref().map(|images| images as &dyn Handles);
    let handles = on_cuda.or_else(|| Some(device.shader_images()?));
    handles.ok_or_else(|| Error::new(vk::Result::ERROR_UNKNOWN, "the device shares no images"))
}

fn handles_if_made(device: &Device) -> Option<&dyn Handles> {
    makes_handles(device).then(|| handles(device).ok()).flatten()
}

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn with_images<T: Failure>(handle: vk::Device, body: impl FnOnce(&Device, &Images) -> T) -> T {
    // SAFETY: the caller vouches for the device.
    unsafe { with_device(handle, |device| device.images.as_ref().map_or(T::FAILED, |images| body(device, images))) }
}

/// # Safety
/// The device must not be destroyed during the call.
unsafe fn with_handles<T: Failure>(handle: vk::Device, body: impl FnOnce(&Device, &dyn Handles) -> T) -> T {
    // SAFETY: the caller vouches for the device.
    unsafe { with_device(handle, |device| handles(device).map_or(T::FAILED, |handles| body(device, handles))) }
}
