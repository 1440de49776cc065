//! The C boundary. Raw pointers become references here, handles become objects, and panics stop.
//!
//! An entry point may rely on the valid-usage rules of the command that it is named for.

mod addresses;
mod barriers;
mod commands;
mod descriptors;
mod device;
mod generated;
mod heaps;
mod hidden;
mod hook;
mod icd;
mod image;
mod instance;
mod launch;
mod layer;
mod lookup;
mod memory;
mod objects;
mod pools;
mod queries;
mod queue;
mod registry;
mod results;
mod settings;
mod slots;
mod submission;
mod transfers;
mod unknown;
mod vendor;
mod wait;

use std::{
    ffi::CStr,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use ash::vk::{self, Handle};
use parking_lot::RwLock;

use self::{hidden::HiddenCommands, registry::Registry};
use crate::{
    device::Device, error::Error, instance::Instance, kernel::Kernel, messenger::Messengers, next::Next,
    physical::Physical, record::CommandBuffer, submit::Queue, vendor::VendorSwap,
};

static INSTANCES: Registry<Instance, 64> = Registry::new();
static PHYSICALS: Registry<(Arc<Physical>, Arc<Messengers>), 256> = Registry::new();
static DEVICES: Registry<DeviceEntry, 64> = Registry::new();
/// Every device, for the rare command that names only a command buffer which the layer has no recording for.
static ALL_DEVICES: RwLock<Vec<Arc<Next>>> = RwLock::new(Vec::new());
static QUEUES: Registry<Queue, 256> = Registry::new();
static COMMAND_BUFFERS: Registry<CommandBuffer, 16384> = Registry::new();
static KERNELS: Registry<Arc<Kernel>, 4096> = Registry::new();

struct DeviceEntry {
    /// `None` for a device that the layer has no part in, which gets the next layer's functions.
    served: Option<Device>,
    next: Arc<Next>,
    hidden: HiddenCommands,
    /// Its driver is NVIDIA's own.
    is_nvidias: bool,
    vendor_swap: Option<VendorSwap>,
}

/// What an entry point returns when it has panicked, or has been given a handle that the layer does not know.
trait Failure {
    const FAILED: Self;
}

impl Failure for () {
    const FAILED: Self = ();
}

impl Failure for vk::Result {
    const FAILED: Self = Self::ERROR_UNKNOWN;
}

impl Failure for u64 {
    const FAILED: Self = 0;
}

impl<T> Failure for Option<T> {
    const FAILED: Self = None;
}

#[inline]
fn guard<T: Failure>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(T::FAILED)
}

fn on_success(result: vk::Result, note: impl FnOnce()) -> vk::Result {
    if result == vk::Result::SUCCESS {
        note();
    }
    result
}

/// Runs the body of a command on a device that the layer serves.
///
/// # Safety
/// The device must not be destroyed during the call.
#[inline]
unsafe fn with_device<T: Failure>(device: vk::Device, body: impl FnOnce(&Device) -> T) -> T {
    // SAFETY: the caller vouches for the device.
    guard(|| unsafe { DEVICES.get(device.as_raw()) }.and_then(|entry| entry.served.as_ref()).map_or(T::FAILED, body))
}

/// Runs `ours` on a device for which `is_ours` holds. A command from `vkGetInstanceProcAddr` may be called on any
/// other device too, and there `drivers` gets the next layer's function.
///
/// # Safety
/// The device must not be destroyed during the call, and `F` must be the type of the command `name`.
unsafe fn ours_or_drivers<T: Failure, F: Copy>(
    (handle, name): (vk::Device, &CStr),
    is_ours: impl FnOnce(&Device) -> bool,
    ours: impl FnOnce(&Device) -> T,
    drivers: impl FnOnce(F) -> T,
) -> T {
    // SAFETY: the caller vouches for the device.
    let Some(entry) = (unsafe { DEVICES.get(handle.as_raw()) }) else {
        // SAFETY: as above.
        guard(|| unsafe { report_wrapped(handle, name) });
        return T::FAILED;
    };
    guard(|| match entry.served.as_ref().filter(|device| is_ours(device)) {
        Some(device) => ours(device),
        // SAFETY: the caller vouches for the type.
        None => unsafe { entry.next.typed(name) }.map_or(T::FAILED, drivers),
    })
}

/// A layer that wraps handles gives the program the next layer's function for a command that it does not know. That
/// function then gets the wrapper, whose contents are the other layer's secret.
///
/// # Safety
/// The device must be null or live.
#[cold]
unsafe fn report_wrapped(wrapper: vk::Device, command: &CStr) {
    let error = Error::refused(format_args!(
        "{} got a device that is not Cuvee's. A layer above Cuvee that wraps handles and does not know the command \
         does this, such as GFXReconstruct 0.9; put Cuvee first among the layers",
        command.to_string_lossy()
    ));
    // SAFETY: the caller vouches for the wrapper, and the device behind it is live for as long.
    let entry = (!wrapper.is_null()).then(|| unsafe { DEVICES.get(device_of(wrapper)?.handle().as_raw()) }).flatten();
    match entry.and_then(|entry| entry.served.as_ref()) {
        Some(device) => device.messengers.report(&error),
        None => tracing::error!("{error}"),
    }
}

/// The device of a dispatchable object that the layer has no record of.
///
/// # Safety
/// The object must be live.
unsafe fn device_of(object: impl Handle) -> Option<Arc<Next>> {
    // SAFETY: these are live dispatchable objects. Those of one device start with the same pointer of the loader's.
    let dispatch = |object: u64| unsafe { *(object as *const usize) };
    let wanted = dispatch(object.as_raw());
    ALL_DEVICES.read().iter().find(|next| dispatch(next.handle().as_raw()) == wanted).cloned()
}

/// Answers a query for an array: its length if `out` is null, and otherwise as many elements as fit.
///
/// # Safety
/// `count` must be valid, and `out` null or the place for that many elements.
unsafe fn count_or_fill<T, U>(items: &[T], count: *mut u32, out: *mut U, write: impl Fn(&T, *mut U)) -> vk::Result {
    // SAFETY: the caller vouches for `count`.
    let count = unsafe { &mut *count };
    if out.is_null() {
        *count = items.len() as u32;
        return vk::Result::SUCCESS;
    }
    *count = (*count).min(items.len() as u32);
    items[..*count as usize].iter().enumerate().for_each(|(index, item)| write(item, out.wrapping_add(index)));
    if (*count as usize) < items.len() { vk::Result::INCOMPLETE } else { vk::Result::SUCCESS }
}
