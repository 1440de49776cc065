//! Memory that the program shares or places itself. A kernel reaches it, or the program is told why not.

use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};

use ash::{ext, khr};
use cuvee_client::vk::ExternalMemoryHandleTypeFlags as HandleType;
use cuvee_client::{DeviceOptions, Memory, Owned, result_of};

use super::prelude::*;
use crate::support::chain::Pages;
use crate::support::cuda::Cuda;

pub const CASES: &[Case] = &[
    case!(host_pointer_works_or_says_why, Plain, "Imported host memory, which Wine uses for 32-bit programs."),
    case!(exportable_memory_works_or_says_why, Plain, "Memory that the program itself exports as a file descriptor."),
    case!(imported_descriptor_works_or_says_why, Plain, "Memory that is imported from a file descriptor."),
    case!(
        failed_import_leaks_no_descriptor,
        Layer,
        "A refused import leaves the caller's file open, and opens no other."
    )
    .unvalidated(),
    case!(sparse_buffer_works_or_says_why, Plain, "A buffer whose memory is bound with vkQueueBindSparse."),
];

/// A multiple of every page size, and of every alignment for imports.
const SIZE: u64 = 2 << 20;

/// Checks that kernels reach the buffer that `make` makes. If Cuvee says why not, naming `subject`, that is a refusal.
fn works_or_says_why(
    cx: &Context,
    rig: &Rig,
    subject: &str,
    make: impl FnOnce() -> Result<(vk::Buffer, u64)>,
) -> Result<()> {
    let out = rig.cells()?;
    let recorded = make().and_then(|(buffer, address)| {
        let step = StepConstants { address, count: CELLS, key: 1 };
        let commands = rig.record(|commands| {
            // SAFETY: the buffer is alive, bound, and larger than `out`.
            unsafe { rig.cmd_fill_buffer(commands.handle(), buffer, 0, out.size(), 0) };
            commands.barrier();
            commands.launch(&rig.kernel, step.shape(), &step.args());
            commands.barrier();
            // SAFETY: as above.
            unsafe {
                rig.cmd_copy_buffer(
                    commands.handle(),
                    buffer,
                    out.handle(),
                    &[vk::BufferCopy::default().size(out.size())],
                )
            };
        })?;
        Ok((commands, address))
    });
    if let Some(message) = cx.take_messages().into_iter().find(|message| mentions(&message.text, subject))
        && cx.target != Target::Native
        && recorded.as_ref().err().is_none_or(|error| result_of(error).is_some())
    {
        return Err(refused(message.text));
    }
    let (commands, address) = recorded?;
    // A launch on an address that CUDA lacks would be a stray access on a GPU, so it is not even tried.
    if cx.target == Target::Cuda {
        ensure!(Cuda::open(cx.target)?.knows(address)?, "CUDA has no memory at {address:#x}, and no message says why");
    }
    rig.queue().execute(&commands)?;
    expect_steps(&out, [1])
}

/// Like `works_or_says_why`, for a buffer in the memory that `allocate` makes from the allowed memory types.
fn check_external(
    cx: &Context,
    rig: &Rig,
    kind: HandleType,
    allocate: impl FnOnce(u32) -> Result<Memory>,
) -> Result<()> {
    let mut kept = None;
    works_or_says_why(cx, rig, "import|export|external", || {
        let handle = external_buffer(rig, kind)?;
        let memory = allocate(rig.buffer_needs(*handle).memory_type_bits)?;
        let buffer = kept.insert(memory.bind(handle, 0, SIZE)?);
        Ok((buffer.handle(), buffer.address()))
    })
}

fn external_buffer(device: &Device, kind: HandleType) -> Result<Owned<vk::Buffer>> {
    let (adapter, mut properties) = (device.adapter(), vk::ExternalBufferProperties::default());
    let query = vk::PhysicalDeviceExternalBufferInfo::default().usage(Buffer::info(SIZE).usage).handle_type(kind);
    // SAFETY: a plain query.
    unsafe { adapter.instance.get_physical_device_external_buffer_properties(adapter.handle, &query, &mut properties) };
    let features = properties.external_memory_properties.external_memory_features;
    require(
        features.contains(vk::ExternalMemoryFeatureFlags::IMPORTABLE),
        format_args!("buffers cannot use {kind:?}"),
    )?;
    device.unbound_buffer(
        &Buffer::info(SIZE).push_next(&mut vk::ExternalMemoryBufferCreateInfo::default().handle_types(kind)),
    )
}

fn allocate(
    device: &Device,
    allowed: u32,
    place: Place,
    more: &mut impl vk::ExtendsMemoryAllocateInfo,
) -> Result<Memory> {
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let info =
        vk::MemoryAllocateInfo::default().allocation_size(SIZE).memory_type_index(device.memory_type(allowed, place)?);
    device.memory_from(&info.push_next(&mut flags).push_next(more))
}

fn host_pointer_works_or_says_why(cx: &Context) -> Result<()> {
    let (pages, kind) = (Pages::new(2 * SIZE as usize)?, HandleType::HOST_ALLOCATION_EXT);
    let pointer = pages.start().map_addr(|address| address.next_multiple_of(SIZE as usize));
    let rig = cx.rig_with(&cx.device_options().extension(ext::external_memory_host::NAME))?;
    let extension = ext::external_memory_host::Device::new(&rig.adapter().instance, &rig);
    let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
    // SAFETY: the pointer leads to `SIZE` bytes of our own pages.
    unsafe { (extension.fp().get_memory_host_pointer_properties_ext)(rig.handle(), kind, pointer, &mut properties) }
        .result()?;
    let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(kind).host_pointer(pointer);
    check_external(cx, &rig, kind, |allowed| {
        allocate(&rig, allowed & properties.memory_type_bits, Place::Host, &mut import)
    })
}

fn rig_with_descriptors(cx: &Context) -> Result<Rig> {
    cx.rig_with(&cx.device_options().extension(khr::external_memory_fd::NAME))
}

/// Exportable memory, and a descriptor of it.
fn export(device: &Device, allowed: u32) -> Result<(Memory, OwnedFd)> {
    let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(HandleType::OPAQUE_FD);
    let memory = allocate(device, allowed, Place::Device, &mut export)?;
    let info = vk::MemoryGetFdInfoKHR::default().memory(memory.handle()).handle_type(HandleType::OPAQUE_FD);
    let extension = khr::external_memory_fd::Device::new(&device.adapter().instance, device);
    // SAFETY: the memory is exportable, and the descriptor that comes back is ours.
    Ok((
        memory,
        device.call("vkGetMemoryFdKHR", || unsafe {
            extension.get_memory_fd(&info).map(|fd| OwnedFd::from_raw_fd(fd))
        })?,
    ))
}

fn import(device: &Device, allowed: u32, file: &impl AsRawFd) -> Result<Memory> {
    let mut import = vk::ImportMemoryFdInfoKHR::default().handle_type(HandleType::OPAQUE_FD).fd(file.as_raw_fd());
    allocate(device, allowed, Place::Device, &mut import)
}

fn exportable_memory_works_or_says_why(cx: &Context) -> Result<()> {
    let rig = rig_with_descriptors(cx)?;
    check_external(cx, &rig, HandleType::OPAQUE_FD, |allowed| Ok(export(&rig, allowed)?.0))
}

fn imported_descriptor_works_or_says_why(cx: &Context) -> Result<()> {
    let rig = rig_with_descriptors(cx)?;
    check_external(cx, &rig, HandleType::OPAQUE_FD, |allowed| {
        let (_exported, file) = export(&rig, allowed)?;
        // A successful import takes the descriptor.
        import(&rig, allowed, &file).inspect(|_| _ = file.into_raw_fd())
    })
}

fn failed_import_leaks_no_descriptor(cx: &Context) -> Result<()> {
    let rig = rig_with_descriptors(cx)?;
    let allowed = rig.buffer_needs(*external_buffer(&rig, HandleType::OPAQUE_FD)?).memory_type_bits;
    let file = tempfile::tempfile()?;
    let before = process::Usage::now()?.files;
    let is_refused = import(&rig, allowed, &file).is_err();
    cx.take_messages();
    let after = process::Usage::now()?.files;
    if !is_refused || file.metadata().is_err() {
        // Closing it a second time would end the process.
        std::mem::forget(file);
        return Err(skip("the driver takes the descriptor, even of an empty file"));
    }
    expect_eq("the number of open files", after, before)
}

fn sparse_buffer_works_or_says_why(cx: &Context) -> Result<()> {
    require(cx.adapter()?.core_features().sparse_binding == vk::TRUE, "the device lacks sparse binding")?;
    let features = vk::PhysicalDeviceFeatures::default().sparse_binding(true);
    let rig = cx.rig_with(&DeviceOptions { features, ..cx.device_options() })?;
    let flags = rig.adapter().families[rig.queue().family() as usize].queue_flags;
    require(flags.contains(vk::QueueFlags::SPARSE_BINDING), "the first queue cannot bind sparse memory")?;
    let mut kept = None;
    works_or_says_why(cx, &rig, "sparse", || {
        let buffer = rig.unbound_buffer(&Buffer::info(SIZE).flags(vk::BufferCreateFlags::SPARSE_BINDING))?;
        let memory =
            rig.memory(2 * SIZE, rig.memory_type(rig.buffer_needs(*buffer).memory_type_bits, Place::Device)?)?;
        let (handle, fence) = (*buffer, rig.fence()?);
        let binds = [vk::SparseMemoryBind::default().size(SIZE).memory(memory.handle()).memory_offset(SIZE)];
        let buffers = [vk::SparseBufferMemoryBindInfo::default().buffer(handle).binds(&binds)];
        let infos = [vk::BindSparseInfo::default().buffer_binds(&buffers)];
        kept = Some((buffer, memory));
        // SAFETY: the queue is locked, and the range is inside both the buffer and the memory.
        rig.queue().call("vkQueueBindSparse", |queue| unsafe { rig.queue_bind_sparse(queue, &infos, *fence) })?;
        fence.wait(PATIENCE)?;
        // SAFETY: the buffer has the usage.
        Ok((handle, unsafe { rig.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(handle)) }))
    })
}
