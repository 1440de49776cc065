//! A program's `pAllocator` reaches the driver, also for memory that Cuvee shares with CUDA.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use ash::nvx::image_view_handle;
use cuvee_client::{Api, Device, DeviceOptions, Place, vk};
use parking_lot::Mutex;

use crate::fake::{COPIES, Machine, journal};
use crate::rig;

crate::tests! {
    memory_uses_the_programs_allocator_on_softcuda = memory: Machine::SOFT,
    memory_uses_the_programs_allocator_behind_a_cpu_driver = memory: Machine::CONTAINER,
    memory_uses_the_programs_allocator_on_a_gpu = memory: Machine::GPU,
}

/// What the callbacks have done.
struct Ledger {
    live: BTreeSet<usize>,
    allocations: usize,
    /// Vulkan lets a callback be called only during one of the program's commands, and on its thread.
    faults: Vec<String>,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger { live: BTreeSet::new(), allocations: 0, faults: Vec::new() });

fn note_thread(ledger: &mut Ledger) {
    let thread = journal::thread_name();
    ledger.faults.extend(thread.starts_with("cuvee-").then(|| format!("{thread} called the program's allocator")));
}

unsafe extern "system" fn allocate(
    _: *mut c_void,
    size: usize,
    align: usize,
    _: vk::SystemAllocationScope,
) -> *mut c_void {
    // SAFETY: Vulkan's alignments are powers of two.
    let (block, mut ledger) = (unsafe { libc::memalign(align, size) }, LEDGER.lock());
    note_thread(&mut ledger);
    ledger.allocations += 1;
    ledger.live.insert(block as usize);
    block
}

/// It reports a lack of memory, which is allowed. lavapipe grows nothing for these objects.
unsafe extern "system" fn reallocate(
    _: *mut c_void,
    _: *mut c_void,
    _: usize,
    _: usize,
    _: vk::SystemAllocationScope,
) -> *mut c_void {
    null_mut()
}

unsafe extern "system" fn free(_: *mut c_void, block: *mut c_void) {
    let mut ledger = LEDGER.lock();
    note_thread(&mut ledger);
    if ledger.live.remove(&(block as usize)) {
        // SAFETY: `allocate` made the block.
        unsafe { libc::free(block) };
    } else if !block.is_null() {
        ledger.faults.push("the program's allocator was given another's block to free".into());
    }
}

fn callbacks() -> vk::AllocationCallbacks<'static> {
    let callbacks = vk::AllocationCallbacks::default().pfn_allocation(Some(allocate));
    callbacks.pfn_reallocation(Some(reallocate)).pfn_free(Some(free))
}

/// Checks that `make_and_destroy` allocates through the callbacks, and has given all of it back when it returns.
fn expect_balanced(what: &str, make_and_destroy: impl FnOnce(&vk::AllocationCallbacks) -> Result<()>) -> Result<()> {
    make_and_destroy(&callbacks())?;
    let mut ledger = LEDGER.lock();
    ensure!(std::mem::take(&mut ledger.allocations) > 0, "the callbacks were never called for {what}");
    ensure!(ledger.faults.is_empty(), "for {what}: {}", ledger.faults.join("; "));
    ensure!(ledger.live.is_empty(), "{} blocks of {what} are left when it has been destroyed", ledger.live.len());
    Ok(())
}

fn allocate_and_free(device: &Device, flags: vk::MemoryAllocateFlags, when: &str) -> Result<()> {
    let mut chained = vk::MemoryAllocateFlagsInfo::default().flags(flags);
    let info = vk::MemoryAllocateInfo::default().allocation_size(4096).push_next(&mut chained);
    let info = info.memory_type_index(device.memory_type(u32::MAX, Place::Host)?);
    expect_balanced(&format!("memory with [{flags:?}] {when}"), |callbacks| {
        // SAFETY: the allocate info is valid, and nothing uses the memory.
        unsafe { device.free_memory(device.allocate_memory(&info, Some(callbacks))?, Some(callbacks)) };
        Ok(())
    })
}

/// With image handles enabled, memory without an address is shared too.
fn memory() -> Result<()> {
    let device = rig::adapter()?.open(&DeviceOptions::new(Api::Nvx).extension(image_view_handle::NAME))?;
    let kinds = [vk::MemoryAllocateFlags::DEVICE_ADDRESS, vk::MemoryAllocateFlags::empty()];
    kinds.into_iter().try_for_each(|flags| allocate_and_free(&device, flags, "before the first kernel"))?;
    let _kernel = device.module(COPIES.ptx.as_bytes())?.function("copy")?;
    kinds.into_iter().try_for_each(|flags| allocate_and_free(&device, flags, "that CUDA has"))
}
