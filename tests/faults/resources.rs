//! A game's kinds of resources, under validation. Each program is valid without Cuvee, and what Cuvee makes of it to
//! share memory with CUDA must be valid too.

use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use ash::khr::external_memory_fd;
use ash::nvx::image_view_handle;
use cuvee_client::vk::{self, ExternalMemoryHandleTypeFlags as HandleType, ImageLayout as Layout};
use cuvee_client::{Api, Buffer, Device, DeviceOptions, InstanceOptions, Memory, Owned, Place};

use crate::fake::{COPIES, Machine};
use crate::rig::{self, Cells, Cuvee, PATIENCE, WORD};

/// Each kind on a GeForce under `auto`, and on the `cuda` route, where the image handles are Cuvee's.
const AUTO: Machine = Machine::GEFORCE.validated();
const CUDA: Machine = Machine::GPU.validated();

crate::tests! {
    a_preinitialised_image_is_valid_under_auto = preinitialised_alone: AUTO,
    a_preinitialised_image_is_valid_on_cuda = preinitialised_alone: CUDA,
    a_preinitialised_image_is_valid_on_softcuda = preinitialised_alone: Machine::SOFT.validated(),
    a_preinitialised_image_in_addressable_memory_is_valid_under_auto = preinitialised_with_addresses: AUTO,
    a_preinitialised_image_in_addressable_memory_is_valid_on_cuda = preinitialised_with_addresses: CUDA,
    a_preinitialised_attachment_in_plain_memory_is_valid = preinitialised_attachment: AUTO,
    a_preinitialised_image_may_leave_its_layout_by_any_command = other_transitions: AUTO,
    a_sparse_buffer_is_valid_under_auto = sparse_buffer: AUTO,
    a_sparse_buffer_is_valid_on_cuda = sparse_buffer: CUDA,
    a_sparse_image_is_valid_under_auto = sparse_images: AUTO,
    a_sparse_image_is_valid_on_cuda = sparse_images: CUDA,
    shared_resources_are_valid_under_auto = shared: AUTO,
    shared_resources_are_valid_on_cuda = shared: CUDA,
    dedicated_resources_are_valid_under_auto = dedicated: AUTO,
    dedicated_resources_are_valid_on_cuda = dedicated: CUDA,
    resources_that_share_an_allocation_are_valid_under_auto = suballocated: AUTO,
    resources_that_share_an_allocation_are_valid_on_cuda = suballocated: CUDA,
    every_kind_is_valid_on_nvk = every_kind: Machine::NVK.validated(),
    every_kind_is_valid_under_wsl2 = every_kind: Machine::WSL2.validated(),
}

const SIDE: u32 = 256;
const BYTES: u64 = 4 * SIDE as u64 * SIDE as u64;
const COLOR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;
const WHOLE: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: COLOR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};

/// A square colour image that kernels could use.
pub fn image_info<'a>() -> vk::ImageCreateInfo<'a> {
    use vk::ImageUsageFlags as Usage;
    vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R32_UINT)
        .extent(vk::Extent3D { width: SIDE, height: SIDE, depth: 1 })
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(Usage::SAMPLED | Usage::STORAGE | Usage::TRANSFER_SRC | Usage::TRANSFER_DST)
}

fn unbound_image(device: &Device, info: &vk::ImageCreateInfo) -> Result<(Owned<vk::Image>, vk::MemoryRequirements)> {
    // SAFETY: the callers describe an image that lavapipe can make.
    let image = device.own("vkCreateImage", || unsafe { device.create_image(info, None) })?;
    // SAFETY: a plain query.
    let needs = unsafe { device.get_image_memory_requirements(*image) };
    Ok((image, needs))
}

/// An image of [`image_info`]'s size and format, with its memory.
pub struct Image {
    handle: Owned<vk::Image>,
    memory: Memory,
}

impl Image {
    pub fn new(
        device: &Device,
        info: &vk::ImageCreateInfo,
        allocate: impl FnOnce(vk::MemoryRequirements) -> Result<Memory>,
    ) -> Result<Self> {
        let (handle, needs) = unbound_image(device, info)?;
        Self::bind(handle, allocate(needs)?, 0)
    }

    fn bind(handle: Owned<vk::Image>, memory: Memory, offset: u64) -> Result<Self> {
        let device = handle.device();
        // SAFETY: the image is unbound, and the callers make room for it at this offset.
        device.call("vkBindImageMemory", || unsafe { device.bind_image_memory(*handle, memory.handle(), offset) })?;
        Ok(Self { handle, memory })
    }

    pub fn view(&self) -> Result<Owned<vk::ImageView>> {
        let info = vk::ImageViewCreateInfo::default().image(*self.handle).view_type(vk::ImageViewType::TYPE_2D);
        let (device, info) = (self.handle.device(), info.format(image_info().format).subresource_range(WHOLE));
        // SAFETY: the image is bound, and the view has its format.
        device.own("vkCreateImageView", || unsafe { device.create_image_view(&info, None) })
    }

    /// Checks that each texel is the word. An image whose layout is undefined is cleared to that first.
    fn expect_word(&self, layout: Layout) -> Result<()> {
        let (device, image) = (self.handle.device(), *self.handle);
        let texels = device.buffer(BYTES, Place::Host)?;
        let barrier = vk::ImageMemoryBarrier::default().image(image).subresource_range(WHOLE).old_layout(layout);
        let barrier = barrier.new_layout(Layout::GENERAL).dst_access_mask(vk::AccessFlags::MEMORY_WRITE);
        let layers = vk::ImageSubresourceLayers::default().aspect_mask(COLOR).layer_count(1);
        let region = vk::BufferImageCopy::default().image_subresource(layers).image_extent(image_info().extent);
        let (all, word) = (vk::PipelineStageFlags::ALL_COMMANDS, vk::ClearColorValue { uint32: [WORD; 4] });
        // SAFETY: the image is in this layout and may be copied both ways, and the buffer has room for it.
        device.run(|commands| unsafe {
            device.cmd_pipeline_barrier(commands.handle(), all, all, Default::default(), &[], &[], &[barrier]);
            if layout == Layout::UNDEFINED {
                device.cmd_clear_color_image(commands.handle(), image, Layout::GENERAL, &word, &[WHOLE]);
            }
            commands.barrier();
            device.cmd_copy_image_to_buffer(commands.handle(), image, Layout::GENERAL, texels.handle(), &[region]);
        })?;
        ensure!(texels.read::<u32>()?.iter().all(|&texel| texel == WORD), "the image has lost its texels");
        Ok(())
    }
}

/// Host-visible memory, with a device address or without. `chained` goes into the allocate info too.
fn allocate(
    device: &Device,
    needs: vk::MemoryRequirements,
    has_address: bool,
    chained: &mut [&mut dyn vk::ExtendsMemoryAllocateInfo],
) -> Result<Memory> {
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let kind = device.memory_type(needs.memory_type_bits, Place::Host)?;
    let mut info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(kind);
    if has_address {
        info = info.push_next(&mut flags);
    }
    device.memory_from(&chained.iter_mut().fold(info, |info, next| info.push_next(*next)))
}

fn bind_sparse(device: &Device, info: vk::BindSparseInfo) -> Result<()> {
    let fence = device.fence()?;
    // SAFETY: the queue can bind, and the callers bind whole blocks of live resources.
    device.queue().call("vkQueueBindSparse", |queue| unsafe { device.queue_bind_sparse(queue, &[info], *fence) })?;
    fence.wait(PATIENCE)
}

/// A sparse buffer over memory with a device address, as vkd3d-proton makes a reserved resource over a heap.
pub struct SparseBuffer {
    handle: Owned<vk::Buffer>,
    _memory: Memory,
}

impl SparseBuffer {
    pub fn new(device: &Device) -> Result<Self> {
        let handle = device.unbound_buffer(&Buffer::info(BYTES).flags(vk::BufferCreateFlags::SPARSE_BINDING))?;
        let needs = device.buffer_needs(*handle);
        let memory = allocate(device, needs, true, &mut [])?;
        let blocks = [vk::SparseMemoryBind::default().size(needs.size).memory(memory.handle())];
        let binds = [vk::SparseBufferMemoryBindInfo::default().buffer(*handle).binds(&blocks)];
        bind_sparse(device, vk::BindSparseInfo::default().buffer_binds(&binds))?;
        Ok(Self { handle, _memory: memory })
    }

    pub fn address(&self) -> u64 {
        let info = vk::BufferDeviceAddressInfo::default().buffer(*self.handle);
        // SAFETY: the buffer has the usage.
        unsafe { self.handle.device().get_buffer_device_address(&info) }
    }

    pub fn first_word(&self) -> Result<u32> {
        let device = self.handle.device();
        let (word, region) = (device.buffer(4, Place::Host)?, vk::BufferCopy::default().size(4));
        // SAFETY: both buffers are bound, and have a word.
        device.run(|commands| unsafe {
            device.cmd_copy_buffer(commands.handle(), *self.handle, word.handle(), &[region])
        })?;
        Ok(word.read()?[0])
    }
}

/// A buffer with a device address that the program exports itself.
pub fn shared_buffer(device: &Device, is_dedicated: bool) -> Result<Buffer> {
    let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HandleType::OPAQUE_FD);
    let handle = device.unbound_buffer(&Buffer::info(BYTES).push_next(&mut external))?;
    let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(HandleType::OPAQUE_FD);
    let mut dedicated = vk::MemoryDedicatedAllocateInfo::default();
    if is_dedicated {
        dedicated.buffer = *handle;
    }
    allocate(device, device.buffer_needs(*handle), true, &mut [&mut export, &mut dedicated])?.bind(handle, 0, BYTES)
}

/// Runs a game's `work` without Cuvee, to show that it is valid, and then between two launches with Cuvee.
fn play(work: fn(&Device) -> Result<()>) -> Result<()> {
    let features = vk::PhysicalDeviceFeatures::default().sparse_binding(true).sparse_residency_image2_d(true);
    let plain = DeviceOptions { features, ..Default::default() }.extension(external_memory_fd::NAME);
    let without = || work(&rig::adapter_for(Cuvee::Without, InstanceOptions::default())?.open(&plain)?);
    rig::checked(without).context("without Cuvee")?;

    // The engine has no name, since DXVK and vkd3d-proton would get a GeForce untouched.
    let device =
        rig::adapter()?.open(&DeviceOptions { api: Some(Api::Nvx), ..plain }.extension(image_view_handle::NAME))?;
    let ptx = [COPIES.ptx.as_bytes(), &[0]].concat();
    let (cells, kernel) = (Cells::new(&device)?, device.module(&ptx)?.function("copy_by_local")?);
    device.run(|commands| cells.chain(commands, &kernel, 0..1))?;
    work(&device)?;
    device.run(|commands| cells.chain(commands, &kernel, 1..2))?;
    cells.expect(2)
}

/// An image that the host has filled with the word. It has `more_usage` beside the usual.
fn preinitialised(device: &Device, has_address: bool, more_usage: vk::ImageUsageFlags) -> Result<Image> {
    let mut info = image_info().tiling(vk::ImageTiling::LINEAR).initial_layout(Layout::PREINITIALIZED);
    info.usage |= more_usage;
    let image = Image::new(device, &info, |needs| allocate(device, needs, has_address, &mut []))?;
    // SAFETY: the client has mapped the memory, which is at least this long, and the device is not using it.
    unsafe {
        device.unmap_memory(image.memory.handle());
        let texels = device.map_memory(image.memory.handle(), 0, vk::WHOLE_SIZE, Default::default())?;
        let words = device.get_image_memory_requirements(*image.handle).size as usize / 4;
        std::slice::from_raw_parts_mut(texels.cast::<u32>(), words).fill(WORD);
    }
    Ok(image)
}

fn preinitialised_alone() -> Result<()> {
    play(|device| preinitialised(device, false, Default::default())?.expect_word(Layout::PREINITIALIZED))
}

/// DXVK takes its mapped images from the same allocations as its buffers.
fn preinitialised_with_addresses() -> Result<()> {
    play(|device| preinitialised(device, true, Default::default())?.expect_word(Layout::PREINITIALIZED))
}

/// In memory with a device address such an image is still invalid, which the manual lists among the workarounds.
fn preinitialised_attachment() -> Result<()> {
    const USAGE: vk::ImageUsageFlags = vk::ImageUsageFlags::COLOR_ATTACHMENT;
    play(|device| preinitialised(device, false, USAGE)?.expect_word(Layout::PREINITIALIZED))
}

/// The three commands, beside `vkCmdPipelineBarrier`, that take an image out of its first layout.
fn other_transitions() -> Result<()> {
    play(|device| {
        for way in 0..3 {
            let image = preinitialised(device, true, Default::default())?;
            // SAFETY: the default description is valid.
            let event = device.own("vkCreateEvent", || unsafe { device.create_event(&Default::default(), None) })?;
            let (all, all2) = (vk::PipelineStageFlags::ALL_COMMANDS, vk::PipelineStageFlags2::ALL_COMMANDS);
            let barrier = vk::ImageMemoryBarrier::default().image(*image.handle).subresource_range(WHOLE);
            let barrier = barrier.old_layout(Layout::PREINITIALIZED).new_layout(Layout::GENERAL);
            let barrier2 = vk::ImageMemoryBarrier2::default().image(*image.handle).subresource_range(WHOLE);
            let barrier2 = barrier2.old_layout(Layout::PREINITIALIZED).new_layout(Layout::GENERAL);
            let barriers2 = [barrier2.src_stage_mask(all2).dst_stage_mask(all2)];
            let dependency = vk::DependencyInfo::default().image_memory_barriers(&barriers2);
            // SAFETY: the image is in that layout, and each wait matches the event's signal.
            device.run(|commands| unsafe {
                let commands = commands.handle();
                if way == 0 {
                    device.cmd_pipeline_barrier2(commands, &dependency);
                } else if way == 1 {
                    device.cmd_set_event(commands, *event, all);
                    device.cmd_wait_events(commands, &[*event], all, all, &[], &[], &[barrier]);
                } else {
                    device.cmd_set_event2(commands, *event, &dependency);
                    device.cmd_wait_events2(commands, &[*event], &[dependency]);
                }
            })?;
            image.expect_word(Layout::GENERAL)?;
        }
        Ok(())
    })
}

fn sparse_buffer() -> Result<()> {
    play(|device| {
        let sparse = SparseBuffer::new(device)?;
        // SAFETY: the buffer is bound, and has a word.
        device.run(|commands| unsafe { device.cmd_fill_buffer(commands.handle(), *sparse.handle, 0, 4, WORD) })?;
        ensure!(sparse.first_word()? == WORD);
        Ok(())
    })
}

/// Bound as opaque bytes and as tiles, each to memory with a device address and without.
fn sparse_images() -> Result<()> {
    play(|device| {
        for (by_tiles, has_address) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut flags = vk::ImageCreateFlags::SPARSE_BINDING;
            if by_tiles {
                flags |= vk::ImageCreateFlags::SPARSE_RESIDENCY;
            }
            let (handle, needs) = unbound_image(device, &image_info().flags(flags))?;
            // SAFETY: a plain query, which a program makes before it binds tiles.
            unsafe { device.get_image_sparse_memory_requirements(*handle) };
            let memory = allocate(device, needs, has_address, &mut [])?;
            let bytes = [vk::SparseMemoryBind::default().size(needs.size).memory(memory.handle())];
            let tiles = vk::SparseImageMemoryBind::default().extent(image_info().extent).memory(memory.handle());
            let tiles = [tiles.subresource(vk::ImageSubresource::default().aspect_mask(COLOR))];
            let opaque = [vk::SparseImageOpaqueMemoryBindInfo::default().image(*handle).binds(&bytes)];
            let tiled = [vk::SparseImageMemoryBindInfo::default().image(*handle).binds(&tiles)];
            let info = vk::BindSparseInfo::default();
            bind_sparse(device, if by_tiles { info.image_binds(&tiled) } else { info.image_opaque_binds(&opaque) })?;
            Image { handle, memory }.expect_word(Layout::UNDEFINED)?;
        }
        Ok(())
    })
}

fn export(device: &Device, memory: &Memory) -> Result<OwnedFd> {
    let info = vk::MemoryGetFdInfoKHR::default().memory(memory.handle()).handle_type(HandleType::OPAQUE_FD);
    let exporter = external_memory_fd::Device::new(&device.adapter().instance, device);
    // SAFETY: the memory is exportable, and the new descriptor is ours.
    Ok(unsafe { OwnedFd::from_raw_fd(exporter.get_memory_fd(&info)?) })
}

fn shared() -> Result<()> {
    play(|device| {
        for is_dedicated in [false, true] {
            let buffer = shared_buffer(device, is_dedicated)?;
            device.run(|commands| commands.fill(&buffer, WORD))?;
            export(device, buffer.memory())?;
            ensure!(buffer.read::<u32>()?.iter().all(|&word| word == WORD));

            let mut external = vk::ExternalMemoryImageCreateInfo::default().handle_types(HandleType::OPAQUE_FD);
            let (handle, needs) = unbound_image(device, &image_info().push_next(&mut external))?;
            let mut exportable = vk::ExportMemoryAllocateInfo::default().handle_types(HandleType::OPAQUE_FD);
            let mut dedicated = vk::MemoryDedicatedAllocateInfo::default();
            if is_dedicated {
                dedicated.image = *handle;
            }
            let image =
                Image::bind(handle, allocate(device, needs, false, &mut [&mut exportable, &mut dedicated])?, 0)?;
            image.expect_word(Layout::UNDEFINED)?;
            export(device, &image.memory)?;
        }
        Ok(())
    })
}

fn dedicated() -> Result<()> {
    play(|device| {
        for has_address in [false, true] {
            let (handle, needs) = unbound_image(device, &image_info())?;
            let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().image(*handle);
            let memory = allocate(device, needs, has_address, &mut [&mut dedicated])?;
            Image::bind(handle, memory, 0)?.expect_word(Layout::UNDEFINED)?;
        }
        let handle = device.unbound_buffer(&Buffer::info(BYTES))?;
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(*handle);
        let buffer =
            allocate(device, device.buffer_needs(*handle), true, &mut [&mut dedicated])?.bind(handle, 0, BYTES)?;
        device.run(|commands| commands.fill(&buffer, WORD))?;
        ensure!(buffer.read::<u32>()?.iter().all(|&word| word == WORD));
        Ok(())
    })
}

/// A heap with a buffer, a tiled image and a linear one in it.
fn suballocated() -> Result<()> {
    play(|device| {
        let heap = device.memory(8 * BYTES, device.memory_type(u32::MAX, Place::Host)?)?;
        let buffer = heap.buffer(0, BYTES)?;
        device.run(|commands| commands.fill(&buffer, !WORD))?;
        for (place, tiling) in [(2, vk::ImageTiling::OPTIMAL), (5, vk::ImageTiling::LINEAR)] {
            let (handle, _) = unbound_image(device, &image_info().tiling(tiling))?;
            Image::bind(handle, heap.clone(), place * BYTES)?.expect_word(Layout::UNDEFINED)?;
        }
        ensure!(buffer.read::<u32>()?.iter().all(|&word| word == !WORD), "an image has overwritten its neighbour");
        Ok(())
    })
}

fn every_kind() -> Result<()> {
    let kinds = [preinitialised_with_addresses, sparse_buffer, sparse_images, shared, dedicated, suballocated];
    kinds.into_iter().try_for_each(|kind| kind())
}
