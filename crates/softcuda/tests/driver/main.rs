//! Tests of the shared library, through its C interface.
//!
//! With `CUVEE_TEST_DRIVER=libcuda.so.1`, the tests that use [`Rig::any`] run on that driver instead. That is how their
//! expected values are checked against NVIDIA's.

// Nearly every statement here calls the driver, and all for one reason: the arguments are those that its manual asks for.
#![allow(clippy::undocumented_unsafe_blocks)]

mod checker;
mod cooperative;
mod cub;
mod exports;
mod faults;
mod graphs;
mod images;
mod instructions;
mod libraries;
mod limits;
mod linking;
mod matrices;
mod memory;
mod modules;
mod pools;
mod process;
mod producers;
mod streams;

use std::ops::Deref;
use std::path::PathBuf;

use cuvee_difftest::cu;
use cuvee_difftest::driver::{Code, Context, Driver, Handle, Shape};

type Outcome = anyhow::Result<()>;

const INVALID_VALUE: Result<(), Code> = Err(Code(1));
const NOT_READY: Result<(), Code> = Err(Code(600));
const KERNELS: &str = include_str!("kernels.ptx");

fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libcuvee_softcuda.so")
}

/// A fresh context with one module.
struct Rig {
    context: Context,
    module: Handle,
}

impl Rig {
    fn soft(ptx: &str) -> Self {
        Self::on(library(), ptx)
    }

    /// For a test that holds for any driver, and is safe on a GPU.
    fn any(ptx: &str) -> Self {
        Self::on(std::env::var_os("CUVEE_TEST_DRIVER").map_or_else(library, PathBuf::from), ptx)
    }

    fn on(path: PathBuf, ptx: &str) -> Self {
        let context = Driver::open(&path).unwrap().context().unwrap();
        Self { module: context.load(ptx).unwrap(), context }
    }

    fn kernel(&self, name: &str) -> Handle {
        self.function(self.module, name).unwrap()
    }

    /// Why softcuda refuses a kernel, which it must.
    fn refusal(&self, module: Handle, name: &str) -> String {
        assert_eq!(self.function(module, name), Err(Code(801)));
        self.last_refusal()
    }

    fn last_refusal(&self) -> String {
        let (mut reason, symbol) = ([0_u8; 256], "cuveeSoftcudaLastRefusal");
        let copy = unsafe { self.driver.symbol::<unsafe extern "C" fn(Handle, *mut u8, usize) -> usize>(symbol) };
        unsafe { copy(self.handle, reason.as_mut_ptr(), reason.len()) };
        cuvee_difftest::driver::text(&reason)
    }

    fn start(&self, name: &str, shape: Shape, arguments: &[u64]) -> Result<(), Code> {
        unsafe { self.launch(self.kernel(name), shape, arguments) }
    }

    fn run(&self, name: &str, shape: Shape, arguments: &[u64]) -> Result<(), Code> {
        self.start(name, shape, arguments).and_then(|()| self.synchronize())
    }

    fn word(&self, address: u64) -> u32 {
        self.read(address, 1).unwrap()[0]
    }

    fn stream(&self, flags: u32) -> Handle {
        let mut stream = 0;
        unsafe { cu!(self.driver, cuStreamCreate(&raw mut stream, flags)) }.unwrap();
        stream
    }
}

impl Deref for Rig {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

/// Whether this process runs the calling test and no other. If not, it has one run it that does, with these settings.
fn is_alone(settings: &[(&str, &str)]) -> bool {
    log_when_alone(settings).is_none()
}

/// Likewise. It is `None` in the process that runs the test alone, and what that one has logged in the other.
fn log_when_alone(settings: &[(&str, &str)]) -> Option<String> {
    if std::env::var_os("ALONE").is_some() {
        return None;
    }
    let (mut again, thread) = (std::process::Command::new(std::env::current_exe().unwrap()), std::thread::current());
    again.args([thread.name().unwrap(), "--exact", "--include-ignored"]).env("ALONE", "1");
    let output = again.envs(settings.iter().copied()).output().unwrap();
    let [report, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && report.contains(" 1 passed"), "{}\n{report}{errors}", output.status);
    Some(errors)
}

/// One thread, on this stream.
fn single(stream: Handle) -> Shape {
    Shape { stream, ..Shape::new(1, 1) }
}
