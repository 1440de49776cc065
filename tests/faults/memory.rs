//! Exported memory. The fakes themselves check the sizes, the flags and that both sides map one file at one address.

use anyhow::{Result, ensure};
use ash::{ext, khr};
use cudarc::driver::sys::CUresult;
use cuvee_client::{Api, Batch, Buffer, Device, DeviceOptions, Place, vk};

use crate::eventually;
use crate::fake::journal::{self, Fault};
use crate::fake::{self, COPIES, Machine};
use crate::rig::{self, CELLS, Cells, PATIENCE, Rig, calls_among, expect_error, expect_refusal};

crate::tests! {
    memory_is_reserved_when_allocated_and_imported_for_the_first_kernel: Machine::GPU,
    a_failed_import_leaks_no_descriptor_and_frees_the_memory: Machine::GPU,
    an_address_that_the_driver_refuses_is_replaced: Machine::GPU,
    memory_that_cannot_be_exported_works_until_a_kernel_needs_it: Machine::GPU,
    two_devices_never_share_an_address: Machine::GPU,
    freeing_and_unloading_do_not_wait_for_a_running_kernel: Machine::GPU,
    a_dedicated_buffer_can_be_reached: Machine::GPU,
    memory_that_may_be_placed_is_never_rounded_up: Machine::GPU,
    wow64_is_told_to_import_instead_of_placing: Machine::GPU,
}

const SHARING: [&str; 4] = ["cuMem", "cuCtxCreate", "vkAllocateMemory", "vkGetMemoryFd"];

/// Cells in an allocation that is too large to share a granule.
fn alone(device: &Device) -> Result<Cells> {
    let memory = device.memory((1 << 20) + 4, device.memory_type(u32::MAX, Place::Host)?)?;
    let cells = Cells(memory.buffer(0, 4 * CELLS as u64)?);
    cells.reset().map(|()| cells)
}

/// Runs one launch on these cells.
fn reach(rig: &Rig, cells: &Cells) -> Result<()> {
    rig.device.run(|commands| cells.chain(commands, &rig.copy, 0..1))?;
    cells.expect(1)
}

fn memory_is_reserved_when_allocated_and_imported_for_the_first_kernel() -> Result<()> {
    let import = ["vkGetMemoryFd", "cuMemImportFromShareableHandle", "cuMemMap", "cuMemRelease", "cuMemSetAccess"];
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv))?;
    let early = alone(&device)?;
    assert_eq!(calls_among(&SHARING), ["cuMemAddressReserve", "vkAllocateMemory"]);
    let module = device.module(COPIES.ptx.as_bytes())?;
    let copy = module.function("copy")?;
    assert_eq!(calls_among(&SHARING), [&["cuCtxCreate_v2"], &import[..]].concat());
    let late = alone(&device)?;
    assert_eq!(calls_among(&SHARING), [&["vkAllocateMemory"], &import[..]].concat());

    ensure!(early.0.mapped() != Some(early.0.address() as _), "the fake must keep host and device addresses apart");
    let rig = Rig { device, cells: early, module, copy };
    rig.prove()?;
    reach(&rig, &late)
}

fn a_failed_import_leaks_no_descriptor_and_frees_the_memory() -> Result<()> {
    let rig = Rig::open()?;
    let before = rig::descriptors();
    for name in ["cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess"] {
        journal::arm(Some(Fault { name, after: 0, code: CUresult::CUDA_ERROR_INVALID_VALUE as i32 }));
        expect_error(alone(&rig.device), vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, &[name])?;
        ensure!(rig::descriptors() == before, "a descriptor is left after {name}");
    }
    reach(&rig, &alone(&rig.device)?)
}

fn an_address_that_the_driver_refuses_is_replaced() -> Result<()> {
    let rig = Rig::open()?;
    let code = vk::Result::ERROR_INVALID_OPAQUE_CAPTURE_ADDRESS.as_raw();
    journal::arm(Some(Fault { name: "vkAllocateMemory", after: 0, code }));
    let (second, third) = (alone(&rig.device)?, alone(&rig.device)?);
    // The refused address is free again afterwards, and is the lower one.
    ensure!(journal::has_failed() && third.0.address() < second.0.address());
    reach(&rig, &second)
}

fn memory_that_cannot_be_exported_works_until_a_kernel_needs_it() -> Result<()> {
    let rig = Rig::open()?;
    let code = vk::Result::ERROR_INVALID_EXTERNAL_HANDLE.as_raw();
    journal::arm(Some(Fault { name: "vkAllocateMemory", after: 0, code }));
    let unshared = alone(&rig.device)?;
    rig.device.run(|commands| unshared.transfer(commands, 0))?;
    unshared.expect(1)?;
    expect_refusal(reach(&rig, &unshared), &["cannot reach", "exportable"])?;
    rig.prove()
}

fn two_devices_never_share_an_address() -> Result<()> {
    let adapter = rig::adapter()?;
    let (first, second) = (Rig::on(&adapter, Api::Nv)?, Rig::on(&adapter, Api::Nvx)?);
    ensure!(first.cells.0.address() != second.cells.0.address() && journal::count("cuMemAddressReserve") == 1);
    first.prove()?;
    drop(first);
    second.prove()
}

fn freeing_and_unloading_do_not_wait_for_a_running_kernel() -> Result<()> {
    let rig = Rig::open()?;
    let (spare, module) = (alone(&rig.device)?, rig.device.module(COPIES.ptx.as_bytes())?);
    let (commands, fence) = (rig.record_chain(1)?, rig.device.fence()?);
    fake::hold_streams(true);
    rig.device.queue().submit(&[Batch::of(&commands)], Some(&fence))?;

    // softcuda's releases wait for the held stream, as NVIDIA's wait for a kernel.
    let freed_address = spare.0.address();
    drop((spare, module));
    let next = alone(&rig.device)?;
    ensure!(next.0.address() != freed_address, "an address was used again while CUDA had it mapped");

    fake::hold_streams(false);
    fence.wait(PATIENCE)?;
    ensure!(eventually(|| journal::count("cuMemUnmap") == 1 && journal::count("cuModuleUnload") == 1));
    rig.cells.expect(1)
}

fn a_dedicated_buffer_can_be_reached() -> Result<()> {
    let rig = Rig::open()?;
    let size = rig.cells.0.size();
    let buffer = rig.device.unbound_buffer(&Buffer::info(size))?;
    let needs = rig.device.buffer_needs(*buffer);
    let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(*buffer);
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let info = vk::MemoryAllocateInfo::default()
        .allocation_size(needs.size)
        .memory_type_index(rig.device.memory_type(needs.memory_type_bits, Place::Host)?)
        .push_next(&mut dedicated)
        .push_next(&mut flags);
    let cells = Cells(rig.device.memory_from(&info)?.bind(buffer, 0, size)?);
    cells.reset()?;
    reach(&rig, &cells)
}

fn memory_that_may_be_placed_is_never_rounded_up() -> Result<()> {
    let options = DeviceOptions::new(Api::Nv).extension(khr::map_memory2::NAME).extension(ext::map_memory_placed::NAME);
    let mut features = vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT::default().memory_map_placed(true);
    let device = rig::adapter()?.open_with(&options, &mut [&mut features])?;
    let (small, module) = (Cells::new(&device)?, device.module(COPIES.ptx.as_bytes())?);
    let memory = device.memory(2 << 20, device.memory_type(u32::MAX, Place::Host)?)?;
    let cells = Cells(memory.buffer(0, small.0.size())?);
    cells.reset()?;
    let rig = Rig { copy: module.function("copy")?, device, cells, module };
    expect_refusal(reach(&rig, &small), &["placed map", "multiple of 2 MiB"])?;
    rig.prove()
}

fn wow64_is_told_to_import_instead_of_placing() -> Result<()> {
    for (abi, is_offered) in [("native", true), ("wow64", false)] {
        fake::set("CUVEE_CLIENT_ABI", abi);
        let features: vk::PhysicalDeviceMapMemoryPlacedFeaturesEXT<'_> = rig::adapter()?.features();
        assert_eq!(features.memory_map_placed == vk::TRUE, is_offered, "{abi}");
    }
    Ok(())
}
