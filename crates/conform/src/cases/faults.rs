//! A kernel that faults loses the device. No wait hangs, the device can be destroyed, and the process lives.

use std::time::{Duration, Instant};

use cuvee_client::{Args, DeviceOptions, Fence, Semaphore};

use super::prelude::*;
use super::queries::{query_pool, read_query};
use super::submission::two_queues;
use crate::support::expect_lost;

pub const CASES: &[Case] = &[
    case!(trap_fails_the_fence, Cuda, "After a trap, vkWaitForFences returns VK_ERROR_DEVICE_LOST within a second."),
    case!(trap_fails_a_semaphore_wait, Cuda, "So does vkWaitSemaphores."),
    case!(trap_fails_a_wait_that_nothing_signals, Cuda, "So does a wait for a value that was never submitted."),
    case!(trap_fails_queue_idle, Cuda, "So does vkQueueWaitIdle."),
    case!(trap_fails_device_idle, Cuda, "So does vkDeviceWaitIdle."),
    case!(trap_fails_polling, Cuda, "So does vkGetFenceStatus, which never reports success first."),
    case!(trap_fails_a_query_wait, Cuda, "So does vkGetQueryPoolResults, when it waits for a query behind the trap."),
    case!(trap_releases_later_submissions, Cuda, "Launches queued behind a trap hang nothing."),
    case!(trap_releases_another_queue, Cuda, "Another queue that waits on the lost work hangs nothing."),
    case!(trap_in_a_long_chain, Cuda, "A trap in the middle of a reusable chain loses the device too."),
    case!(
        vulkan_outlives_a_trap,
        Cuda,
        "After a trap, a new device launches kernels or refuses cleanly, and Vulkan works."
    ),
    case!(bad_address_is_named, Soft, "A store outside every buffer loses the device, with the address."),
    case!(freed_memory_is_out_of_reach, Soft, "A store to memory that has been freed loses the device."),
    case!(stuck_barrier_is_named, Soft, "Threads that wait for each other for ever lose the device."),
    case!(stack_overflow_is_named, Soft, "Endless recursion loses the device, and not the process."),
];

/// How soon after the submission a wait must fail.
const PROMPTLY: Duration = Duration::from_secs(1);

/// What a wait can wait on, after the faulting submission.
struct Submitted<'a> {
    rig: &'a Rig,
    fence: &'a Fence,
    done: &'a Semaphore,
}

/// A launch that faults: its module, its kernel, and the facts that the message must name.
struct Fault<'a>(&'a [u8], &'a str, &'a [&'a str]);

const TRAP: Fault<'_> = Fault(gpu::TRAP, "give_up", &["trap|launch fail|launch_fail|illegal"]);

/// Runs `fault` between `steps` good launches on each side, and checks that `wait` and then every other wait fail.
fn expect_loss(
    cx: &Context,
    rig: &Rig,
    (Fault(module, name, facts), args, steps): (Fault<'_>, Args, u32),
    wait: impl FnOnce(&Submitted<'_>) -> Result<()>,
) -> Result<()> {
    let (kernel, cells, fence, done) =
        (rig.module(module)?.function(name)?, rig.cells()?, rig.fence()?, rig.timeline()?);
    // Starting up is not part of the time that is allowed.
    rig.expect_working()?;
    let commands = rig.record(|commands| {
        (0..steps).for_each(|key| rig.launch(commands, &cells, key));
        commands.launch(&kernel, Shape::new(1, 64), &args);
        commands.barrier();
        (0..steps).for_each(|key| rig.launch(commands, &cells, key));
        commands.fill(&cells, 0);
    })?;
    let later = rig.record(|commands| rig.launch(commands, &cells, 1))?;
    // The kernel may fault before the call returns, which may then report the loss itself.
    if let lost @ Err(_) = rig.queue().submit(&[Batch::of(&commands).signal(&done, 1)], Some(&fence)) {
        expect_lost("the submission", lost)?;
    }
    let start = Instant::now();
    let first = expect_lost("the first wait", wait(&Submitted { rig, fence: &fence, done: &done }));
    let time = start.elapsed();
    let others = [fence.wait(PATIENCE), done.wait(1, PATIENCE), rig.queue().wait_idle(), rig.wait_idle()];
    first?;
    ensure!(time < PROMPTLY, "the wait failed only after {time:?}");
    others.into_iter().try_for_each(|result| expect_lost("a later wait", result))?;
    expect_lost("a later submission", rig.queue().submit(&[Batch::of(&later)], None))?;
    cx.expect_message(facts)
}

fn expect_trap(cx: &Context, wait: impl FnOnce(&Submitted<'_>) -> Result<()>) -> Result<()> {
    expect_loss(cx, &cx.rig()?, (TRAP, args![], 0), wait)
}

fn on_fence(submitted: &Submitted<'_>) -> Result<()> {
    submitted.fence.wait(Duration::MAX)
}

fn trap_fails_the_fence(cx: &Context) -> Result<()> {
    expect_trap(cx, on_fence)
}

fn trap_fails_a_semaphore_wait(cx: &Context) -> Result<()> {
    expect_trap(cx, |submitted| submitted.done.wait(1, Duration::MAX))
}

fn trap_fails_a_wait_that_nothing_signals(cx: &Context) -> Result<()> {
    expect_trap(cx, |submitted| submitted.done.wait(2, Duration::from_secs(5)))
}

fn trap_fails_queue_idle(cx: &Context) -> Result<()> {
    expect_trap(cx, |submitted| submitted.rig.queue().wait_idle())
}

fn trap_fails_device_idle(cx: &Context) -> Result<()> {
    expect_trap(cx, |submitted| submitted.rig.wait_idle())
}

fn trap_fails_polling(cx: &Context) -> Result<()> {
    expect_trap(cx, |submitted| {
        while !submitted.fence.is_signalled()? {
            std::thread::yield_now();
        }
        Ok(())
    })
}

fn trap_fails_a_query_wait(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let pool = query_pool(&rig, vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP))?;
    // SAFETY: the pool is new, and host resets are enabled.
    unsafe { rig.reset_query_pool(*pool, 0, 1) };
    // SAFETY: the query has been reset.
    let stamp =
        rig.record(|commands| unsafe { rig.cmd_write_timestamp(commands.handle(), Stage::BOTTOM_OF_PIPE, *pool, 0) })?;
    expect_loss(cx, &rig, (TRAP, args![], 0), |_| {
        rig.queue().submit(&[Batch::of(&stamp)], None)?;
        read_query::<u64>(&pool, 0, vk::QueryResultFlags::TYPE_64).map(drop)
    })
}

/// Checks a trap that has launches queued behind it, on `queue`, after a wait for its signal.
fn expect_followers_released(cx: &Context, rig: &Rig, queue: &cuvee_client::Queue) -> Result<()> {
    let (cells, follower, fence) = (rig.cells()?, rig.commands()?, rig.fence()?);
    follower.record(Usage::SIMULTANEOUS_USE, |commands| rig.sandwich(commands, &cells, 1))?;
    expect_loss(cx, rig, (TRAP, args![], 0), |submitted| {
        // The loss may be known by now, in which case this submission reports it.
        queue.submit(&[Batch::of(&follower).wait(submitted.done, 1), Batch::of(&follower)], Some(&fence))?;
        fence.wait(Duration::MAX)
    })
}

fn trap_releases_later_submissions(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    expect_followers_released(cx, &rig, &rig.queue())
}

fn trap_releases_another_queue(cx: &Context) -> Result<()> {
    let (rig, [_, other]) = two_queues(cx)?;
    expect_followers_released(cx, &rig, &other)
}

fn trap_in_a_long_chain(cx: &Context) -> Result<()> {
    expect_loss(cx, &cx.rig()?, (TRAP, args![], 150), on_fence)
}

fn vulkan_outlives_a_trap(cx: &Context) -> Result<()> {
    expect_trap(cx, on_fence)?;
    // CUDA's manual allows a fault to spoil CUDA for the whole process.
    let next = cx.unless_refused(cx.rig().and_then(|rig| rig.expect_working()), &["cuda"]);
    let device = cx.adapter()?.open(&DeviceOptions::default())?;
    let words = device.buffer(16, Place::Host)?;
    device.run(|commands| commands.fill(&words, 5))?;
    expect_same("words", &words.read()?, &[5u32; 4]).and(next)
}

fn bad_address_is_named(cx: &Context) -> Result<()> {
    let fault = Fault(gpu::BROKEN, "store_through", &["store_through", "1234560"]);
    expect_loss(cx, &cx.rig()?, (fault, args![0x123_4560_u64], 0), on_fence)
}

fn freed_memory_is_out_of_reach(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    // The end of a large allocation is not one that the few small ones after it will take.
    let address = rig.buffer(64 << 20, Place::Host)?.address() + (32 << 20);
    expect_loss(cx, &rig, (Fault(gpu::BROKEN, "store_through", &["store_through"]), args![address], 0), on_fence)
}

fn stuck_barrier_is_named(cx: &Context) -> Result<()> {
    let fault = Fault(gpu::BROKEN, "stuck_barrier", &["stuck_barrier", "wait|deadlock"]);
    expect_loss(cx, &cx.rig()?, (fault, args![], 0), on_fence)
}

fn stack_overflow_is_named(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (out, fault) = (rig.cells()?, Fault(gpu::BROKEN, "overflow_stack", &["overflow_stack", " stack"]));
    expect_loss(cx, &rig, (fault, args![out.address(), u32::MAX], 0), on_fence)
}
