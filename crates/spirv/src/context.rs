//! What a pass may know besides the function that it rewrites.

use cuvee_ptx::KernelInfo;
use cuvee_ssa::SharedLayout;

use crate::{Module, Target};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// A thread that goes round a loop, and those inside it, this many times has a fault.
    pub loop_limit: Option<u32>,
    /// An image handle may stand for [places in descriptor heaps](crate::images::HEAP_SAMPLER_SLOT).
    pub heap_handles: bool,
    pub passes: cuvee_ssa::Options,
}

pub struct Context<'a> {
    pub module: &'a Module,
    pub info: &'a KernelInfo,
    pub shared: &'a SharedLayout,
    pub target: &'a Target,
    pub options: Options,
}
