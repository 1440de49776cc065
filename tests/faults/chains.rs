//! A chained struct that Cuvee does not know, in a process that has run out of descriptors. The struct goes down whole,
//! or the command fails.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cuvee_client::{Api, Buffer, DeviceOptions, Place, vk};
use parking_lot::Mutex;

use crate::codes;
use crate::fake::{Machine, journal};
use crate::resources::image_info;
use crate::rig::{self, Chained, Rig, WORD};

crate::tests! {
    a_buffers_struct_is_never_zeroed: Machine::GPU,
    an_images_struct_is_never_zeroed: Machine::GPU,
    an_allocations_struct_is_never_zeroed: Machine::GPU,
    a_devices_struct_is_never_zeroed: Machine::GPU,
    a_submissions_struct_is_never_zeroed: Machine::GPU,
}

/// Sets how many descriptors this process may have, and gives the old number.
fn limit_descriptors(count: libc::rlim_t) -> libc::rlim_t {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take one struct, and only the soft limit changes, which can be raised again.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: count, ..limit });
    }
    limit.rlim_cur
}

/// Gives `call` an unknown struct for `command`, which has its info struct at the index `argument`.
fn expect_whole_or_error(
    command: &'static str,
    argument: usize,
    call: impl FnOnce(&mut Chained) -> Result<()>,
) -> Result<()> {
    let (seen, usual) = (Arc::<Mutex<Vec<_>>>::default(), limit_descriptors(0));
    let observed = seen.clone();
    let observation = journal::observe(move |name, words| {
        // SAFETY: the caller says where the command has its info struct.
        let chain = if name == command { unsafe { Chained::behind(words[argument]) } } else { Vec::new() };
        for (_, member) in chain.into_iter().filter(|&(tag, _)| tag == Chained::UNKNOWN) {
            observed.lock().push(member);
            // The fakes need descriptors of their own.
            limit_descriptors(usual);
        }
    });
    let outcome = call(&mut Chained::new(Chained::UNKNOWN, WORD));
    drop(observation);
    limit_descriptors(usual);

    let seen = seen.lock().clone();
    ensure!(seen.iter().all(|&member| member == WORD), "{command} got the struct with {seen:?} in it");
    ensure!(outcome.is_err() || !seen.is_empty(), "{command} succeeded without the struct");
    outcome.or_else(|error| codes::expect_listed(&error))
}

fn a_buffers_struct_is_never_zeroed() -> Result<()> {
    let rig = Rig::open()?;
    expect_whole_or_error("vkCreateBuffer", 1, |unknown| {
        rig.device.unbound_buffer(&vk::BufferCreateInfo { p_next: unknown.as_chain(), ..Buffer::info(64) }).map(drop)
    })
}

fn an_images_struct_is_never_zeroed() -> Result<()> {
    let Rig { device, .. } = &Rig::open()?;
    expect_whole_or_error("vkCreateImage", 1, |unknown| {
        let info = vk::ImageCreateInfo { p_next: unknown.as_chain(), ..image_info() };
        // SAFETY: the create info is valid, and drivers pass over a struct that they do not know.
        device.own("vkCreateImage", || unsafe { device.create_image(&info, None) }).map(drop)
    })
}

fn an_allocations_struct_is_never_zeroed() -> Result<()> {
    let Rig { device, .. } = &Rig::open()?;
    expect_whole_or_error("vkAllocateMemory", 1, |unknown| {
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo { p_next: unknown.as_chain(), ..Default::default() }.allocation_size(64);
        device
            .memory_from(&info.memory_type_index(device.memory_type(u32::MAX, Place::Host)?).push_next(&mut flags))
            .map(drop)
    })
}

fn a_devices_struct_is_never_zeroed() -> Result<()> {
    let adapter = rig::adapter()?;
    // This starts CUDA, which has files to open.
    adapter.layer_status()?;
    [None, Some(Api::Nv)].into_iter().try_for_each(|api| {
        let options = DeviceOptions { api, ..Default::default() };
        expect_whole_or_error("vkCreateDevice", 1, |unknown| adapter.open_with(&options, &mut [unknown]).map(drop))
    })
}

fn a_submissions_struct_is_never_zeroed() -> Result<()> {
    let rig = Rig::open()?;
    let (commands, queue) = (rig.record_chain(1)?, rig.device.queue());
    // The queue's first launch exports semaphores.
    rig.execute(&commands, 1)?;
    let outcome = expect_whole_or_error("vkQueueSubmit", 2, |unknown| {
        let buffers = [commands.handle()];
        let info = vk::SubmitInfo { p_next: unknown.as_chain(), ..Default::default() }.command_buffers(&buffers);
        // SAFETY: the buffer is executable, and drivers pass over a struct that they do not know.
        queue.call("vkQueueSubmit", |queue| unsafe { rig.device.queue_submit(queue, &[info], vk::Fence::null()) })
    });
    queue.wait_idle().and(outcome)
}
