//! A private context, which is current only while the layer uses it.

use std::{
    ffi::CStr,
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::Deref,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use cudarc::driver::sys::{CUctx_flags, CUctx_st};
use cuvee_check::RemoteWatcher;
use parking_lot::RwLock;

use super::{
    Device,
    host_ranges::HostRanges,
    library::Account,
    table::{Raw, Result, Table, output},
};
use crate::check::Checker;

pub struct Context {
    pub device: Device,
    /// Held for reading by whoever starts kernels or waits for them, and for writing to keep new ones out.
    pub running_kernels: RwLock<()>,
    pub(super) host_ranges: Arc<HostRanges>,
    raw: Raw<CUctx_st>,
    is_destroyed: AtomicBool,
}

impl Context {
    pub fn new(device: &Device) -> Result<Self> {
        let api = &device.library.api;
        // The relay waits for kernels, and must not spin one of the program's cores while it does.
        let flags = CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
        // SAFETY: the device handle came from this driver.
        let raw = output(|context| unsafe { api.cuCtxCreate_v2(context, flags, device.handle) })?;
        let context = Self {
            device: device.clone(),
            running_kernels: RwLock::default(),
            // Each of softcuda's contexts has registrations of its own.
            host_ranges: if device.library.is_soft() { Arc::default() } else { device.library.host_ranges.clone() },
            raw: Raw(raw),
            is_destroyed: AtomicBool::new(false),
        };
        // SAFETY: creation pushed the context onto this thread's stack.
        unsafe { api.cuCtxPopCurrent_v2(&mut ptr::null_mut()) }?;
        if let Some(soft) = &device.library.soft {
            // SAFETY: the context is live. The layer reports its faults.
            unsafe { (soft.set_quiet)(raw) };
        }
        Ok(context)
    }

    /// Has softcuda ask for the program's names, and check its launches if the checker is on.
    pub fn set_checker(&self, checker: &Arc<Checker>) -> Result {
        let (watcher, seconds) = (ManuallyDrop::new(RemoteWatcher::new(checker.clone())), checker.hang_limit);
        // SAFETY: the context is live, and the watcher is not used again if the call takes it.
        let result = unsafe { self.device.library.api.cuveeSoftcudaWatch(self.raw.0, &*watcher, seconds.unwrap_or(0)) };
        if result.is_err() {
            drop(ManuallyDrop::into_inner(watcher));
        }
        // The first release lacks the call, and without the checker only its messages are the poorer for that.
        if checker.is_on() { result } else { Ok(()) }
    }

    /// Makes the context current. The thread's own context comes back when the result is dropped.
    pub(super) fn enter(&self) -> Result<Current<'_>> {
        let api = &self.device.library.api;
        // SAFETY: the context is live.
        unsafe { api.cuCtxPushCurrent_v2(self.raw.0) }?;
        Ok(Current { api, same_thread: PhantomData })
    }

    /// Runs the call that frees an object. After a fault it fails, and the object goes with the context.
    pub(super) fn release(&self, call: impl FnOnce(&Table) -> Result) {
        if self.is_destroyed.load(SeqCst) {
            return;
        }
        let current = self.enter();
        if let Err(error) = call(&self.device.library.api).and(current.map(drop)) {
            tracing::debug!("{error}");
        }
    }

    /// Destroys a context of softcuda's ahead of its objects, which cancels its kernels after a short grace. Other
    /// threads may still be using it: softcuda checks every handle, and fails their calls.
    pub fn cancel_kernels(&self) {
        assert!(self.device.library.is_soft());
        self.destroy();
    }

    fn destroy(&self) {
        // SAFETY: this happens once. The context's objects are gone, or else it is softcuda's.
        let destroy = || unsafe { self.device.library.api.cuCtxDestroy_v2(self.raw.0) };
        if let Some(Err(error)) = (!self.is_destroyed.swap(true, SeqCst)).then(destroy) {
            tracing::debug!("{error}");
        }
    }

    /// softcuda's account of the fault that stopped this context.
    pub fn last_fault(&self) -> Option<String> {
        self.account(self.device.library.soft.as_ref()?.last_fault)
    }

    /// softcuda's account of why it last refused a kernel.
    pub(super) fn last_refusal(&self) -> Option<String> {
        self.account(self.device.library.soft.as_ref()?.last_refusal?)
    }

    fn account(&self, write: Account) -> Option<String> {
        let mut text = vec![0u8; 4096];
        // SAFETY: the context is live, and the call writes no more than the capacity.
        unsafe { write(self.raw.0, text.as_mut_ptr().cast(), text.len()) };
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
    }
}

impl Drop for Context {
    /// Each object of the context holds a reference to it, so they are gone.
    fn drop(&mut self) {
        self.destroy();
    }
}

/// The driver's functions, while a context is current.
pub(super) struct Current<'a> {
    api: &'a Table,
    same_thread: PhantomData<*const ()>,
}

impl Deref for Current<'_> {
    type Target = Table;

    fn deref(&self) -> &Table {
        self.api
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread.
        let _ = unsafe { self.api.cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}
