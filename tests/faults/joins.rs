//! How a queue is joined to CUDA: exported semaphores, the host relay, and the watch for faults.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ash::khr::external_fence_fd;
use cudarc::driver::sys::CUresult;
use cuvee_client::{Api, Batch, DeviceOptions, Fence, Queue, vk};

use crate::fake::journal::{self, Fault};
use crate::fake::{self, Machine, vulkan};
use crate::rig::{self, PATIENCE, Rig, Waiter, calls_among, expect_error};

crate::tests! {
    a_hop_is_enqueued_between_its_two_pieces_by_the_programs_thread: Machine::GPU,
    the_setting_for_the_relay_exports_no_semaphore: Machine::GPU,
    a_failed_import_of_either_semaphore_falls_back_to_the_relay: Machine::GPU,
    cuda_never_waits_for_a_signal_that_the_program_has_yet_to_send: Machine::GPU,
    cuda_may_wait_for_a_signal_that_has_been_submitted: Machine::GPU,
    a_signal_whose_submission_failed_does_not_count_as_sent: Machine::GPU,
    a_kernel_that_prints_goes_by_the_relay: Machine::GPU,
    a_fence_is_exported_only_after_its_relay: Machine::GPU,
    a_later_submissions_fence_is_exported_only_after_the_relay: Machine::GPU,
    a_busy_stream_never_gets_more_than_its_queue_holds: Machine::GPU,
    a_fault_behind_exported_semaphores_releases_the_queue: Machine::GPU,
    a_device_that_vulkan_loses_leaves_cuda_waiting_for_nothing: Machine::GPU,
}

const WAIT: &str = "cuWaitExternalSemaphoresAsync";
const SIGNAL: &str = "cuSignalExternalSemaphoresAsync";
const LOST: vk::Result = vk::Result::ERROR_DEVICE_LOST;

fn a_hop_is_enqueued_between_its_two_pieces_by_the_programs_thread() -> Result<()> {
    let rig = Rig::open()?;
    let commands = rig.device.record(|commands| {
        rig.cells.chain(commands, &rig.copy, 0..2);
        rig.cells.transfer(commands, 2);
        rig.cells.chain(commands, &rig.copy, 3..4);
    })?;
    for _ in 0..2 {
        journal::take();
        rig.execute(&commands, 4)?;
        let wanted = ["vkQueueSubmit", WAIT, "cuLaunchKernel", SIGNAL, "cuStreamSynchronize", "vkSignalSemaphore"];
        let calls: Vec<_> = journal::take().into_iter().filter(|call| wanted.contains(&call.name)).collect();
        let (piece, launch) = ("vkQueueSubmit", "cuLaunchKernel");
        let names: Vec<_> = calls.iter().map(|call| call.name).collect();
        assert_eq!(names, [piece, WAIT, launch, launch, SIGNAL, piece, WAIT, launch, SIGNAL, piece]);
        ensure!(calls.iter().all(|call| !call.thread.starts_with("cuvee-")));
    }
    Ok(())
}

fn the_setting_for_the_relay_exports_no_semaphore() -> Result<()> {
    fake::set("CUVEE_JOIN", "relay");
    Rig::open()?.prove()?;
    let wanted = ["vkGetSemaphoreFd", WAIT, "cuLaunchKernel", "cuStreamSynchronize", "vkSignalSemaphore"];
    assert_eq!(
        calls_among(&wanted)[..4],
        ["cuLaunchKernel", "cuLaunchKernel", "cuStreamSynchronize", "vkSignalSemaphore"]
    );
    Ok(())
}

/// The fake checks that a descriptor which CUDA took stays open, and `checked` that the others are closed.
fn a_failed_import_of_either_semaphore_falls_back_to_the_relay() -> Result<()> {
    for after in 0..2 {
        let code = CUresult::CUDA_ERROR_NOT_SUPPORTED as i32;
        journal::arm(Some(Fault { name: "cuImportExternalSemaphore", after, code }));
        Rig::open()?.prove()?;
        ensure!(journal::has_failed() && journal::count(WAIT) == 0);
    }
    Ok(())
}

fn cuda_never_waits_for_a_signal_that_the_program_has_yet_to_send() -> Result<()> {
    let rig = Rig::open()?;
    let (queue, go, fence) = (rig.device.queue(), rig.device.timeline()?, rig.device.fence()?);
    let first = rig.record_chain(1)?;
    let second = rig.device.record(|commands| rig.cells.chain(commands, &rig.copy, 1..2))?;
    queue.submit(&[Batch::of(&first).wait(&go, 1)], None)?;
    // This one has no wait of its own, but is behind the first.
    queue.submit(&[Batch::of(&second)], Some(&fence))?;
    let early = calls_among(&[WAIT, "cuLaunchKernel"]);
    go.signal(1)?;
    fence.wait(PATIENCE)?;
    ensure!(early.is_empty(), "CUDA got {early:?} before the signal");
    rig.cells.expect(2)?;

    rig.execute(&first, 1)?;
    ensure!(journal::count(WAIT) == 1, "the queue did not go back to exported semaphores");
    Ok(())
}

fn cuda_may_wait_for_a_signal_that_has_been_submitted() -> Result<()> {
    let rig = Rig::open()?;
    let (queue, order, fence) = (rig.device.queue(), rig.device.timeline()?, rig.device.fence()?);
    let first = rig.record_chain(1)?;
    let second = rig.device.record(|commands| rig.cells.chain(commands, &rig.copy, 1..2))?;
    fake::hold_streams(true);
    queue.submit(&[Batch::of(&first).signal(&order, 1)], None)?;
    queue.submit(&[Batch::of(&second).wait(&order, 1)], Some(&fence))?;
    fake::hold_streams(false);
    fence.wait(PATIENCE)?;
    ensure!(journal::count(WAIT) == 2, "a hop went by the relay");
    rig.cells.expect(2)
}

fn a_signal_whose_submission_failed_does_not_count_as_sent() -> Result<()> {
    let rig = Rig::open()?;
    let (queue, go, fence) = (rig.device.queue(), rig.device.timeline()?, rig.device.fence()?);
    let (commands, code) = (rig.record_chain(1)?, vk::Result::ERROR_OUT_OF_HOST_MEMORY);
    journal::arm(Some(Fault { name: "vkQueueSubmit", after: 0, code: code.as_raw() }));
    expect_error(queue.submit(&[Batch::default().signal(&go, 1)], None), code, &[])?;
    queue.submit(&[Batch::of(&commands).wait(&go, 1)], Some(&fence))?;
    let waits = journal::count(WAIT);
    go.signal(1)?;
    fence.wait(PATIENCE)?;
    ensure!(waits == 0, "CUDA waited for the program's signal");
    rig.cells.expect(1)
}

/// NVIDIA's driver prints only when the host waits for the stream.
fn a_kernel_that_prints_goes_by_the_relay() -> Result<()> {
    let rig = Rig::open()?;
    let printing = rig.module.function("copy_and_print")?;
    rig.device.run(|commands| rig.cells.chain(commands, &printing, 0..1))?;
    assert_eq!(
        calls_among(&[WAIT, "cuLaunchKernel", "cuStreamSynchronize"]),
        ["cuLaunchKernel", "cuStreamSynchronize"]
    );
    rig.cells.expect(1)
}

/// A sync file must not depend on a signal that the host has yet to send. The program knows of none here.
fn export_fence_after(submit: impl FnOnce(&Queue, Batch, &Fence) -> Result<()>) -> Result<()> {
    fake::set("CUVEE_JOIN", "relay");
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv).extension(external_fence_fd::NAME))?;
    let kind = vk::ExternalFenceHandleTypeFlags::SYNC_FD;
    let mut export = vk::ExportFenceCreateInfo::default().handle_types(kind);
    let info = vk::FenceCreateInfo::default().push_next(&mut export);
    // SAFETY: the extension for this handle type is enabled.
    let fence = device.own("vkCreateFence", || unsafe { device.create_fence(&info, None) })?;
    let waiter = Waiter::new(&device)?;
    submit(&device.queue(), Batch::of(&waiter.commands), &fence)?;

    let (release, fences) = (waiter.releaser(), external_fence_fd::Device::new(&device.adapter().instance, &device));
    thread::scope(|scope| {
        // An export that does not wait has gone down long before this ends. One that waits passes however long it is.
        scope.spawn(move || {
            thread::sleep(Duration::from_millis(300));
            release();
        });
        // SAFETY: the fence is exportable, and its signal has been submitted.
        unsafe { fences.get_fence_fd(&vk::FenceGetFdInfoKHR::default().fence(*fence).handle_type(kind)) }
    })?;
    fence.wait(PATIENCE)?;
    let calls = calls_among(&["vkSignalSemaphore", "vkGetFenceFd"]);
    ensure!(calls == ["vkSignalSemaphore", "vkGetFenceFd"], "the driver got {calls:?}");
    Ok(())
}

fn a_fence_is_exported_only_after_its_relay() -> Result<()> {
    export_fence_after(|queue, batch, fence| queue.submit(&[batch], Some(fence)))
}

fn a_later_submissions_fence_is_exported_only_after_the_relay() -> Result<()> {
    export_fence_after(|queue, batch, fence| queue.submit2(&[batch], None).and(queue.submit2(&[], Some(fence))))
}

/// A call blocks while the queue of a real stream, with about 1,000 places, is full.
fn a_busy_stream_never_gets_more_than_its_queue_holds() -> Result<()> {
    const HOPS: usize = 400;
    let rig = Rig::open()?;
    let commands = rig.device.record(|commands| {
        for hop in 0..HOPS {
            rig.cells.chain(commands, &rig.copy, 2 * hop..2 * hop + 1);
            rig.cells.transfer(commands, 2 * hop + 1);
        }
    })?;
    let fence = rig.device.fence()?;
    fake::hold_streams(true);
    rig.device.queue().submit(&[Batch::of(&commands)], Some(&fence))?;
    let enqueued = calls_among(&[WAIT, "cuLaunchKernel", SIGNAL]).len();
    fake::hold_streams(false);
    fence.wait(PATIENCE)?;
    ensure!((1..1000).contains(&enqueued), "{enqueued} operations were on the stream at once");
    rig.cells.expect(2 * HOPS)
}

fn a_fault_behind_exported_semaphores_releases_the_queue() -> Result<()> {
    let rig = Rig::open()?;
    let (trap, fence) = (rig.module.function("trap")?, rig.device.fence()?);
    let commands = rig.device.record(|commands| {
        rig.cells.chain(commands, &trap, 0..1);
        rig.cells.transfer(commands, 1);
        rig.cells.chain(commands, &rig.copy, 2..3);
    })?;
    fake::hold_streams(true);
    rig.device.queue().submit(&[Batch::of(&commands)], Some(&fence))?;
    fake::hold_streams(false);
    // This wait is the driver's own, and ends only when the queue has drained.
    expect_error(rig.device.queue().wait_idle(), LOST, &["CUDA_ERROR_LAUNCH_FAILED"])?;
    ensure!(journal::count(WAIT) == 2, "a hop went by the relay");
    expect_error(fence.wait(PATIENCE), LOST, &[])?;
    expect_error(rig.device.queue().submit(&[Batch::of(&commands)], None), LOST, &[])
}

/// CUDA's releases wait for its stream, so destroying the device hangs unless that wait is ended.
fn a_device_that_vulkan_loses_leaves_cuda_waiting_for_nothing() -> Result<()> {
    let rig = Rig::open()?;
    let (commands, fence) = (rig.record_chain(1)?, rig.device.fence()?);
    vulkan::IS_HUNG.store(true, SeqCst);
    rig.device.queue().submit(&[Batch::of(&commands)], Some(&fence))?;
    vulkan::IS_LOST.store(true, SeqCst);
    ensure!(journal::count(WAIT) == 1);
    expect_error(fence.wait(PATIENCE), LOST, &[])
}
