//! Letting go of things while a kernel runs. Vulkan's releases never wait for the device, and a kernel may be waiting
//! for the very thread that makes one.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ash::ext::external_memory_host;
use ash::nvx::image_view_handle;
use cuvee_client::{Api, Batch, Device, DeviceOptions, Place, vk};

use crate::eventually;
use crate::fake::{self, COPIES, Machine, journal};
use crate::imports::Pages;
use crate::resources::{Image, image_info};
use crate::rig::{self, Cells, PATIENCE, Waiter};

crate::tests! {
    freeing_memory_does_not_wait_on_softcuda = memory: Machine::SOFT,
    freeing_memory_does_not_wait_behind_a_cpu_driver = memory: Machine::CONTAINER,
    freeing_memory_does_not_wait_on_the_soft_route: Machine::CONTAINER,
    freeing_imported_memory_does_not_wait_on_softcuda: Machine::SOFT,
    importing_freed_pages_again_does_not_wait_on_softcuda: Machine::SOFT,
    replacing_memory_and_a_module_does_not_wait_on_softcuda: Machine::SOFT,
    destroying_a_module_does_not_wait_on_softcuda = module: Machine::SOFT,
    destroying_a_module_does_not_wait_behind_a_cpu_driver = module: Machine::CONTAINER,
    destroying_an_image_with_a_handle_does_not_wait_on_softcuda = image: Machine::SOFT,
    destroying_an_image_with_a_handle_does_not_wait_on_a_gpu = image: Machine::GPU,
    destroying_the_device_cancels_a_kernel_that_never_ends: Machine::SOFT,
    destroying_the_device_cancels_the_launches_behind_that_kernel_too: Machine::SOFT,
}

/// Long enough for a release that was put off to begin, and to get stuck behind the kernel.
const PAUSE: Duration = Duration::from_millis(100);

fn open() -> Result<Device> {
    let options = DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME);
    rig::adapter()?.open(&options.extension(external_memory_host::NAME))
}

fn expect_prompt_release(device: &Device, unused: impl Send) -> Result<()> {
    expect_no_wait(device, move || {
        drop(unused);
        Ok(())
    })
}

/// Checks that `calls` return while a kernel runs, and that the kernel and later ones come to no harm.
fn expect_no_wait(device: &Device, calls: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let waiter = Waiter::start(device)?;
    let (has_returned, outcome) = thread::scope(|scope| {
        let caller = scope.spawn(calls);
        let has_returned = eventually(|| caller.is_finished());
        waiter.releaser()();
        (has_returned, caller.join().expect("the calls do not panic"))
    });
    waiter.fence.wait(PATIENCE)?;
    ensure!(has_returned, "a call waited for the kernel");
    outcome?;
    let (cells, copy) = (Cells::new(device)?, device.module(COPIES.ptx.as_bytes())?.function("copy")?);
    device.run(|commands| cells.chain(commands, &copy, 0..1))?;
    cells.expect(1)
}

fn memory() -> Result<()> {
    let device = open()?;
    expect_prompt_release(&device, device.buffer(64, Place::Device)?)
}

/// The layer loads softcuda itself here, with no fake between them.
fn freeing_memory_does_not_wait_on_the_soft_route() -> Result<()> {
    fake::set("CUVEE_ROUTE", "soft");
    memory()
}

fn freeing_imported_memory_does_not_wait_on_softcuda() -> Result<()> {
    let (device, pages) = (open()?, Pages::new());
    expect_prompt_release(&device, pages.import(&device, 0..2)?)
}

fn importing_freed_pages_again_does_not_wait_on_softcuda() -> Result<()> {
    let (device, pages) = (open()?, Pages::new());
    let first = pages.import(&device, 0..2)?;
    expect_no_wait(&device, || {
        drop(first);
        thread::sleep(PAUSE);
        pages.import(&device, 1..3).map(drop)
    })
}

fn replacing_memory_and_a_module_does_not_wait_on_softcuda() -> Result<()> {
    let device = open()?;
    let make = || anyhow::Ok((device.buffer(64, Place::Device)?, device.module(fake::STACKED.ptx.as_bytes())?));
    let old = make()?;
    expect_no_wait(&device, || {
        drop(old);
        thread::sleep(PAUSE);
        make().map(drop)
    })
}

fn module() -> Result<()> {
    let device = open()?;
    let last_holder = device.module(COPIES.ptx.as_bytes())?.function("copy")?;
    expect_prompt_release(&device, last_holder)
}

fn image() -> Result<()> {
    let device = open()?;
    let image = Image::new(&device, &image_info(), |needs| {
        device.memory(needs.size, device.memory_type(needs.memory_type_bits, Place::Device)?)
    })?;
    let (view, handles) = (image.view()?, image_view_handle::Device::new(&device.adapter().instance, &device));
    let info = vk::ImageViewHandleInfoNVX::default().image_view(*view);
    let info = info.descriptor_type(vk::DescriptorType::STORAGE_IMAGE);
    // SAFETY: the view is live, and is for storage.
    ensure!(unsafe { (handles.fp().get_image_view_handle_nvx)(device.handle(), &info) } != 0, "the view got no handle");
    expect_prompt_release(&device, (view, image))
}

/// Does what a program does that has given up on a hung device: it destroys it, with all that it holds.
fn abandon(device: Device, children: impl Sized) {
    // SAFETY: nothing uses the device afterwards, since it and its children are forgotten.
    unsafe { device.destroy_device(None) };
    // SAFETY: as above. The forgotten device would keep its instance, for which lavapipe 26 has a file open.
    unsafe { device.adapter().instance.destroy_instance(None) };
    std::mem::forget((device, children));
    // CUDA's objects go with their context.
    journal::excuse_leaks();
}

/// `checked` fails this if it hangs, or leaves a thread.
fn destroying_the_device_cancels_a_kernel_that_never_ends() -> Result<()> {
    let device = open()?;
    let waiter = Waiter::start(&device)?;
    abandon(device, waiter);
    ensure!(journal::count("cuCtxDestroy_v2") == 1 && journal::count("vkDestroyDevice") == 1);
    Ok(())
}

fn destroying_the_device_cancels_the_launches_behind_that_kernel_too() -> Result<()> {
    let device = open()?;
    let (first, second) = (Waiter::start(&device)?, Waiter::new(&device)?);
    device.queue().submit(&[Batch::of(&second.commands)], None)?;
    abandon(device, (first, second));
    ensure!(journal::count("cuCtxDestroy_v2") == 1 && journal::count("vkDestroyDevice") == 1);
    Ok(())
}
