//! A kernel that is known to translate, and its shader for each shape of block.

use cuvee_ssa::analysis::reachable_insts;
use cuvee_ssa::{FlatKernel, Function, Op, passes};

use crate::context::Context;
use crate::lower::Slots;
use crate::structure::{self, Structure};
use crate::threads::{self, Invocation};
use crate::{
    Capabilities, Literals, MAX_SHARED_BYTES, Module, Options, Refusal, Shader, Target, graph, lower, report, write,
};

const MAX_THREADS: u32 = 1024;

/// All that a shader is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    pub(crate) threads: [u32; 3],
    /// Static and dynamic together.
    pub(crate) shared_bytes: u32,
}

pub struct Kernel {
    flat: FlatKernel,
    target: Target,
    options: Options,
    literals: Literals,
    uses_dynamic_shared: bool,
}

impl Kernel {
    /// Does all the work that is the same for every block, and refuses what cannot run on the target.
    pub fn new(module: &Module, name: &str, target: &Target, options: Options) -> Result<Self, Refusal> {
        let kernel = module.ir.kernels.iter().find(|kernel| kernel.info.name == name);
        let kernel = kernel.ok_or_else(|| Refusal::NoSuchKernel(name.to_owned()))?;
        let mut flat = FlatKernel::build(&module.ir, kernel, options.passes)?;
        let literals = Literals::new(module, &flat.function);
        let target = target.for_kernel(&flat.function);
        let context = Context { module, info: &kernel.info, shared: &flat.shared, target: &target, options };
        lower::run(&mut flat.function, &context)?;
        structure::check_nesting(&flat.function)?;
        check_shared(flat.shared.dynamic_offset)?;
        Ok(Self {
            flat,
            target,
            options,
            literals,
            uses_dynamic_shared: kernel.info.features.contains(cuvee_ptx::Features::DYNAMIC_SHARED),
        })
    }

    /// What [`Fault::message`](crate::Fault::message) needs for this kernel's assertions.
    pub fn literals(&self) -> &Literals {
        &self.literals
    }

    /// The shape that a launch needs a shader for. Launches with nearly the same shared memory get the same one.
    pub fn shape(&self, threads: [u32; 3], dynamic_shared_bytes: u32) -> BlockShape {
        let fixed = self.flat.shared.dynamic_offset.try_into().unwrap_or(u32::MAX);
        let all = fixed.saturating_add(dynamic_shared_bytes).checked_next_multiple_of(1024).unwrap_or(u32::MAX);
        BlockShape { threads, shared_bytes: if self.uses_dynamic_shared { all } else { fixed } }
    }

    /// It fails only for a shape beyond CUDA's limits.
    pub fn shader(&self, shape: BlockShape) -> Result<Shader, Refusal> {
        let BlockShape { threads: block, shared_bytes } = shape;
        let count = block.iter().fold(1u32, |count, &size| count.saturating_mul(size));
        if !(1..=MAX_THREADS).contains(&count) {
            return Err(Refusal::BeyondLimit(format!("a block has 1 to {MAX_THREADS} threads, not {block:?}")));
        }
        check_shared(shared_bytes.into())?;
        let (mut function, target) = (self.flat.function.clone(), &self.target);
        threads::fix_block_size(&mut function, block);
        threads::schedule(&mut function, block, target)?;
        report::lower_traps(&mut function);
        self.check("schedule", &function)?;

        let frame_bytes = function.frame_bytes;
        let own_slots =
            (frame_bytes > target.local_bytes).then(|| Slots::with_frames(count, shared_bytes, frame_bytes));
        let Invocation { mut function, layout, shared_bytes } = self.place_shared(function, shape, own_slots)?;
        lower::offset_blocks(&mut function, target);
        graph::expand_switches(&mut function);
        passes::simplify(&mut function);
        let mut interface = lower::place_arguments(&mut function, target);
        interface.own_scratch_bytes = own_slots.map(Slots::buffer_bytes);
        interface.needs_subgroups = layout.has_warps;
        interface.uses_images = reachable_insts(&function).any(|inst| inst.op == Op::ImageTableLength);
        passes::close_loops(&mut function);
        self.check("lay_out", &function)?;

        let sizes = write::Sizes { invocations: layout.invocations, shared_bytes };
        let words = write::write(&function, &Structure::new(&function, None)?, target, &interface, sizes);
        Ok(Shader { words, interface })
    }

    /// Lays the threads out with their shared memory on the chip if it can be, and otherwise in the scratch buffer.
    fn place_shared(
        &self,
        mut function: Function,
        shape: BlockShape,
        own_slots: Option<Slots>,
    ) -> Result<Invocation, Refusal> {
        let (BlockShape { threads: block, shared_bytes }, target) = (shape, &self.target);
        let lay_out = |mut function: Function, shared_bytes| {
            lower::split_into_words(&mut function, target);
            threads::lay_out(function, block, shared_bytes, target)
        };
        let lacks_atomics = !target.has(Capabilities::SHARED_INT64_ATOMICS | Capabilities::EXPLICIT_SHARED_LAYOUT)
            && reachable_insts(&function).any(lower::is_wide_and_shared);
        if shared_bytes <= target.shared_bytes && !lacks_atomics && own_slots.is_none() {
            let invocation = lay_out(function.clone(), shared_bytes)?;
            if invocation.shared_bytes <= target.shared_bytes {
                return Ok(invocation);
            }
        }
        let slots = own_slots.unwrap_or(Slots::for_shared(block.iter().product()));
        lower::move_to_scratch(&mut function, slots, block, self.options.loop_limit);
        lower::lower_atomics(&mut function, target)?;
        lay_out(function, lower::BYTES_LEFT)
    }

    fn check(&self, pass: &'static str, function: &Function) -> Result<(), Refusal> {
        lower::check(pass, function, self.options)
    }
}

fn check_shared(bytes: u64) -> Result<(), Refusal> {
    match bytes <= lower::SLOT_BYTES.into() {
        true => Ok(()),
        false => Err(Refusal::BeyondLimit(format!(
            "it has {bytes} bytes of shared memory, but the most is {MAX_SHARED_BYTES}"
        ))),
    }
}
