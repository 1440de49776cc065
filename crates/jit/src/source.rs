//! A kernel as its programmer knows it: its name, what it takes, and the source of each of its lines.

use cuvee_check::{Place, Source};
use cuvee_ptx::{KernelInfo, demangle, ir};

#[derive(Clone, Copy)]
pub struct KernelSource<'a> {
    pub module: &'a ir::Module,
    pub kernel: &'a ir::Kernel,
}

impl<'a> KernelSource<'a> {
    pub fn info(self) -> &'a KernelInfo {
        &self.kernel.info
    }

    pub fn readable_name(self) -> String {
        demangle(&self.kernel.info.name)
    }

    /// Where a line of the PTX came from.
    pub fn place(self, ptx_line: u32) -> Place {
        let owned = |(file, line): (&str, u32)| Source { file: file.to_owned(), line };
        let [source, inlined_at] = self.module.sources.blame(ptx_line).map(|place| place.map(owned));
        Place { source, inlined_at, ptx_line }
    }
}
