//! The program that the tests play, and the checks that end each run of it.
//!
//! Its kernels copy a word from one cell of a buffer to the next, so the word gets to the end of a chain of launches
//! only if they all ran, and in order.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fs, mem};

use anyhow::{Context, Result, bail, ensure};
use cuvee_client::{
    Adapter, Api, Args, Batch, Buffer, Commands, Device, DeviceOptions, Fence, Function, Instance, InstanceOptions,
    LAYER_NAME, Messages, Module, Place, Shape, args, result_of, vk,
};
use cuvee_conform::VALIDATION_LAYER;

use crate::fake::{self, COPIES, Software, journal};
use crate::{codes, eventually};

pub const DRIVER: &str = "llvmpipe";
pub const ONE_THREAD: Shape = Shape { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
/// Longer than anything here takes on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// A file for a trace that nobody reads.
pub const NOWHERE: &str = "/dev/null";

pub const CELLS: usize = 2048;
pub const WORD: u32 = 0x00c0_ffee;

/// What every instance of this process has been told.
pub static MESSAGES: LazyLock<Arc<Messages>> = LazyLock::new(Arc::default);

/// Why a test cannot run here. It is then skipped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// A hang ends the process. A test that does many things calls this before each.
pub fn restart_clock(allowed: Duration) {
    // SAFETY: this only sets the process's timer.
    unsafe { libc::alarm(allowed.as_secs() as u32) };
}

/// Runs `body`, and fails if it hangs, breaks a rule of the fakes or of validation, or leaves an object, a descriptor or a thread.
pub fn checked<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    restart_clock(2 * PATIENCE);
    let before = descriptors();
    let result = body();
    let mut complaints = journal::take_complaints();
    let invalid = MESSAGES.take().into_iter().filter(|message| message.is_error() && message.id.starts_with("VUID"));
    complaints
        .extend(invalid.map(|message| format!("{}: {}", message.id, message.text.lines().next().unwrap_or_default())));
    complaints.dedup();
    if !complaints.is_empty() {
        let complaint = complaints.join("\n");
        return Err(result.err().unwrap_or_else(|| anyhow::anyhow!("the fakes complain")).context(complaint));
    }
    let result = result?;
    ensure!(descriptors() == before, "{} descriptors are open, and {before} were before", descriptors());
    ensure!(eventually(|| our_threads().is_empty()), "threads are left: {:?}", our_threads());
    Ok(result)
}

/// How many files are open. A trace stays open for the life of the process, and is not counted.
pub fn descriptors() -> usize {
    let is_trace = |file: &Path| file == NOWHERE || file.to_string_lossy().contains("/trace.json");
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    open.filter(|entry| fs::read_link(entry.path()).is_ok_and(|file| !is_trace(&file))).count()
}

/// The threads of the layer and of softcuda.
pub fn our_threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.starts_with("cuvee-") || name.starts_with("softcuda")).collect()
}

/// lavapipe, behind the layer and the fake, in a new instance.
pub fn adapter() -> Result<Adapter> {
    adapter_for(Cuvee::With, InstanceOptions::default())
}

/// Whether the layer is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuvee {
    With,
    Without,
}

/// Like [`adapter`], for a program with its own version or engine.
pub fn adapter_for(cuvee: Cuvee, options: InstanceOptions) -> Result<Adapter> {
    let validation = (fake::machine().software == Software::Validated).then_some(VALIDATION_LAYER);
    let layers = [(cuvee == Cuvee::With).then_some(LAYER_NAME), validation, Some(fake::LAYER)];
    let layers = layers.into_iter().flatten().map(CStr::to_owned).collect();
    Instance::new(&InstanceOptions { layers, messages: MESSAGES.clone(), ..options })?.adapter(Some(DRIVER))
}

/// Skips the test unless the driver has this extension.
pub fn require_extension(adapter: &Adapter, name: &CStr) -> Result<()> {
    ensure!(adapter.offers(name), Unavailable(format!("{} lacks {name:?}", adapter.name())));
    Ok(())
}

/// Looks up a command that ash does not have.
///
/// # Safety
/// `F` must be the command's function pointer type.
pub unsafe fn command<F: Copy>(device: &Device, name: &CStr) -> Result<F> {
    // SAFETY: the device is live.
    let found = unsafe { device.adapter().instance.get_device_proc_addr(device.handle(), name.as_ptr()) };
    // SAFETY: the caller vouches for the type.
    found.map(|found| unsafe { mem::transmute_copy(&found) }).with_context(|| format!("the device has no {name:?}"))
}

/// A struct for a `pNext` chain that is newer than ash, or than any vk.xml.
#[repr(C)]
pub struct Chained {
    pub tag: i32,
    pub next: *const c_void,
    /// Its members, of which the real struct may have fewer.
    pub members: [u32; 4],
}

impl Chained {
    /// A tag that no extension has.
    pub const UNKNOWN: i32 = 1_999_999_000;

    pub fn new(tag: i32, first_member: u32) -> Self {
        Self { tag, next: std::ptr::null(), members: [first_member, 0, 0, 0] }
    }

    pub fn as_chain(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }

    /// The tag and the first member of each struct that is chained to `info`, but for the loader's own.
    ///
    /// # Safety
    /// `info` must be the address of a Vulkan struct with a valid chain.
    pub unsafe fn behind(info: usize) -> Vec<(i32, u32)> {
        let mut found = Vec::new();
        // SAFETY: every Vulkan struct starts with a tag and a pointer, and those in a chain have a member after them.
        unsafe {
            let mut link = (*(info as *const Self)).next.cast::<Self>();
            while !link.is_null() {
                found.push(((*link).tag, (*link).members[0]));
                link = (*link).next.cast();
            }
        }
        found.retain(|&(tag, _)| tag != vk::StructureType::LOADER_DEVICE_CREATE_INFO.as_raw());
        found
    }
}

// SAFETY: the struct starts with a tag and a pointer, and a driver passes over one that it does not know.
unsafe impl vk::ExtendsDeviceCreateInfo for Chained {}

/// Checks that a call failed with this code, and that its message has all these parts.
pub fn expect_error<T>(result: Result<T>, code: vk::Result, parts: &[&str]) -> Result<()> {
    let Err(error) = result else { bail!("it succeeded, where {code:?} was expected") };
    let text = format!("{error:#}");
    let is_right = result_of(&error) == Some(code) && parts.iter().all(|part| text.contains(part));
    ensure!(is_right, "expected {code:?} and {parts:?}, but got: {text}");
    Ok(())
}

/// Checks that a call failed with a code that its command may return, and that its message has all these parts.
pub fn expect_refusal<T>(result: Result<T>, parts: &[&str]) -> Result<()> {
    let Err(error) = result else { bail!("it succeeded, where a refusal with {parts:?} was expected") };
    let text = format!("{error:#}");
    ensure!(parts.iter().all(|part| text.contains(part)), "expected {parts:?}, but got: {text}");
    codes::expect_listed(&error)
}

/// The calls since the journal was last taken, of those whose names start with one of `wanted`.
pub fn calls_among(wanted: &[&str]) -> Vec<&'static str> {
    let names = journal::take().into_iter().map(|call| call.name);
    names.filter(|name| wanted.iter().any(|start| name.starts_with(start))).collect()
}

pub struct Cells(pub Buffer);

impl Cells {
    pub fn new(device: &Device) -> Result<Self> {
        let cells = Self(device.buffer(4 * CELLS as u64, Place::Host)?);
        cells.reset()?;
        Ok(cells)
    }

    /// Leaves the word in the first cell alone.
    pub fn reset(&self) -> Result<()> {
        self.0.write(&Self::reaching(0))
    }

    /// The addresses for a copy from this cell to the next.
    pub fn step(&self, from: usize) -> [u64; 2] {
        [from + 1, from].map(|cell| self.0.address() + 4 * cell as u64)
    }

    pub fn arguments(&self, from: usize) -> Args {
        let [to, from] = self.step(from);
        args![to, from]
    }

    /// Records a launch and a barrier for each of these cells.
    pub fn chain(&self, commands: &Commands, kernel: &Function, cells: std::ops::Range<usize>) {
        for from in cells {
            commands.launch(kernel, ONE_THREAD, &self.arguments(from));
            commands.barrier();
        }
    }

    /// Records the same step as a transfer.
    pub fn transfer(&self, commands: &Commands, from: usize) {
        let region = vk::BufferCopy { src_offset: 4 * from as u64, dst_offset: 4 * from as u64 + 4, size: 4 };
        commands.copy_range(&self.0, &self.0, region);
        commands.barrier();
    }

    /// Checks that the word has got to this cell and no further, and resets the cells.
    pub fn expect(&self, last: usize) -> Result<()> {
        let cells = self.0.read::<u32>()?;
        let reached = cells.iter().take_while(|&&cell| cell == WORD).count();
        ensure!(cells == Self::reaching(last), "the word fills {reached} cells, not {}", last + 1);
        self.reset()
    }

    fn reaching(last: usize) -> Vec<u32> {
        (0..CELLS).map(|cell| if cell <= last { WORD } else { 0 }).collect()
    }
}

/// A device with cells, the module of copies and its plain kernel.
pub struct Rig {
    pub device: Device,
    pub cells: Cells,
    pub module: Module,
    pub copy: Function,
}

impl Rig {
    pub fn open() -> Result<Self> {
        Self::on(&adapter()?, Api::Nv)
    }

    pub fn on(adapter: &Adapter, api: Api) -> Result<Self> {
        Self::with(adapter, &DeviceOptions::new(api))
    }

    pub fn with(adapter: &Adapter, options: &DeviceOptions) -> Result<Self> {
        let status = adapter.layer_status()?.context("the layer is not loaded")?;
        Self::of(adapter.open(options).context(status.detail)?)
    }

    pub fn of(device: Device) -> Result<Self> {
        let (cells, module) = (Cells::new(&device)?, device.module(COPIES.ptx.as_bytes())?);
        Ok(Self { copy: module.function("copy")?, device, cells, module })
    }

    /// A reusable command buffer that takes the word this many cells on.
    pub fn record_chain(&self, length: usize) -> Result<Commands> {
        self.device.record(|commands| self.cells.chain(commands, &self.copy, 0..length))
    }

    /// Runs a command buffer, and checks how far it took the word.
    pub fn execute(&self, commands: &Commands, last: usize) -> Result<()> {
        self.device.queue().execute(commands)?;
        self.cells.expect(last)
    }

    /// Checks that launches work.
    pub fn prove(&self) -> Result<()> {
        self.execute(&self.record_chain(2)?, 2)
    }
}

/// A kernel that runs until it is released. Dropping it releases it, and waits for the device.
pub struct Waiter {
    /// Whether it has started, and whether it may end.
    flags: Buffer,
    pub commands: Commands,
    pub fence: Fence,
    _kernel: Function,
}

impl Waiter {
    /// Records the launch.
    pub fn new(device: &Device) -> Result<Self> {
        let kernel = device.module(include_bytes!("kernels/waits.ptx"))?.function("wait_for_host")?;
        let flags = device.buffer_from(&[0u32; 2], Place::Host)?;
        let arguments = args![flags.address(), flags.address() + 4];
        let commands = device.record(|commands| commands.launch(&kernel, ONE_THREAD, &arguments))?;
        Ok(Self { flags, commands, fence: device.fence()?, _kernel: kernel })
    }

    /// Submits the launch, and returns once the kernel is running.
    pub fn start(device: &Device) -> Result<Self> {
        let waiter = Self::new(device)?;
        device.queue().submit(&[Batch::of(&waiter.commands)], Some(&waiter.fence))?;
        ensure!(eventually(|| waiter.flags.read::<u32>().is_ok_and(|flags| flags[0] == 1)), "the kernel did not start");
        Ok(waiter)
    }

    /// A function that lets the kernel end. Any thread may call it.
    pub fn releaser(&self) -> impl Fn() + Send + Sync + use<'_> {
        let flags = &self.flags;
        move || flags.write(&[1u32; 2]).expect("the buffer is mapped, and has two words")
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.releaser()();
        let _ = self.commands.device().wait_idle();
    }
}
