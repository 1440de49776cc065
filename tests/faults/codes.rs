//! A command returns only the codes that vk.xml lists for it. Programs switch on those, and some abort on any other.
//!
//! The sweep holds each of its errors to the same list.

use anyhow::{Context, Result, bail, ensure};
use ash::nvx::image_view_handle;
use cuvee_client::vk::{self, Result as Code};
use cuvee_client::{Api, Batch, Commands, DeviceOptions, Place, Shape, args, result_of};

use crate::fake::{COPIES, Machine};
use crate::resources::{Image, image_info};
use crate::rig::{self, ONE_THREAD, PATIENCE, Rig, expect_refusal};

crate::tests! {
    a_bad_launch_gives_a_listed_code_on_softcuda = bad_launches: Machine::SOFT,
    a_bad_launch_gives_a_listed_code_on_a_geforce = bad_launches: Machine::GEFORCE,
    a_bad_module_or_name_gives_a_listed_code: Machine::SOFT,
    a_view_with_no_address_gives_a_listed_code: Machine::CONTAINER,
    a_lost_device_gives_listed_codes: Machine::SOFT,
}

const HOST: Code = Code::ERROR_OUT_OF_HOST_MEMORY;
const DEVICE: Code = Code::ERROR_OUT_OF_DEVICE_MEMORY;
const LOST: Code = Code::ERROR_DEVICE_LOST;
const FAILED: Code = Code::ERROR_INITIALIZATION_FAILED;
const BAD_ADDRESS: Code = Code::ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS;
/// Every command may return these.
const ALWAYS: [Code; 2] = [Code::ERROR_UNKNOWN, Code::ERROR_VALIDATION_FAILED_EXT];

/// The other error codes of vk.xml 1.4.366, by the client's name for the call.
fn listed(call: &str) -> Option<&'static [Code]> {
    Some(match call {
        "creating a module" | "creating a function" => &[HOST, FAILED],
        "vkCreateInstance" => &[
            HOST,
            DEVICE,
            FAILED,
            Code::ERROR_LAYER_NOT_PRESENT,
            Code::ERROR_EXTENSION_NOT_PRESENT,
            Code::ERROR_INCOMPATIBLE_DRIVER,
        ],
        "vkCreateDevice" => &[
            HOST,
            DEVICE,
            FAILED,
            LOST,
            Code::ERROR_EXTENSION_NOT_PRESENT,
            Code::ERROR_FEATURE_NOT_PRESENT,
            Code::ERROR_TOO_MANY_OBJECTS,
        ],
        "vkAllocateMemory" => &[HOST, DEVICE, BAD_ADDRESS, Code::ERROR_INVALID_EXTERNAL_HANDLE],
        "vkMapMemory" => &[HOST, DEVICE, Code::ERROR_MEMORY_MAP_FAILED],
        "vkCreateBuffer" | "vkBindBufferMemory" | "vkCreateImageView" | "vkCreateSampler" => {
            &[HOST, DEVICE, BAD_ADDRESS]
        }
        "vkCreateImage" => &[HOST, DEVICE, BAD_ADDRESS, Code::ERROR_COMPRESSION_EXHAUSTED_EXT],
        "vkEndCommandBuffer" => &[HOST, DEVICE, Code::ERROR_INVALID_VIDEO_STD_PARAMETERS_KHR],
        "vkBindImageMemory" | "vkCreateQueryPool" | "vkCreateCommandPool" | "vkAllocateCommandBuffers" => {
            &[HOST, DEVICE]
        }
        "vkBeginCommandBuffer" | "vkCreateFence" | "vkCreateSemaphore" | "vkSignalSemaphore" => &[HOST, DEVICE],
        "vkResetCommandBuffer" | "vkResetCommandPool" | "vkResetFences" => &[DEVICE],
        "vkQueueSubmit" | "vkQueueSubmit2" | "vkQueueWaitIdle" | "vkDeviceWaitIdle" => &[HOST, DEVICE, LOST],
        "vkWaitForFences" | "vkGetFenceStatus" | "vkWaitSemaphores" | "vkGetSemaphoreCounterValue" => {
            &[HOST, DEVICE, LOST]
        }
        "vkGetImageViewAddressNVX" => &[HOST],
        _ => return None,
    })
}

/// Checks the code in one of the client's errors, which name their calls.
pub fn expect_listed(error: &anyhow::Error) -> Result<()> {
    let call = error.chain().find_map(|cause| Some(cause.to_string().split_once(" returned ")?.0.to_owned()));
    let (Some(call), Some(code)) = (call, result_of(error)) else { bail!("no command gave this error: {error:#}") };
    let codes = listed(&call).with_context(|| format!("the test has no list of codes for {call}"))?;
    ensure!(codes.contains(&code) || ALWAYS.contains(&code), "vk.xml does not list this code: {error:#}");
    Ok(())
}

fn bad_launches() -> Result<()> {
    let (rig, other) = (Rig::open()?, Rig::open()?);
    let (good, huge) = (rig.cells.arguments(0), Shape::new(1, 4096));
    type Record<'a> = &'a dyn Fn(&Commands);
    let launches: [(&str, Record); 4] = [
        ("argument", &|commands| commands.launch(&rig.copy, ONE_THREAD, &args![0u64])),
        ("4096", &|commands| commands.launch(&rig.copy, huge, &good)),
        ("shared memory", &|commands| commands.launch(&rig.copy, ONE_THREAD.shared(1 << 30), &good)),
        ("another device", &|commands| commands.launch(&other.copy, ONE_THREAD, &good)),
    ];
    for (cause, launch) in launches {
        expect_refusal(rig.device.record(launch), &[cause])?;
        expect_refusal(rig.device.queue().pool()?.secondary()?.record(Default::default(), launch), &[cause])?;
    }
    rig.prove()
}

fn a_bad_module_or_name_gives_a_listed_code() -> Result<()> {
    let rig = Rig::open()?;
    expect_refusal(rig.device.module(b"no module"), &["module"])?;
    expect_refusal(rig.module.function("absent"), &["absent"])
}

/// A GPU cannot read a CPU driver's images.
fn a_view_with_no_address_gives_a_listed_code() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME))?;
    let image = Image::new(&device, &image_info(), |needs| {
        device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)
    })?;
    let (view, handles) = (image.view()?, image_view_handle::Device::new(&device.adapter().instance, &device));
    // SAFETY: the view is live.
    let get = || unsafe { (handles.fp().get_image_view_address_nvx)(device.handle(), *view, &mut Default::default()) };
    expect_refusal(device.call("vkGetImageViewAddressNVX", || get().result()), &["CUVEE_ROUTE"])
}

/// After a fault CUDA fails every call, and most commands may not say that the device is lost.
fn a_lost_device_gives_listed_codes() -> Result<()> {
    let rig = Rig::open()?;
    let (trap, timeline, fence) = (rig.module.function("trap")?, rig.device.timeline()?, rig.device.fence()?);
    let (commands, queue) = (rig.record_chain(1)?, rig.device.queue());
    rig::expect_error(rig.device.run(|commands| rig.cells.chain(commands, &trap, 0..1)), LOST, &[])?;
    let outcomes = [
        rig.device.buffer(64, Place::Host).map(drop),
        rig.device.module(COPIES.ptx.as_bytes()).map(drop),
        rig.module.function("copy_by_local").map(drop),
        rig.record_chain(1).map(drop),
        queue.submit(&[Batch::of(&commands)], None),
        queue.submit2(&[Batch::of(&commands)], None),
        timeline.signal(1),
        timeline.value().map(drop),
        timeline.wait(2, PATIENCE),
        fence.is_signalled().map(drop),
        queue.wait_idle(),
        rig.device.wait_idle(),
        commands.reset(vk::CommandBufferResetFlags::empty()),
    ];
    outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).try_for_each(expect_listed)
}
