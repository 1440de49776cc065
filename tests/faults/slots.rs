//! Small allocations share granules on a GPU. The validation layer below would object to any handle of Cuvee's own.

use std::ffi::CStr;

use anyhow::{Result, ensure};
use ash::{ext, khr};
use cuvee_client::{Api, Buffer, DeviceOptions, Place, vk};

use crate::eventually;
use crate::fake::{Machine, journal};
use crate::rig::{self, Cells, Rig};

crate::tests! {
    small_allocations_share_granules_which_go_when_empty: Machine::GPU,
    every_command_that_names_a_slot_is_valid_below: Machine::GPU.validated(),
    a_program_with_other_commands_for_memory_gets_the_drivers_handles: Machine::GPU.newest(),
}

fn small_allocations_share_granules_which_go_when_empty() -> Result<()> {
    let rig = Rig::open()?;
    let kind = rig.device.memory_type(u32::MAX, Place::Host)?;
    journal::take();
    // The rig's cells are in the first of these granules.
    let mut small: Vec<_> = (0..95).map(|_| rig.device.memory(4096, kind)).collect::<Result<_>>()?;
    let halves: Vec<_> = (0..4).map(|_| rig.device.memory((1 << 20) - 4, kind)).collect::<Result<_>>()?;
    assert_eq!([journal::count("vkAllocateMemory"), journal::count("cuMemMap")], [4, 4]);

    small.swap_remove(40);
    small.push(rig.device.memory(65_536, kind)?);
    let cells = Cells(small[94].buffer(0, rig.cells.0.size())?);
    cells.reset()?;
    rig.device.run(|commands| cells.chain(commands, &rig.copy, 0..3))?;
    cells.expect(3)?;
    assert_eq!([journal::count("vkAllocateMemory"), journal::count("vkFreeMemory")], [4, 0]);

    drop((cells, small, halves));
    ensure!(journal::count("vkFreeMemory") == 4 && eventually(|| journal::count("cuMemUnmap") == 4));
    rig.prove()
}

fn every_command_that_names_a_slot_is_valid_below() -> Result<()> {
    let adapter = rig::adapter()?;
    let extensions = [khr::map_memory2::NAME, ext::memory_priority::NAME, ext::pageable_device_local_memory::NAME];
    let options = extensions.into_iter().fold(DeviceOptions::new(Api::Nv), DeviceOptions::extension);
    let device = adapter.open(&options)?;
    let neighbour = device.buffer(4, Place::Host)?;
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let info = vk::MemoryAllocateInfo::default().allocation_size(60_001).push_next(&mut flags);
    let info = info.memory_type_index(device.memory_type(u32::MAX, Place::Host)?);
    let (maps, priorities) = (
        khr::map_memory2::Device::new(&adapter.instance, &device),
        ext::pageable_device_local_memory::Device::new(&adapter.instance, &device),
    );
    let image = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(vk::Extent3D { width: 8, height: 8, depth: 1 })
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(vk::ImageUsageFlags::SAMPLED);
    // SAFETY: each call is valid for an allocation of this size, and the host stays within what is mapped.
    unsafe {
        let memory = device.own("vkAllocateMemory", || device.allocate_memory(&info, None))?;
        let buffer = device.unbound_buffer(&Buffer::info(4))?;
        device.bind_buffer_memory(*buffer, *memory, 256)?;
        let [first, second] = [0; 2].map(|_| device.own("vkCreateImage", || device.create_image(&image, None)));
        let (first, second) = (first?, second?);
        device.bind_image_memory(*first, *memory, 4096)?;
        device.bind_image_memory2(&[vk::BindImageMemoryInfo::default()
            .image(*second)
            .memory(*memory)
            .memory_offset(8192)])?;
        (priorities.fp().set_device_memory_priority_ext)(device.handle(), *memory, 1.0);

        let whole = vk::MemoryMapInfoKHR::default().memory(*memory).offset(256).size(vk::WHOLE_SIZE);
        let mut mapped = std::ptr::null_mut();
        (maps.fp().map_memory2_khr)(device.handle(), &whole, &mut mapped).result()?;
        // The fake GPU keeps its memory at the device address too.
        let address = device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(*buffer));
        mapped.cast::<u32>().write(0x5107);
        ensure!(*(address as *const u32) == 0x5107);
        let range = |size| vk::MappedMemoryRange::default().memory(*memory).offset(256).size(size);
        device.flush_mapped_memory_ranges(&[range(60_001 - 256), range(vk::WHOLE_SIZE)])?;
        (maps.fp().unmap_memory2_khr)(device.handle(), &vk::MemoryUnmapInfoKHR::default().memory(*memory)).result()?;

        let name = vk::DebugUtilsObjectNameInfoEXT::default().object_handle(*memory).object_name(c"small");
        ext::debug_utils::Device::new(&adapter.instance, &device).set_debug_utils_object_name(&name)?;
        let slot = device.create_private_data_slot(&Default::default(), None)?;
        device.set_private_data(*memory, slot, 7)?;
        assert_eq!([*memory, neighbour.memory().handle()].map(|it| device.get_private_data(it, slot)), [7, 0]);
        device.destroy_private_data_slot(slot, None);
    }
    Ok(())
}

fn a_program_with_other_commands_for_memory_gets_the_drivers_handles() -> Result<()> {
    let allocations = |extension: &'static CStr| {
        let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nv).extension(extension))?;
        journal::take();
        let _both = [Cells::new(&device)?, Cells::new(&device)?];
        anyhow::Ok(journal::count("vkAllocateMemory"))
    };
    assert_eq!([allocations(khr::bind_memory2::NAME)?, allocations(ash::nv::ray_tracing::NAME)?], [1, 2]);
    Ok(())
}
