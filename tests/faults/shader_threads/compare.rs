//! Runs kernels on a Vulkan device and on the CPU's compiler, and compares what they leave in their buffer.

#[path = "../../../crates/jit/tests/kernels/generator.rs"]
mod generator;
#[path = "kernels.rs"]
mod kernels;
#[path = "../../../crates/jit/tests/kernels/text.rs"]
pub mod text;

use anyhow::{Context, Result, ensure};
use cuvee_client::{Device, Place, Shape, args};
use cuvee_jit::{Launch, MemoryMap, Module, Options, Workers};

/// A module with the kernel `k`, and one launch of it.
pub struct Case {
    pub name: String,
    pub ptx: String,
    pub blocks: u32,
    pub threads: u32,
    pub words: Vec<u32>,
}

pub use kernels::all as waits;

/// So many programs from the seed `first` on, unless `CUVEE_TEST_PROGRAMS` asks for another number.
pub fn random_programs(first: u64, count: u64) -> impl Iterator<Item = Case> {
    generator::seeds(count).map(move |seed| Case {
        name: format!("seed {}", first + seed),
        ptx: generator::program(first + seed, false),
        blocks: generator::BLOCKS,
        threads: generator::THREADS,
        words: generator::words(),
    })
}

impl Case {
    pub fn on_device(&self, device: &Device) -> Result<Vec<u32>> {
        let kernel = device.module(self.ptx.as_bytes())?.function("k")?;
        let (buffer, shape) = (device.buffer_from(&self.words, Place::Host)?, Shape::new(self.blocks, self.threads));
        device.run(|commands| commands.launch(&kernel, shape, &args![buffer.address()]))?;
        buffer.read()
    }

    fn on_cpu(&self) -> Result<Vec<u32>> {
        let (mut words, memory) = (self.words.clone(), MemoryMap::default());
        let (address, module) = (words.as_mut_ptr() as u64, Module::load(&self.ptx, Options::default(), &memory)?);
        // SAFETY: the map is used only for the launch below, during which the words live.
        ensure!(unsafe { memory.insert(address, size_of_val(&words[..]) as u64, "words", None) });
        let launch = Launch {
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            dynamic_shared_bytes: 0,
            arguments: &address.to_le_bytes(),
            memory: &memory,
            workspace: None,
            print: &|_| (),
        };
        Workers::new(2).launch(&module.kernel("k").context("the module has no kernel `k`")?, &launch)?;
        Ok(words)
    }

    pub fn compare(&self, device: &Device) -> Result<()> {
        let Self { name, ptx, .. } = self;
        let expected = self.on_cpu().with_context(|| format!("{name}, on the CPU"))?;
        let got = self.on_device(device).with_context(|| name.clone())?;
        let wrong = got.iter().zip(&expected).enumerate().find(|(_, (got, expected))| got != expected);
        ensure!(wrong.is_none(), "{ptx}\n{name} has (word, (result, the CPU's)) = {wrong:?}");
        Ok(())
    }
}
