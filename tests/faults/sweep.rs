//! Makes each call that a clean run makes fail in turn.
//!
//! The program must then either get the right results, or an error that its command may return. Unless the device is
//! lost, it may try the command again and finish, or give up and destroy everything. `scripts/full/faults` fails every
//! occurrence of each call; by default the first few and the last are enough.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::num::NonZero;

use anyhow::{Context, Result, anyhow, ensure};
use ash::nvx::image_view_handle;
use cudarc::driver::sys::CUresult;
use cuvee_client::vk::{self, Result as Code};
use cuvee_client::{Api, Batch, Buffer, Commands, Device, DeviceOptions, Function, Place, result_of};

use crate::codes;
use crate::fake::journal::{self, Fault};
use crate::fake::{self, COPIES, Machine, vulkan};
use crate::rig::{self, Cells, ONE_THREAD, PATIENCE};

crate::tests! {
    cuda_calls_fail_cleanly_on_softcuda = cuda_calls: Machine::SOFT,
    cuda_calls_fail_cleanly_behind_a_cpu_driver = cuda_calls: Machine::CONTAINER,
    cuda_calls_fail_cleanly_on_a_gpu = cuda_calls: Machine::GPU_NVX,
    vulkan_calls_fail_cleanly_on_a_cpu_driver = vulkan_calls: Machine::CONTAINER,
    vulkan_calls_fail_cleanly_on_a_gpu = vulkan_calls: Machine::GPU_NVX,
    calls_for_shaders_fail_cleanly: Machine::RADEON.newest(),
    a_lack_of_descriptors_fails_cleanly: Machine::GPU,
    a_lack_of_mappings_fails_cleanly: Machine::CONTAINER,
    the_traces_own_calls_fail_cleanly: Machine::GPU_NVX,
    calls_for_image_handles_fail_cleanly_on_softcuda: Machine::SOFT,
    calls_for_image_handles_fail_cleanly_on_a_gpu: Machine::GPU,
}

/// A code that no header has, as a newer driver might return.
const UNKNOWN_CODE: i32 = 987_654;
/// The codes of a refusal. Each command has its own among them.
const REFUSED: &[Code] = &[Code::ERROR_INITIALIZATION_FAILED, Code::ERROR_UNKNOWN];
const FIRST_FEW: usize = 3;

fn cuda_calls() -> Result<()> {
    let codes = [CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32, UNKNOWN_CODE];
    sweep(
        LAUNCHES,
        |name| name.starts_with("cu") && !name.starts_with("cuvee"),
        &codes,
        "cuGraphExecKernelNodeSetParams_v2",
    )
}

fn vulkan_calls() -> Result<()> {
    let codes = [Code::ERROR_OUT_OF_HOST_MEMORY.as_raw(), Code::ERROR_OUT_OF_DEVICE_MEMORY.as_raw()];
    sweep(LAUNCHES, |name| name.starts_with("vk") && vulkan::can_fail(name), &codes, "vkSignalSemaphore")
}

fn calls_for_shaders_fail_cleanly() -> Result<()> {
    let codes = [Code::ERROR_OUT_OF_HOST_MEMORY.as_raw(), Code::ERROR_OUT_OF_DEVICE_MEMORY.as_raw()];
    let is_wanted = |name: &str| {
        ["Shader", "Pipeline", "Buffer", "Memory"].iter().any(|part| name.contains(part)) && vulkan::can_fail(name)
    };
    sweep(SHADERS, is_wanted, &codes, "vkCreateComputePipelines")
}

/// The commands that make these calls for the program may not return their codes.
fn a_lack_of_descriptors_fails_cleanly() -> Result<()> {
    let codes = [Code::ERROR_TOO_MANY_OBJECTS.as_raw(); 2];
    sweep(LAUNCHES, |name| name.ends_with("Fd"), &codes, "vkGetSemaphoreFd")?;
    sweep(IMAGES, |name| name.ends_with("Fd"), &codes, "vkGetMemoryFd")
}

fn a_lack_of_mappings_fails_cleanly() -> Result<()> {
    sweep(LAUNCHES, |name| name == "vkMapMemory", &[Code::ERROR_MEMORY_MAP_FAILED.as_raw(); 2], "vkMapMemory")
}

fn the_traces_own_calls_fail_cleanly() -> Result<()> {
    fake::set("CUVEE_TRACE", rig::NOWHERE);
    sweep(LAUNCHES, |name| name.starts_with("cuEvent"), &[UNKNOWN_CODE; 2], "cuEventElapsedTime")?;
    let is_for_timing = |name: &str| name.contains("Calibrated") || name.contains("Query") && vulkan::can_fail(name);
    sweep(LAUNCHES, is_for_timing, &[Code::ERROR_OUT_OF_HOST_MEMORY.as_raw(); 2], "vkGetCalibratedTimestampsEXT")
}

fn calls_for_image_handles_fail_cleanly_on_softcuda() -> Result<()> {
    let is_wanted = |name: &str| ["Array", "Object", "Register"].iter().any(|part| name.contains(part));
    sweep(IMAGES, is_wanted, &[UNKNOWN_CODE; 2], "cuTexObjectCreate")
}

fn calls_for_image_handles_fail_cleanly_on_a_gpu() -> Result<()> {
    const PARTS: [&str; 7] = ["Array", "Object", "ExternalMemory", "cuMemAlloc", "Async", "cuStream", "cuModule"];
    let is_wanted = |name: &str| PARTS.iter().any(|part| name.contains(part));
    sweep(IMAGES, is_wanted, &[UNKNOWN_CODE; 2], "cuImportExternalMemory")?;
    let is_wanted =
        |name: &str| ["Image", "Sampler", "Memory"].iter().any(|part| name.contains(part)) && vulkan::can_fail(name);
    sweep(IMAGES, is_wanted, &[Code::ERROR_OUT_OF_HOST_MEMORY.as_raw(); 2], "vkGetMemoryFd")
}

/// What the program does, and the extensions that it needs for that.
type Work = (fn(&Program, &Device) -> Result<()>, &'static [&'static CStr]);

const LAUNCHES: Work = (Program::launch, &[]);
const SHADERS: Work = (Program::dispatch, &[]);
const IMAGES: Work = (Program::take_image_handles, &[image_view_handle::NAME]);

/// The clean run must make the call `landmark`, which shows that it gets as far as it is meant to.
fn sweep(work: Work, is_wanted: fn(&str) -> bool, codes: &[i32], landmark: &str) -> Result<()> {
    // A CUDA driver starts once in a process. `startup` covers those calls.
    drop(rig::adapter()?.layer_status()?);
    journal::take();
    rig::checked(|| Program::new(work, None, false).run()).context("with no fault")?;
    let mut counts = BTreeMap::<_, usize>::new();
    journal::take()
        .iter()
        .filter(|call| is_wanted(call.name))
        .for_each(|call| *counts.entry(call.name).or_default() += 1);
    ensure!(counts.contains_key(landmark), "the clean run never calls {landmark}");

    let is_exhaustive = crate::is_exhaustive();
    let (mut failures, mut runs) = (Vec::new(), 0);
    for (&name, &count) in &counts {
        for after in (0..count).filter(|&after| is_exhaustive || after < FIRST_FEW || after == count - 1) {
            let codes = if is_exhaustive { codes } else { &codes[after % 2..][..1] };
            for fault in codes.iter().map(|&code| Fault { name, after, code }) {
                eprintln!("{fault}");
                runs += 1;
                failures.extend(survive(work, fault).err().map(|error| format!("when {fault}: {error:#}")));
            }
        }
    }
    eprintln!("{runs} faults in {} functions", counts.len());
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn survive(work: Work, fault: Fault) -> Result<()> {
    for gives_up in [false, true] {
        let program = Program::new(work, Some(fault), gives_up);
        journal::arm(Some(fault));
        let outcome =
            rig::checked(|| program.run().or_else(|error| if program.has_stopped.get() { Ok(()) } else { Err(error) }));
        journal::arm(None);
        journal::take();
        outcome.context(if gives_up { "giving up" } else { "trying again" })?;
        if !program.has_retried.get() {
            break;
        }
    }
    Ok(())
}

struct Program {
    work: Work,
    fault: Option<Fault>,
    gives_up: bool,
    has_retried: Cell<bool>,
    /// It has ended early, for a good reason.
    has_stopped: Cell<bool>,
    /// Memory that it frees when something fails, as a program that is short of it would.
    spare: RefCell<Vec<Buffer>>,
}

/// Waits for the queue before anything that was declared earlier is destroyed.
struct Idle<'a>(&'a Device);

impl Drop for Idle<'_> {
    fn drop(&mut self) {
        // Only one call fails, but it may be this one.
        let _ = self.0.wait_idle().or_else(|_| self.0.wait_idle());
    }
}

impl Program {
    fn new(work: Work, fault: Option<Fault>, gives_up: bool) -> Self {
        Self { work, fault, gives_up, has_retried: false.into(), has_stopped: false.into(), spare: RefCell::default() }
    }

    fn run(&self) -> Result<()> {
        let (work, extensions) = self.work;
        let device = self.step(&[Code::ERROR_EXTENSION_NOT_PRESENT], || open(extensions));
        let outcome = device.and_then(|device| work(self, &device));
        self.spare.take();
        outcome
    }

    fn launch(&self, device: &Device) -> Result<()> {
        const LOST: &[Code] = &[Code::ERROR_DEVICE_LOST];

        // Memory from before the first kernel is shared then, and later memory at once.
        let cells = self.step(&[], || Cells::new(device))?;
        let spare = self.step(&[], || Ok([device.buffer(64, Place::Device)?, device.buffer(64, Place::Device)?]))?;
        self.spare.replace(spare.into());
        let module = self.step(REFUSED, || device.module(COPIES.ptx.as_bytes()))?;
        let module = self.step(REFUSED, || device.module(&module.cache()?))?;
        let kernels = self.step(REFUSED, || Ok([module.function("copy")?, module.function("copy_by_local")?]))?;
        let counts = self.step(&[], || device.buffer_from(&[u32::MAX; 2], Place::Host))?;

        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::OCCLUSION).query_count(1);
        // SAFETY: the create info is valid.
        let queries =
            self.step(&[], || device.own("vkCreateQueryPool", || unsafe { device.create_query_pool(&info, None) }))?;
        let (commands, fence, done) =
            self.step(&[], || Ok((device.commands()?, device.fence()?, device.binary_semaphore()?)))?;
        let (queue, _idle) = (device.queue(), Idle(device));

        // Launches that cannot overlap, as on softcuda, get a graph the second time and update it the third.
        for round in 0..if fake::machine().is_soft { 3 } else { 2 } {
            self.step(REFUSED, || {
                commands.reset(vk::CommandBufferResetFlags::empty())?;
                commands.record(vk::CommandBufferUsageFlags::empty(), |commands| {
                    record(commands, &cells, &kernels, round);
                    count_around_a_launch(commands, *queries, &counts, || cells.chain(commands, &kernels[1], 5..6));
                })
            })?;
            self.step(LOST, || match round {
                0 => queue.submit(&[Batch::of(&commands)], Some(&fence)),
                _ => queue
                    .submit2(&[Batch::of(&commands).signal(&done, 0), Batch::default().wait(&done, 0)], Some(&fence)),
            })?;
            self.step(LOST, || fence.wait(PATIENCE))?;
            self.step(&[], || fence.reset())?;
            cells.expect(6)?;
            let counted = counts.read::<u32>()?;
            ensure!(counted == [0, 1], "the query's count and availability are {counted:?}");
        }
        Ok(())
    }

    /// Between them, these kernels need every kind of buffer: for variables, large arguments, reports and shared memory.
    fn dispatch(&self, device: &Device) -> Result<()> {
        let cells = self.step(&[], || Cells::new(device))?;
        let module = self.step(REFUSED, || device.module(include_bytes!("kernels/needy.ptx")))?;
        let (kernel, commands) =
            (self.step(REFUSED, || module.function("copy_with_needs"))?, self.step(&[], || device.commands())?);
        let (_idle, arguments) = (Idle(device), [cells.arguments(0).packed(), &[0; 1024]].concat());
        self.step(REFUSED, || {
            commands.reset(vk::CommandBufferResetFlags::empty())?;
            let launch = |commands: &Commands| commands.launch_packed(&kernel, ONE_THREAD.shared(64 << 10), &arguments);
            commands.record(vk::CommandBufferUsageFlags::empty(), launch)
        })?;
        self.step(&[], || device.queue().execute(&commands))?;
        cells.expect(1)
    }

    fn take_image_handles(&self, device: &Device) -> Result<()> {
        let format = vk::Format::B8G8R8A8_UNORM;
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(format)
            .extent(vk::Extent3D { width: 16, height: 16, depth: 1 })
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::SAMPLED | vk::ImageUsageFlags::STORAGE);
        let whole =
            vk::ImageSubresourceRange::default().aspect_mask(vk::ImageAspectFlags::COLOR).level_count(1).layer_count(1);
        let handles = image_view_handle::Device::new(&device.adapter().instance, device);
        // SAFETY: this makes, binds and views an image in the usual way, and each object outlives its use.
        unsafe {
            let image = self.step(&[], || device.own("vkCreateImage", || device.create_image(&info, None)))?;
            let needs = device.get_image_memory_requirements(*image);
            let kind = device.memory_type(needs.memory_type_bits, Place::Device)?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(kind);
            let memory = self.step(&[], || device.memory_from(&info))?;
            self.step(&[], || {
                device.call("vkBindImageMemory", || device.bind_image_memory(*image, memory.handle(), 0))
            })?;
            let info =
                vk::ImageViewCreateInfo::default().image(*image).view_type(vk::ImageViewType::TYPE_2D).format(format);
            let view = self.step(&[], || {
                device.own("vkCreateImageView", || device.create_image_view(&info.subresource_range(whole), None))
            })?;
            let sampler =
                self.step(&[], || device.own("vkCreateSampler", || device.create_sampler(&Default::default(), None)))?;

            let info = vk::ImageViewHandleInfoNVX::default().image_view(*view);
            let surface = info.descriptor_type(vk::DescriptorType::STORAGE_IMAGE);
            for info in [surface, info.descriptor_type(vk::DescriptorType::COMBINED_IMAGE_SAMPLER).sampler(*sampler)] {
                // The command has no code: it gives 0, and a message.
                let get = || NonZero::new((handles.fp().get_image_view_handle_nvx)(device.handle(), &info));
                self.step(&[], || {
                    device.call("vkGetImageViewHandleNVX", || get().ok_or(Code::ERROR_OUT_OF_HOST_MEMORY))
                })?;
            }
        }
        self.step(REFUSED, || device.module(fake::IMAGES.ptx.as_bytes())).map(drop)
    }

    /// Makes one of the program's calls. Its code must be listed for the command, and be a lack of memory or in `others`.
    fn step<T>(&self, others: &[Code], call: impl Fn() -> Result<T>) -> Result<T> {
        let error = match call() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Some(fault) = self.fault.filter(|_| journal::has_failed()) else { return Err(error) };
        let (code, text) = (result_of(&error), format!("{error:#}"));
        let is_unshared = text.contains("CUDA cannot reach") || text.contains("cannot be shared with CUDA");
        let is_lack_of_memory = [
            CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32,
            Code::ERROR_OUT_OF_HOST_MEMORY.as_raw(),
            Code::ERROR_OUT_OF_DEVICE_MEMORY.as_raw(),
        ]
        .contains(&fault.code);
        let is_allowed = match code {
            Some(Code::ERROR_OUT_OF_HOST_MEMORY | Code::ERROR_OUT_OF_DEVICE_MEMORY) => true,
            // A lack of memory must not look like a bad module, which a program would not try again.
            Some(code) if REFUSED.contains(&code) && is_lack_of_memory && !is_unshared => false,
            Some(Code::ERROR_MEMORY_MAP_FAILED) => true,
            code => code.is_some_and(|code| others.contains(&code)),
        };
        ensure!(is_allowed, "the error is wrong: {text}");
        // Where the driver itself answers the program's command with a code that it may not, the layer is not to blame.
        let is_drivers_own = text.contains(&format!("{} returned {:?}", fault.name, Code::from_raw(fault.code)));
        // Listing devices has no name in the client's errors, and asking for a handle has no code.
        if !is_drivers_own && text.contains(" returned ") && !text.contains("vkGetImageViewHandleNVX") {
            codes::expect_listed(&error)?;
        }
        ensure!(fault.name.starts_with("vk") || text.contains(fault.name), "the error does not name the call: {text}");

        if self.gives_up || is_unshared || code == Some(Code::ERROR_DEVICE_LOST) {
            self.has_stopped.set(true);
            return Err(error);
        }
        self.has_retried.set(true);
        self.spare.take();
        call().with_context(|| format!("after {text}, a second try failed too"))
    }
}

fn open(extensions: &[&'static CStr]) -> Result<Device> {
    let adapter = rig::adapter()?;
    let status = adapter.layer_status()?.context("the layer is not loaded")?;
    if !adapter.offers_api(Api::Nv) {
        return Err(anyhow!(Code::ERROR_EXTENSION_NOT_PRESENT).context(status.detail));
    }
    ensure!(adapter.offers(ash::khr::maintenance1::NAME), "the driver's own extensions are missing from the list");
    adapter.open(&DeviceOptions { extensions: extensions.into(), ..DeviceOptions::new(Api::Nv) })
}

/// Takes the word to cell 5: by a graph of two wide stages, a transfer, a launch that can stay in band, and a transfer.
/// Each round's graph has the same shape, and another grid.
fn record(commands: &Commands, cells: &Cells, [copy, copy_by_local]: &[Function; 2], round: u32) {
    for from in 0..2 {
        commands.launch(copy_by_local, ONE_THREAD, &cells.arguments(from));
        for beside in 0..3 {
            commands.launch(
                copy,
                cuvee_client::Shape::new(1 + round, 1),
                &cells.arguments(100 + 8 * from + 2 * beside),
            );
        }
        commands.barrier();
    }
    cells.transfer(commands, 2);
    cells.chain(commands, copy, 3..4);
    cells.transfer(commands, 4);
}

/// A query that spans a cut takes a hidden query, a staging buffer and a hop through the host.
fn count_around_a_launch(commands: &Commands, queries: vk::QueryPool, counts: &Buffer, launch: impl FnOnce()) {
    let (device, handle) = (commands.device(), commands.handle());
    let flags = vk::QueryResultFlags::WAIT | vk::QueryResultFlags::WITH_AVAILABILITY;
    // SAFETY: the buffer is recording, the pool has one query, and `counts` has room for its two words.
    unsafe {
        device.cmd_reset_query_pool(handle, queries, 0, 1);
        device.cmd_begin_query(handle, queries, 0, vk::QueryControlFlags::empty());
        launch();
        device.cmd_end_query(handle, queries, 0);
        device.cmd_copy_query_pool_results(handle, queries, 0, 1, counts.handle(), 0, 8, flags);
    }
}
