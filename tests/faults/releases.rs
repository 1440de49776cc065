//! Letting go of things while a kernel runs. Vulkan's releases never wait for the device, and a kernel may be waiting
//! for the very thread that makes one.

use std::thread;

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
    destroying_a_module_does_not_wait_on_softcuda = module: Machine::SOFT,
    destroying_a_module_does_not_wait_behind_a_cpu_driver = module: Machine::CONTAINER,
    destroying_an_image_with_a_handle_does_not_wait_on_softcuda = image: Machine::SOFT,
    destroying_an_image_with_a_handle_does_not_wait_on_a_gpu = image: Machine::GPU,
    destroying_the_device_cancels_a_kernel_that_never_ends: Machine::SOFT,
    destroying_the_device_cancels_the_launches_behind_that_kernel_too: Machine::SOFT,
}

fn open() -> Result<Device> {
    let options = DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME);
    rig::adapter()?.open(&options.extension(external_memory_host::NAME))
}

/// Checks that `unused` can be dropped while a kernel runs, and that the kernel and later ones come to no harm.
fn expect_prompt_release(device: &Device, unused: impl Send) -> Result<()> {
    let waiter = Waiter::start(device)?;
    let has_returned = thread::scope(|scope| {
        let releasing = scope.spawn(move || drop(unused));
        let has_returned = eventually(|| releasing.is_finished());
        waiter.releaser()();
        has_returned
    });
    waiter.fence.wait(PATIENCE)?;
    ensure!(has_returned, "the release waited for the kernel");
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
    std::mem::forget((device, children));
    journal::excuse_vulkan_leaks();
}

/// `checked` fails this if it hangs, or leaves a thread or an object of CUDA's.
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
