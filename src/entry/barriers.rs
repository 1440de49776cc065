//! The commands that carry barriers. A plain pipeline barrier may become part of a run of launches.

use std::{borrow::Cow, ffi::c_void, ptr};

use ash::vk::{self, ImageLayout};
use cuvee_ffi::commands::Commands;

use super::hook::with_recording;
use crate::{
    chain::{Copier, array},
    profile::Sharing,
    record::{Barrier, Masks, Recording},
};

/// `Barrier::is_plain`, for either generation of the three structs.
macro_rules! are_plain {
    ($memory:expr, $buffers:expr, $images:expr) => {
        $memory.iter().all(|each| each.p_next.is_null())
            && $buffers
                .iter()
                .all(|each| each.p_next.is_null() && each.src_queue_family_index == each.dst_queue_family_index)
            && $images.iter().all(|each| {
                each.p_next.is_null()
                    && each.src_queue_family_index == each.dst_queue_family_index
                    && each.old_layout == each.new_layout
            })
    };
}

/// The other half of the workaround "preinitialised as undefined", where images are made exportable. A transition from
/// the undefined layout is valid for any image.
#[inline]
fn from_undefined<'a, B: Copy>(
    recording: &Recording,
    barriers: &'a [B],
    old_layout: impl Fn(&mut B) -> &mut ImageLayout,
) -> Cow<'a, [B]> {
    let mut barriers = Cow::Borrowed(barriers);
    if !barriers.is_empty() && recording.recorder.sides.profile.sharing() == Some(Sharing::Exported) {
        for index in 0..barriers.len() {
            if *old_layout(&mut { barriers[index] }) == ImageLayout::PREINITIALIZED {
                *old_layout(&mut barriers.to_mut()[index]) = ImageLayout::UNDEFINED;
            }
        }
    }
    barriers
}

/// A `VkDependencyInfo`, with its image barriers as they are to go down.
struct Dependency<'a> {
    info: &'a vk::DependencyInfo<'a>,
    images: Cow<'a, [vk::ImageMemoryBarrier2<'a>]>,
}

impl<'a> Dependency<'a> {
    /// # Safety
    /// `info` must be valid.
    unsafe fn read(recording: &Recording, info: &'a vk::DependencyInfo<'a>) -> Self {
        // SAFETY: VUID-VkDependencyInfo-pImageMemoryBarriers-parameter.
        let images = unsafe { array(info.p_image_memory_barriers, info.image_memory_barrier_count) };
        Self { info, images: from_undefined(recording, images, |barrier| &mut barrier.old_layout) }
    }

    fn info(&self) -> vk::DependencyInfo<'_> {
        vk::DependencyInfo { p_image_memory_barriers: self.images.as_ptr(), ..*self.info }
    }
}

pub unsafe extern "system" fn pipeline_barrier(
    buffer: vk::CommandBuffer,
    source: u32,
    destination: u32,
    flags: u32,
    memory_count: u32,
    memory: *const vk::MemoryBarrier,
    buffer_count: u32,
    buffers: *const vk::BufferMemoryBarrier,
    image_count: u32,
    images: *const vk::ImageMemoryBarrier,
) {
    // SAFETY: VUID-vkCmdPipelineBarrier-pMemoryBarriers-parameter, and its like for the other two.
    let (memory, buffers, images) =
        unsafe { (array(memory, memory_count), array(buffers, buffer_count), array(images, image_count)) };
    let call = |[memory, buffers, images]: [*const c_void; 3]| {
        move |next: &Commands, piece| {
            // SAFETY: the arrays are the program's, or copies that last as long as this closure is kept.
            next.pipeline_barrier.map(|call| unsafe {
                call(
                    piece,
                    source,
                    destination,
                    flags,
                    memory_count,
                    memory,
                    buffer_count,
                    buffers,
                    image_count,
                    images,
                )
            })
        }
    };
    let record = |recording: &mut Recording| {
        let images = &*from_undefined(recording, images, |barrier| &mut barrier.old_layout);
        let stages @ [from, to] = [source, destination].map(u64::from);
        let masks = |it: &vk::MemoryBarrier| Masks {
            from: (from, it.src_access_mask.as_raw().into()),
            to: (to, it.dst_access_mask.as_raw().into()),
        };
        // Its stages count even if it has no struct at all.
        let others = (memory.len() != 1 || buffers.len() + images.len() != 0).then_some(stages);
        let classify =
            || Barrier::new(are_plain!(memory, buffers, images), memory.iter().map(masks), others.into_iter());
        // A plain barrier points at nothing further, so shallow copies keep it.
        recording.barrier(
            classify,
            call([memory.as_ptr().cast(), buffers.as_ptr().cast(), images.as_ptr().cast()]),
            |copier| call([copier.slice(memory).cast(), copier.slice(buffers).cast(), copier.slice(images).cast()]),
        );
    };
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_recording(buffer, record) };
}

pub unsafe extern "system" fn pipeline_barrier2(buffer: vk::CommandBuffer, info: *const vk::DependencyInfo) {
    // SAFETY: VUID-vkCmdPipelineBarrier2-pDependencyInfo-parameter, which covers the struct's arrays.
    let (info, memory, buffers) = unsafe {
        let info = &*info;
        let memory = array(info.p_memory_barriers, info.memory_barrier_count);
        (info, memory, array(info.p_buffer_memory_barriers, info.buffer_memory_barrier_count))
    };
    let call = |info: *const c_void| {
        // SAFETY: the struct is the program's, or a copy that lasts as long as this closure is kept.
        move |next: &Commands, piece| next.pipeline_barrier2.map(|call| unsafe { call(piece, info) })
    };
    let record = |recording: &mut Recording| {
        // SAFETY: as above, the struct is valid.
        let dependency = unsafe { Dependency::read(recording, info) };
        let (info, images) = (dependency.info(), &*dependency.images);
        let classify = || {
            let masks = |it: &vk::MemoryBarrier2| Masks {
                from: (it.src_stage_mask.as_raw(), it.src_access_mask.as_raw()),
                to: (it.dst_stage_mask.as_raw(), it.dst_access_mask.as_raw()),
            };
            let others = (buffers.iter().map(|it| [it.src_stage_mask, it.dst_stage_mask]))
                .chain(images.iter().map(|it| [it.src_stage_mask, it.dst_stage_mask]))
                .map(|stages| stages.map(vk::PipelineStageFlags2::as_raw));
            Barrier::new(info.p_next.is_null() && are_plain!(memory, buffers, images), memory.iter().map(masks), others)
        };
        let keep = |copier: &Copier| {
            let copy = vk::DependencyInfo {
                p_memory_barriers: copier.slice(memory),
                p_buffer_memory_barriers: copier.slice(buffers),
                p_image_memory_barriers: copier.slice(images),
                ..info
            };
            call(copier.slice(&[copy]).cast())
        };
        recording.barrier(classify, call(ptr::from_ref(&info).cast()), keep);
    };
    // SAFETY: the program synchronises its use of the buffer.
    unsafe { with_recording(buffer, record) };
}

pub unsafe extern "system" fn wait_events(
    buffer: vk::CommandBuffer,
    count: u32,
    events: *const c_void,
    source: u32,
    destination: u32,
    memory_count: u32,
    memory: *const c_void,
    buffer_count: u32,
    buffers: *const c_void,
    image_count: u32,
    images: *const vk::ImageMemoryBarrier,
) {
    // SAFETY: VUID-vkCmdWaitEvents-pImageMemoryBarriers-parameter, and the driver gets the program's other arguments.
    unsafe {
        with_recording(buffer, |recording| {
            let images = from_undefined(recording, array(images, image_count), |barrier| &mut barrier.old_layout);
            let images = images.as_ptr().cast();
            recording.action(|next, piece| {
                next.wait_events.map(|call| {
                    call(
                        piece,
                        count,
                        events,
                        source,
                        destination,
                        memory_count,
                        memory,
                        buffer_count,
                        buffers,
                        image_count,
                        images,
                    )
                })
            });
            recording.note_barrier();
        });
    }
}

pub unsafe extern "system" fn set_event2(buffer: vk::CommandBuffer, event: u64, info: *const vk::DependencyInfo) {
    // SAFETY: VUID-vkCmdSetEvent2-pDependencyInfo-parameter, and the copy outlives the driver's call.
    unsafe {
        with_recording(buffer, |recording| {
            let dependency = Dependency::read(recording, &*info);
            let info = dependency.info();
            recording.action(|next, piece| next.set_event2.map(|call| call(piece, event, (&raw const info).cast())))
        });
    }
}

pub unsafe extern "system" fn wait_events2(
    buffer: vk::CommandBuffer,
    count: u32,
    events: *const c_void,
    infos: *const vk::DependencyInfo,
) {
    // SAFETY: VUID-vkCmdWaitEvents2-pDependencyInfos-parameter, and the copies outlive the driver's call.
    unsafe {
        with_recording(buffer, |recording| {
            let dependencies: Vec<_> =
                array(infos, count).iter().map(|info| Dependency::read(recording, info)).collect();
            let infos: Vec<_> = dependencies.iter().map(Dependency::info).collect();
            recording
                .action(|next, piece| next.wait_events2.map(|call| call(piece, count, events, infos.as_ptr().cast())));
            recording.note_barrier();
        });
    }
}
