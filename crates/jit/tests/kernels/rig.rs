//! Compiles and runs kernels whose only parameter is a buffer of words.

use std::sync::Mutex;

use cuvee_check::LaunchReport;
use cuvee_jit::{Fault, Launch, MemoryMap, Module, Options, Workers};

pub use crate::text::kernel;

pub fn options(bounds_checks: bool) -> Options {
    // SAFETY: the tests turn the checks off only for kernels that stay inside their buffers.
    if bounds_checks { Options::default() } else { unsafe { Options::default().without_checks() } }
}

pub struct Rig {
    pub memory: MemoryMap,
    pub module: Module,
    pub workers: Workers,
    pub printed: Mutex<String>,
}

impl Rig {
    pub fn new(ptx: &str) -> Self {
        Self::with(ptx, Options::default())
    }

    pub fn with(ptx: &str, options: Options) -> Self {
        let memory = MemoryMap::default();
        let module = Module::load(ptx, options, &memory).unwrap_or_else(|error| panic!("{error}"));
        Self { memory, module, workers: Workers::new(2), printed: Mutex::default() }
    }

    /// Returns the words as the kernel leaves them. Each block has 256 bytes of dynamic shared memory.
    pub fn launch(&self, name: &str, blocks: u32, threads: u32, words: Vec<u32>) -> Result<Vec<u32>, Fault> {
        self.check(name, blocks, threads, words).0
    }

    /// The same, with what the checker has seen if it is on.
    pub fn check(
        &self,
        name: &str,
        blocks: u32,
        threads: u32,
        mut words: Vec<u32>,
    ) -> (Result<Vec<u32>, Fault>, LaunchReport) {
        let address = words.as_mut_ptr() as u64;
        // SAFETY: the range is removed below, while the words still live.
        assert!(unsafe { self.memory.insert(address, size_of_val(&words[..]) as u64, "words", None) });
        let launch = Launch {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            dynamic_shared_bytes: 256,
            arguments: &address.to_le_bytes(),
            memory: &self.memory,
            workspace: None,
            print: &|text| self.printed.lock().unwrap().push_str(&String::from_utf8_lossy(text)),
        };
        let (outcome, report) =
            self.workers.check(&self.module.kernel(name).expect("the module has the kernel"), &launch);
        self.memory.remove(address);
        (outcome.map(|()| words), report)
    }

    /// Runs a kernel that must not fault, on one zeroed word for each thread.
    pub fn run(&self, name: &str, blocks: u32, threads: u32) -> Vec<u32> {
        let words = vec![0; (blocks * threads) as usize];
        self.launch(name, blocks, threads, words).unwrap_or_else(|fault| panic!("{fault}"))
    }
}

pub fn run(declarations: &str, body: &str, blocks: u32, threads: u32) -> Vec<u32> {
    Rig::new(&kernel(declarations, body)).run("k", blocks, threads)
}

pub fn each(count: u32, word: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..count).map(word).collect()
}
