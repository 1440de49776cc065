//! One launch of a kernel: checked when it is made, and run later on a stream's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::context::Engine;
use crate::device::{MAX_BLOCK, MAX_GRID};
use crate::error::{Error, Result, require};
use crate::module::Function;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
}

pub struct Launch {
    pub function: Arc<Function>,
    shape: Shape,
    arguments: Vec<u8>,
}

impl Launch {
    pub fn new(function: Arc<Function>, shape: Shape, arguments: Vec<u8>) -> Result<Self> {
        // Enumerating a module's functions gives handles even for those that cannot run.
        function.check().map_err(|_| Error::NotSupported)?;
        let fits = |size: [u32; 3], most: [u32; 3]| size.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
        require(fits(shape.grid, MAX_GRID) && fits(shape.block, MAX_BLOCK))?;
        require(shape.block.iter().product::<u32>() <= function.max_threads())?;
        require(function.kernel.info().bounds.required_block.is_none_or(|required| required == shape.block))?;
        require(shape.dynamic_shared_bytes <= function.max_dynamic_shared.load(Ordering::Relaxed))?;
        Ok(Self { function, shape, arguments })
    }

    pub fn run(&self, engine: &Engine) {
        let printed = AtomicBool::new(false);
        // C's own buffer keeps a kernel's lines in order with the program's.
        let print = |text: &[u8]| {
            printed.store(true, Ordering::Relaxed);
            // SAFETY: the text is readable, and stdio locks its streams.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
        };
        let Shape { grid, block, dynamic_shared_bytes } = self.shape;
        let (arguments, memory) = (&self.arguments, &engine.memory.map);
        let launch = cuvee_jit::Launch { grid, block, dynamic_shared_bytes, arguments, memory, print: &print };
        let result = engine.checker.launch(engine, &self.function.kernel, &launch);
        if printed.into_inner() {
            // SAFETY: stdio locks its streams.
            unsafe { libc::fflush(stdout) };
        }
        if let Err(fault) = result {
            engine.fail(fault.kind.into(), fault.to_string());
        }
    }
}
