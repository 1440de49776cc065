//! One launch of a kernel: checked when it is made, and run later on a stream's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuvee_jit::GridWorkspace;

use crate::device::{MAX_BLOCK, MAX_GRID};
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::log;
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
    /// Only a cooperative launch has one.
    workspace: Option<GridWorkspace>,
}

impl Launch {
    pub fn new(function: Arc<Function>, shape: Shape, arguments: Vec<u8>) -> Result<Self> {
        // Enumerating a module's functions gives handles even for those that cannot run.
        if let Err((_, reason)) = function.check() {
            log::warn_once(&reason);
            return Err(Error::NotSupported);
        }
        let fits = |size: [u32; 3], most: [u32; 3]| size.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
        require(fits(shape.grid, MAX_GRID) && fits(shape.block, MAX_BLOCK))?;
        require(shape.block.iter().product::<u32>() <= function.max_threads())?;
        require(function.kernel.info().bounds.required_block.is_none_or(|required| required == shape.block))?;
        require(shape.dynamic_shared_bytes <= function.max_dynamic_shared.load(Ordering::Relaxed))?;
        Ok(Self { function, shape, arguments, workspace: None })
    }

    /// Has all blocks run at once, for `grid.sync()`. As on a GPU, they must fit the multiprocessors.
    pub fn cooperative(self, engine: &Engine) -> Result<Self> {
        let Shape { grid, block, dynamic_shared_bytes } = self.shape;
        let each = self.function.resident_blocks(block.iter().product(), dynamic_shared_bytes as usize);
        let (blocks, processors) = (grid.into_iter().map(u64::from).product::<u64>(), engine.settings.threads);
        if blocks > u64::from(each) * processors as u64 {
            engine.report(&format!(
                "a cooperative launch of `{}` has {blocks} blocks, but only {each} fit on each of the {processors} \
                 multiprocessors; CUVEE_SOFT_THREADS sets their number",
                self.function.kernel.info().name
            ));
            return Err(Error::CooperativeLaunchTooLarge);
        }
        let workspace = GridWorkspace::new(&engine.memory.map).ok_or(Error::HostMemoryAlreadyRegistered)?;
        Ok(Self { workspace: Some(workspace), ..self })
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
        let (arguments, memory, workspace) = (&self.arguments, &engine.memory.map, self.workspace.as_ref());
        let launch =
            cuvee_jit::Launch { grid, block, dynamic_shared_bytes, arguments, memory, workspace, print: &print };
        let result = engine.checker.launch(&engine.workers, &self.function.kernel, &launch);
        if printed.into_inner() {
            // SAFETY: stdio locks its streams.
            unsafe { libc::fflush(stdout) };
        }
        if let Err(fault) = result {
            engine.fail(fault.kind.into(), fault.to_string());
        }
    }
}
