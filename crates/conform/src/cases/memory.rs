//! One address on both sides: a buffer's device address works in a kernel, wherever the kernel finds it.

use std::fs::File;
use std::io::Write;

use ash::ext;
use cuvee_client::Function;

use super::devices::{expect_launch_at, open_bare};
use super::prelude::*;
use crate::support::chain::link;

pub const CASES: &[Case] = &[
    case!(every_memory_type_is_shared, Plain, "Kernels and shaders share a buffer in each memory type that it allows."),
    case!(host_writes_reach_a_kernel, Plain, "A submission makes the host's earlier writes visible to a kernel."),
    case!(
        neighbours_are_left_alone,
        Plain,
        "A launch on one of several buffers in an allocation changes only that one."
    ),
    case!(dedicated_allocations_are_shared, Plain, "A buffer with a dedicated allocation works, whatever its size."),
    case!(sizes_need_not_be_round, Plain, "The last word of an allocation of any size is in reach."),
    case!(large_allocation_is_shared_throughout, Plain, "Both ends and the middle of 256 MiB are in reach."),
    case!(
        memory_may_be_older_than_any_module,
        Plain,
        "Memory that was filled before the first module keeps its contents."
    ),
    case!(memory_may_be_newer_than_the_recording, Plain, "A recorded launch reaches memory that was allocated later."),
    case!(addresses_can_be_used_again, Plain, "After a free, a launch reaches the new memory and not the old."),
    case!(many_allocations_are_shared, Plain, "Launches reach each of 64 live allocations."),
    case!(small_allocations_stay_apart, Plain, "Small allocations, made and freed in any order, never overlap."),
    case!(
        small_allocation_maps_in_parts,
        Plain,
        "A small allocation can be mapped from an offset, flushed and mapped again."
    ),
    case!(
        kernel_follows_a_shaders_pointer,
        Plain,
        "A pointer works when a shader computed it and stored it in a buffer."
    ),
    case!(shader_follows_a_kernels_pointer, Plain, "An address that a kernel computes is the Vulkan address."),
    case!(memory_without_addresses_still_works, Plain, "An allocation without the device-address flag is unaffected."),
    case!(ext_buffer_device_address_works, Plain, "As DLSS needs, addresses from VK_EXT_buffer_device_address work."),
    case!(freeing_memory_closes_no_other_file, Plain, "Files opened after an allocation was shared survive its free."),
    case!(
        preinitialised_image_keeps_its_texels,
        Plain,
        "A linear image keeps the host's texels in memory with addresses."
    ),
];

const BYTES: u64 = CELLS as u64 * 4;

fn every_memory_type_is_shared(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let needs = rig.buffer_needs(*rig.unbound_buffer(&Buffer::info(BYTES))?);
    let types = (0..).zip(rig.adapter().memory.memory_types_as_slice().iter().map(|kind| kind.property_flags));
    for_each(cx, types.filter(|(index, _)| needs.memory_type_bits & (1 << index) != 0), |&(index, _)| {
        rig.expect_shared(&rig.memory(needs.size, index)?.buffer(0, BYTES)?)
    })
}

fn host_writes_reach_a_kernel(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = rig.cells()?;
    let commands = rig.record(|commands| rig.launch_alone(commands, &cells, 1))?;
    (5..8).try_for_each(|start| {
        cells.write(&[start; CELLS as usize])?;
        rig.queue().execute(&commands)?;
        expect_same("cells", &cells.read()?, &stepped(start, CELLS as usize, [1]))
    })
}

fn neighbours_are_left_alone(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, [Place::Device, Place::Host], |&place| {
        let needs = rig.buffer_needs(*rig.unbound_buffer(&Buffer::info(BYTES))?);
        let stride = needs.size.next_multiple_of(needs.alignment);
        let memory = rig.memory(4 * stride + 4096, rig.memory_type(needs.memory_type_bits, place)?)?;
        let whole = memory.buffer(0, 4 * stride)?;
        let (second, fourth) = (memory.buffer(stride, BYTES)?, memory.buffer(3 * stride, BYTES)?);
        rig.run(|commands| {
            commands.fill(&whole, 7);
            commands.barrier();
            rig.launch(commands, &second, 1);
            rig.launch(commands, &fourth, 2);
        })?;
        let mut expected = vec![7; stride as usize];
        take_step(&mut expected[stride as usize / 4..][..CELLS as usize], 1);
        take_step(&mut expected[stride as usize / 4 * 3..][..CELLS as usize], 2);
        expect_same("memory", &whole.read()?, &expected)
    })
}

fn dedicated_allocations_are_shared(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    for_each(cx, [(Place::Device, BYTES), (Place::Host, BYTES), (Place::Device, (2 << 20) + 256)], |&(place, size)| {
        let buffer = rig.unbound_buffer(&Buffer::info(size))?;
        let needs = rig.buffer_needs(*buffer);
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(*buffer);
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(rig.memory_type(needs.memory_type_bits, place)?)
            .push_next(&mut flags)
            .push_next(&mut dedicated);
        rig.expect_shared(&rig.memory_from(&info)?.bind(buffer, 0, size)?)
    })
}

/// Checks a launch on the few cells that start at each of `offsets`.
fn expect_reach(rig: &Rig, buffer: &Buffer, count: u32, offsets: &[u64]) -> Result<()> {
    let size = u64::from(count) * 4;
    let out = rig.buffer(size, Place::Host)?;
    offsets.iter().try_for_each(|&offset| {
        let step = StepConstants { address: buffer.address() + offset, count, key: 1 };
        rig.run(|commands| {
            commands.fill_range(buffer, offset, size, 0);
            commands.barrier();
            commands.launch(&rig.kernel, step.shape(), &step.args());
            commands.barrier();
            commands.copy_range(buffer, &out, vk::BufferCopy { src_offset: offset, dst_offset: 0, size });
        })?;
        expect_steps(&out, [1]).with_context(|| format!("at byte {offset} of {}", buffer.size()))
    })
}

fn sizes_need_not_be_round(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let sizes = [4, 4100, (2 << 20) - 4, 2 << 20, (2 << 20) + 4];
    for_each(cx, sizes.into_iter().flat_map(|size| [(Place::Device, size), (Place::Host, size)]), |&(place, size)| {
        expect_reach(&rig, &rig.buffer(size, place)?, 1, &[size - 4])
    })
}

fn large_allocation_is_shared_throughout(cx: &Context) -> Result<()> {
    let (rig, size) = (cx.rig()?, 256 << 20);
    expect_reach(&rig, &rig.buffer(size, Place::Device)?, CELLS, &[0, size / 2 - 8, size - BYTES])
}

fn memory_may_be_older_than_any_module(cx: &Context) -> Result<()> {
    let device = cx.new_device()?;
    let make = |place| device.buffer_from(&[5u32; CELLS as usize], place);
    let buffers = [make(Place::Device)?, make(Place::Host)?];
    drop(make(Place::Device)?);
    let rig = Rig::new(device)?;
    rig.run(|commands| buffers.iter().for_each(|cells| rig.launch(commands, cells, 1)))?;
    buffers.iter().try_for_each(|cells| expect_same("cells", &cells.read()?, &stepped(5, CELLS as usize, [1])))
}

/// Launches the step on the cells that `table` points at.
fn step_through(commands: &Commands, kernel: &Function, table: &Buffer, key: u32) {
    commands.launch(kernel, Shape::covering(CELLS, 64), &args![table.address(), CELLS, key]);
}

fn memory_may_be_newer_than_the_recording(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (kernel, table) = (rig.module(gpu::ARGUMENTS)?.function("step_indirect")?, rig.buffer(8, Place::Host)?);
    let commands = rig.record(|commands| step_through(commands, &kernel, &table, 1))?;
    (0..3).try_for_each(|_| {
        let cells = rig.cells()?;
        table.write(&[cells.address()])?;
        rig.queue().execute(&commands)?;
        expect_steps(&cells, [1])
    })
}

fn addresses_can_be_used_again(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    (0..20).try_for_each(|round| {
        let place = if round % 4 < 2 { Place::Device } else { Place::Host };
        let buffer = rig.buffer(if round % 3 == 0 { 5 << 20 } else { BYTES }, place)?;
        expect_reach(&rig, &buffer, CELLS, &[buffer.size() - BYTES]).with_context(|| format!("in round {round}"))
    })
}

fn many_allocations_are_shared(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let buffers = (0..64).map(|_| rig.cells()).collect::<Result<Vec<_>>>()?;
    rig.run(|commands| (1..).zip(&buffers).for_each(|(key, cells)| rig.launch_alone(commands, cells, key)))?;
    (1..).zip(&buffers).try_for_each(|(key, cells)| expect_steps(cells, [key]))
}

/// Cells with 16 words before them.
fn cells_with_margin(rig: &Rig) -> Result<Buffer> {
    rig.buffer_from(&[0u32; 16 + CELLS as usize], Place::Device)
}

fn expect_step_after_margin(cells: &Buffer) -> Result<()> {
    expect_same("cells", &cells.read()?, &[vec![0; 16], stepped(0, CELLS as usize, [1])].concat())
}

fn kernel_follows_a_shaders_pointer(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let cells = cells_with_margin(&rig)?;
    // A kernel that came too early would find this address, which is wrong but harmless.
    let table = rig.buffer_from(&[cells.address()], Place::Device)?;
    let shader = rig.compute_pipeline(gpu::STORE_ADDRESS_SHADER, &[])?;
    let kernel = rig.module(gpu::ARGUMENTS)?.function("step_indirect")?;
    rig.run(|commands| {
        commands.bind(&shader);
        commands.push(&shader, 0, &[table.address(), cells.address(), 16 * 4]);
        commands.dispatch(1);
        commands.barrier();
        step_through(commands, &kernel, &table, 1);
    })?;
    expect_step_after_margin(&cells)
}

fn shader_follows_a_kernels_pointer(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let (cells, table) = (cells_with_margin(&rig)?, rig.buffer(8, Place::Host)?);
    let kernel = rig.module(gpu::ARGUMENTS)?.function("store_address")?;
    rig.run(|commands| commands.launch(&kernel, Shape::new(1, 1), &args![table.address(), cells.address(), 16u32]))?;
    let address = table.read()?[0];
    expect_eq("the kernel's address", address, cells.address() + 16 * 4)?;
    rig.run(|commands| {
        commands.bind(&rig.shader);
        commands.push(&rig.shader, 0, &StepConstants { address, count: CELLS, key: 1 });
        commands.dispatch(CELLS.div_ceil(64));
    })?;
    expect_step_after_margin(&cells)
}

fn memory_without_addresses_still_works(cx: &Context) -> Result<()> {
    let rig = cx.rig()?;
    let buffer = rig.unbound_buffer(&Buffer::info(BYTES).usage(vk::BufferUsageFlags::TRANSFER_DST))?;
    let needs = rig.buffer_needs(*buffer);
    let memory_type = rig.memory_type(needs.memory_type_bits, Place::Host)?;
    let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(memory_type);
    let (cells, copy) = (rig.cells()?, rig.memory_from(&info)?.bind_with(buffer, 0, BYTES, |_| 0)?);
    rig.run(|commands| {
        rig.launch(commands, &cells, 1);
        commands.copy(&cells, &copy);
    })?;
    expect_steps(&copy, [1])
}

fn ext_buffer_device_address_works(cx: &Context) -> Result<()> {
    let adapter = cx.adapter()?;
    require(adapter.offers(ext::buffer_device_address::NAME), "the device lacks VK_EXT_buffer_device_address")?;
    let offered: vk::PhysicalDeviceBufferDeviceAddressFeaturesEXT<'_> = adapter.features();
    expect_eq("bufferDeviceAddress", offered.buffer_device_address, vk::TRUE)?;
    let mut features = vk::PhysicalDeviceBufferDeviceAddressFeaturesEXT::default().buffer_device_address(true);
    // SAFETY: the chain is one live local.
    let device = unsafe { open_bare(&adapter, cx.api, &[ext::buffer_device_address::NAME], link(&mut features)) }?;
    let extension = ext::buffer_device_address::Device::new(&adapter.instance, &device);
    // SAFETY: the extension is enabled, and the buffer is bound.
    expect_launch_at(&device, None, |info| unsafe { extension.get_buffer_device_address(info) })
}

fn freeing_memory_closes_no_other_file(cx: &Context) -> Result<()> {
    let rig = cx.new_rig()?;
    let cells = rig.buffer(BYTES, Place::Device)?;
    rig.expect_shared(&cells)?;
    // New files take the lowest free numbers, and so the number of any descriptor that was passed on and closed.
    let files = (0..32).map(|_| tempfile::tempfile()).collect::<Result<Vec<File>, _>>()?;
    drop((cells, rig));
    files.into_iter().try_for_each(|mut file| file.write_all(b"still open").context("writing to the program's file"))
}

/// DXVK takes its mapped images from the same allocations as its buffers, which an implementation may export.
fn preinitialised_image_keeps_its_texels(cx: &Context) -> Result<()> {
    const SIDE: u32 = 64;
    let (rig, colour) = (cx.rig()?, vk::ImageAspectFlags::COLOR);
    let extent = vk::Extent3D { width: SIDE, height: SIDE, depth: 1 };
    let info = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(extent)
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .tiling(vk::ImageTiling::LINEAR)
        .usage(vk::ImageUsageFlags::TRANSFER_SRC | vk::ImageUsageFlags::SAMPLED)
        .initial_layout(vk::ImageLayout::PREINITIALIZED);
    // SAFETY: every driver has such an image, and these queries name its one subresource.
    let (image, needs, layout) = unsafe {
        let image = rig.own("an image", || rig.create_image(&info, None))?;
        let layout = rig.get_image_subresource_layout(*image, vk::ImageSubresource::default().aspect_mask(colour));
        let needs = rig.get_image_memory_requirements(*image);
        (image, needs, layout)
    };
    let memory = rig.memory(needs.size, rig.memory_type(needs.memory_type_bits, Place::Host)?)?;
    // SAFETY: the memory has the size and a type that the image needs.
    rig.call("binding the image", || unsafe { rig.bind_image_memory(*image, memory.handle(), 0) })?;
    // Each word holds its own index.
    let words = memory.buffer(0, needs.size)?;
    words.write(&Vec::from_iter(0..needs.size as u32 / 4))?;

    let copy = rig.buffer(u64::from(SIDE * SIDE * 4), Place::Host)?;
    let barrier = vk::ImageMemoryBarrier::default()
        .image(*image)
        .old_layout(vk::ImageLayout::PREINITIALIZED)
        .new_layout(vk::ImageLayout::TRANSFER_SRC_OPTIMAL)
        .dst_access_mask(Access::TRANSFER_READ)
        .subresource_range(vk::ImageSubresourceRange::default().aspect_mask(colour).level_count(1).layer_count(1));
    let whole = vk::ImageSubresourceLayers::default().aspect_mask(colour).layer_count(1);
    let region = vk::BufferImageCopy::default().image_subresource(whole).image_extent(extent);
    rig.run(|commands| {
        let (handle, flags) = (commands.handle(), vk::DependencyFlags::empty());
        // SAFETY: the buffer is recording, and the copy has room for the image, which the barrier gives this layout.
        unsafe {
            rig.cmd_pipeline_barrier(handle, Stage::HOST, Stage::TRANSFER, flags, &[], &[], &[barrier]);
            rig.cmd_copy_image_to_buffer(handle, *image, barrier.new_layout, copy.handle(), &[region]);
        }
        commands.barrier();
    })?;
    let row = |y| (0..SIDE).map(move |x| ((layout.offset + y * layout.row_pitch) / 4) as u32 + x);
    expect_same("the texels", &copy.read()?, &Vec::from_iter((0..SIDE.into()).flat_map(row)))
}

fn small_allocations_stay_apart(cx: &Context) -> Result<()> {
    let (rig, mut random) = (cx.rig()?, fastrand::Rng::with_seed(cx.setup.seed));
    let mut live: Vec<(Buffer, u32)> = Vec::new();
    for round in 0..4 {
        live.retain(|_| random.bool());
        let old = live.len();
        for key in round * 100..round * 100 + 40 {
            let bytes = [4, 4096, 65_536, 65_540, 300_000, 1 << 20][random.usize(..6)];
            live.push((rig.buffer(bytes, if random.bool() { Place::Device } else { Place::Host })?, key));
        }
        rig.run(|commands| {
            live[old..].iter().for_each(|(cells, _)| commands.fill(cells, 0));
            commands.barrier();
            live[old..].iter().for_each(|(cells, key)| rig.launch_alone(commands, cells, *key));
        })?;
    }
    live.iter().try_for_each(|(cells, key)| expect_steps(cells, [*key]))
}

fn small_allocation_maps_in_parts(cx: &Context) -> Result<()> {
    const START: u64 = 1024;
    let rig = cx.rig()?;
    let (_neighbour, buffer) = (rig.cells()?, rig.unbound_buffer(&Buffer::info(BYTES))?);
    let needs = rig.buffer_needs(*buffer);
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let info = vk::MemoryAllocateInfo::default().allocation_size(START + needs.size).push_next(&mut flags);
    let info = info.memory_type_index(rig.memory_type(needs.memory_type_bits, Place::Host)?);
    // SAFETY: the buffer fits the memory from `START`, and the host touches only what is mapped, while the device is idle.
    unsafe {
        let memory = rig.own("vkAllocateMemory", || rig.allocate_memory(&info, None))?;
        let bind = [vk::BindBufferMemoryInfo::default().buffer(*buffer).memory(*memory).memory_offset(START)];
        rig.call("vkBindBufferMemory2", || rig.bind_buffer_memory2(&bind))?;
        let address = rig.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(*buffer));
        let map = || {
            let start =
                rig.call("vkMapMemory", || rig.map_memory(*memory, START, vk::WHOLE_SIZE, Default::default()))?;
            anyhow::Ok(std::slice::from_raw_parts_mut(start.cast::<u32>(), CELLS as usize))
        };
        let range = |size| [vk::MappedMemoryRange::default().memory(*memory).offset(START).size(size)];
        map()?.fill(5);
        rig.call("vkFlushMappedMemoryRanges", || rig.flush_mapped_memory_ranges(&range(needs.size)))?;
        rig.unmap_memory(*memory);
        let step = StepConstants { address, count: CELLS, key: 1 };
        rig.run(|commands| commands.launch(&rig.kernel, step.shape(), &step.args()))?;
        let cells = map()?;
        rig.call("vkInvalidateMappedMemoryRanges", || rig.invalidate_mapped_memory_ranges(&range(vk::WHOLE_SIZE)))?;
        expect_same("cells", cells, &stepped(5, CELLS as usize, [1]))
    }
}
