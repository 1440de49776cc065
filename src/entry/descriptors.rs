//! Pushed descriptors, and the layouts and templates that kept commands name.
//!
//! The pointers that a descriptor write does not use may be anything, so no generated shape describes one.

use std::{ffi::c_void, ptr};

use ash::vk::{self, DescriptorType as Type, Handle};
use cuvee_ffi::commands::{Command, Commands};

use super::{
    hook::{self, with_recording},
    with_device,
};
use crate::{
    chain::{Copier, array},
    error::Error,
    record::{Call, Key, Payload, Replayed},
};

type PushWithTemplate = vk::PushDescriptorSetWithTemplateInfoKHR<'static>;

/// A push may set only some bindings, and some elements of those. `target` is a bind point or a set of stages.
fn keys(
    command: Command,
    target: u32,
    set: u32,
    writes: &[vk::WriteDescriptorSet],
) -> impl Iterator<Item = Key> + Clone {
    writes.iter().map(move |write| {
        Key::new(command, [target, set, write.dst_binding]).slots(write.dst_array_element, write.descriptor_count)
    })
}

/// # Safety
/// The writes must be valid for `vkCmdPushDescriptorSet`.
unsafe fn copy_writes(copier: &Copier, writes: &[vk::WriteDescriptorSet]) -> *const c_void {
    let copies = copier.slice(writes);
    for (index, write) in writes.iter().enumerate() {
        // SAFETY: the copy has as many elements as the slice, and the pointer that each write's type uses is valid.
        unsafe {
            let (copy, count) = (&mut *copies.add(index), write.descriptor_count as usize);
            copy.p_next = copier.chain(write.p_next, |_| true);
            (copy.p_image_info, copy.p_buffer_info, copy.p_texel_buffer_view) = (ptr::null(), ptr::null(), ptr::null());
            match (Payload::of(write.descriptor_type), write.descriptor_type) {
                (Payload::Images, _) => copy.p_image_info = copier.shallow(write.p_image_info, count),
                (Payload::Buffers, _) => copy.p_buffer_info = copier.shallow(write.p_buffer_info, count),
                (_, Type::UNIFORM_TEXEL_BUFFER | Type::STORAGE_TEXEL_BUFFER) => {
                    copy.p_texel_buffer_view = copier.shallow(write.p_texel_buffer_view, count);
                }
                _ => {}
            }
        }
    }
    copies.cast()
}

pub unsafe extern "system" fn push_descriptor_set(
    buffer: vk::CommandBuffer,
    bind_point: u32,
    layout: u64,
    set: u32,
    count: u32,
    writes: *const vk::WriteDescriptorSet,
) {
    // SAFETY: VUID-vkCmdPushDescriptorSet-pDescriptorWrites-parameter. The driver gets those writes, or copies of them.
    unsafe {
        let writes = array(writes, count);
        let call = |writes| {
            move |next: &Commands, piece| {
                next.push_descriptor_set.map(|call| call(piece, bind_point, layout, set, count, writes))
            }
        };
        let keys = keys(Command::PushDescriptorSet, bind_point, set, writes);
        hook::state(buffer, keys, call(writes.as_ptr().cast()), |copier| call(copy_writes(copier, writes)));
    }
}

pub unsafe extern "system" fn push_descriptor_set2(
    buffer: vk::CommandBuffer,
    info: *const vk::PushDescriptorSetInfoKHR,
) {
    // SAFETY: VUID-vkCmdPushDescriptorSet2-pPushDescriptorSetInfo-parameter. The driver gets that struct, or a copy.
    unsafe {
        let info = &*info;
        let writes = array(info.p_descriptor_writes, info.descriptor_write_count);
        let call = |info| move |next: &Commands, piece| next.push_descriptor_set2.map(|call| call(piece, info));
        let keys = keys(Command::PushDescriptorSet2, info.stage_flags.as_raw(), info.set, writes);
        hook::state(buffer, keys, call((&raw const *info).cast()), |copier| {
            let (p_next, p_descriptor_writes) =
                (copier.chain(info.p_next, |_| true), copy_writes(copier, writes).cast());
            call(copier.slice(&[vk::PushDescriptorSetInfoKHR { p_next, p_descriptor_writes, ..*info }]).cast())
        });
    }
}

pub unsafe extern "system" fn push_descriptor_set_with_template(
    buffer: vk::CommandBuffer,
    template: vk::DescriptorUpdateTemplate,
    layout: vk::PipelineLayout,
    set: u32,
    data: *const c_void,
) {
    let info =
        PushWithTemplate { descriptor_update_template: template, layout, set, p_data: data, ..Default::default() };
    // SAFETY: the struct holds the program's arguments. The driver gets those, with the data or a copy of it.
    unsafe {
        push_with_template(buffer, &info, |info| {
            move |next, piece| {
                next.push_descriptor_set_with_template
                    .map(|call| call(piece, template.as_raw(), layout.as_raw(), set, info.p_data))
            }
        });
    }
}

pub unsafe extern "system" fn push_descriptor_set_with_template2(
    buffer: vk::CommandBuffer,
    info: *const PushWithTemplate,
) {
    // SAFETY: the struct is the program's valid one. The driver gets it, or a copy.
    unsafe {
        push_with_template(buffer, &*info, |info| {
            move |next, piece| next.push_descriptor_set_with_template2.map(|call| call(piece, (&raw const info).cast()))
        });
    }
}

/// # Safety
/// `info` must be valid for pushing to this buffer.
unsafe fn push_with_template<F: Call + 'static>(
    buffer: vk::CommandBuffer,
    info: &PushWithTemplate,
    call: impl Fn(PushWithTemplate) -> F,
) {
    // SAFETY: the caller vouches for the chain. The extent runs from the first to the last descriptor in the data.
    unsafe {
        with_recording(buffer, |recording| {
            let Some(template) = recording.recorder.templates.get(info.descriptor_update_template) else {
                return recording
                    .fail(Error::refused("descriptors were pushed with a template that is not for pushing"));
            };
            recording.state(template.keys.iter().copied(), call(*info), |copier: &Copier| {
                let start = template.extent.start;
                let data = copier.shallow(info.p_data.cast::<u8>().wrapping_add(start), template.extent.len());
                let (p_next, p_data) = (copier.chain(info.p_next, |_| true), data.wrapping_sub(start).cast());
                call(PushWithTemplate { p_next, p_data, ..*info })
            });
        });
    }
}

pub unsafe extern "system" fn create_update_template(
    handle: vk::Device,
    info: *const vk::DescriptorUpdateTemplateCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::DescriptorUpdateTemplate,
) -> vk::Result {
    // SAFETY: VUID-vkCreateDescriptorUpdateTemplate-pCreateInfo-parameter, which covers its entries.
    unsafe {
        with_device(handle, |device| {
            let (info, create) = (&*info, device.next.core.fp_v1_1().create_descriptor_update_template);
            if info.template_type != vk::DescriptorUpdateTemplateType::PUSH_DESCRIPTORS_KHR {
                return create(handle, info, allocator, out);
            }
            let result = create(handle, info, ptr::null(), out);
            if result == vk::Result::SUCCESS {
                let entries = array(info.p_descriptor_update_entries, info.descriptor_update_entry_count);
                device.recorder.templates.add(*out, info, entries);
            }
            result
        })
    }
}

pub unsafe extern "system" fn destroy_update_template(
    device: vk::Device,
    template: vk::DescriptorUpdateTemplate,
    allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: a template that is not for pushing was made with the program's callbacks.
    unsafe {
        with_device(device, |device| match device.recorder.templates.remove(template) {
            true => device.recorder.retired.retire(Replayed::Template(template)),
            false => device.next.core.destroy_descriptor_update_template(template, allocator.as_ref()),
        });
    }
}

pub unsafe extern "system" fn create_pipeline_layout(
    handle: vk::Device,
    info: *const vk::PipelineLayoutCreateInfo,
    _allocator: *const vk::AllocationCallbacks,
    out: *mut vk::PipelineLayout,
) -> vk::Result {
    // SAFETY: this is the program's own call, less the callbacks.
    unsafe {
        with_device(handle, |device| {
            (device.next.core.fp_v1_0().create_pipeline_layout)(handle, info, ptr::null(), out)
        })
    }
}

pub unsafe extern "system" fn destroy_pipeline_layout(
    device: vk::Device,
    layout: vk::PipelineLayout,
    _allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live.
    unsafe { with_device(device, |device| device.recorder.retired.retire(Replayed::PipelineLayout(layout))) }
}

pub unsafe extern "system" fn create_set_layout(
    handle: vk::Device,
    info: *const vk::DescriptorSetLayoutCreateInfo,
    _allocator: *const vk::AllocationCallbacks,
    out: *mut vk::DescriptorSetLayout,
) -> vk::Result {
    // SAFETY: this is the program's own call, less the callbacks.
    unsafe {
        with_device(handle, |device| {
            (device.next.core.fp_v1_0().create_descriptor_set_layout)(handle, info, ptr::null(), out)
        })
    }
}

pub unsafe extern "system" fn destroy_set_layout(
    device: vk::Device,
    layout: vk::DescriptorSetLayout,
    _allocator: *const vk::AllocationCallbacks,
) {
    // SAFETY: the device is live.
    unsafe { with_device(device, |device| device.recorder.retired.retire(Replayed::SetLayout(layout))) }
}
