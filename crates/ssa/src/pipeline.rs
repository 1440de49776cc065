//! The list of passes that makes a [`Program`].

use std::collections::BTreeMap;

use cuvee_ptx::Features;
use cuvee_ptx::graph::reverse_postorder;
use cuvee_ptx::ir::{self as ptx, FunctionId};
use cuvee_ptx::limits::{MAX_FRAME_BYTES, host_has};

use crate::{Function, MAX_OPERATIONS, Program, SharedLayout, expand, passes, translate, verify};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without it, only the passes that a back end cannot do without are run, and nothing is folded.
    pub optimize: bool,
    /// Runs the [verifier](crate::verify) after every pass.
    pub verify: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { optimize: true, verify: cfg!(debug_assertions) }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] cuvee_ptx::Error),
    #[error("it takes more than {MAX_OPERATIONS} operations")]
    TooLarge,
    #[error("the host has no memory for a kernel this large")]
    OutOfMemory,
    #[error("its `.local` variables, with those of what it calls, take more than {MAX_FRAME_BYTES} bytes")]
    FramesTooLarge,
    #[error("line {line}: the call of `{function}` may be recursive, and recursion is not supported")]
    Recursive { line: u32, function: String },
    #[error("internal error: the pass `{pass}` broke `{function}`: {complaint}")]
    Broken { pass: &'static str, function: String, complaint: String },
}

enum Pass {
    Each(fn(&mut Function)),
    Whole(fn(&mut Program)),
}

/// A generous estimate of the memory that compiling one PTX instruction takes.
const INSTRUCTION_BYTES: usize = 2048;

const REQUIRED: bool = true;
const OPTIONAL: bool = false;

type Passes = &'static [(&'static str, bool, Pass)];

const INTO_SSA: Passes = &[
    ("make_reducible", REQUIRED, Pass::Each(passes::make_reducible)),
    ("promote_variables", REQUIRED, Pass::Each(passes::promote_variables)),
];

const PASSES: Passes = &[
    ("exchange_rows", REQUIRED, Pass::Each(passes::exchange_rows)),
    ("inline_calls", OPTIONAL, Pass::Whole(passes::inline_calls)),
    ("simplify", OPTIONAL, Pass::Each(passes::simplify)),
    ("infer_spaces", OPTIONAL, Pass::Each(passes::infer_spaces)),
    ("expand_arithmetic", REQUIRED, Pass::Each(expand::for_cpu)),
    ("simplify", OPTIONAL, Pass::Each(passes::simplify)),
    ("relax_extremes", OPTIONAL, Pass::Each(passes::relax_extremes)),
    ("close_loops", REQUIRED, Pass::Each(passes::close_loops)),
];

impl Program {
    pub fn build(module: &ptx::Module, kernel: &ptx::Kernel, options: Options) -> Result<Self, Error> {
        Self::in_ssa(module, kernel, options)?.run(PASSES, options)
    }

    pub(crate) fn in_ssa(module: &ptx::Module, kernel: &ptx::Kernel, options: Options) -> Result<Self, Error> {
        let program = Self::translate(module, kernel, options)?;
        program.check("translate", options)?;
        program.run(INTO_SSA, options)
    }

    fn run(mut self, passes: Passes, options: Options) -> Result<Self, Error> {
        for (name, _, pass) in passes.iter().filter(|(_, is_required, _)| *is_required || options.optimize) {
            match pass {
                Pass::Each(run) => self.run_on_each(*run)?,
                Pass::Whole(run) => run(&mut self),
            }
            self.check(name, options)?;
        }
        Ok(self)
    }

    fn run_on_each(&mut self, pass: fn(&mut Function)) -> Result<(), Error> {
        let mut room = MAX_OPERATIONS.saturating_sub(self.functions.values().map(|it| it.insts.len()).sum());
        self.functions.values_mut().try_for_each(|function| {
            function.room = room;
            pass(function);
            room = std::mem::replace(&mut function.room, usize::MAX);
            if room == 0 { Err(Error::TooLarge) } else { Ok(()) }
        })
    }

    fn translate(module: &ptx::Module, kernel: &ptx::Kernel, options: Options) -> Result<Self, Error> {
        if let Some(refusal) = &kernel.refusal {
            return Err(refusal.clone().into());
        }
        let calls_indirectly = kernel.info.features.contains(Features::INDIRECT_CALLS);
        let indirect_targets = if calls_indirectly { module.address_taken.clone() } else { Vec::new() };
        let callees = |id: FunctionId| {
            let callee = |it: &ptx::Instruction| if let ptx::Op::Call(call) = &it.op { call.callee } else { None };
            module.functions[id].body.iter().filter_map(callee).collect()
        };
        let reached = reverse_postorder([kernel.function].into_iter().chain(indirect_targets.clone()), callees);
        let shared = SharedLayout::new(module, kernel, &reached);
        let instructions: usize = reached.iter().map(|&id| module.functions[id].body.len()).sum();
        if !host_has(instructions.min(MAX_OPERATIONS / 4) * INSTRUCTION_BYTES) {
            return Err(Error::OutOfMemory);
        }
        let (mut functions, mut room) = (BTreeMap::new(), MAX_OPERATIONS);
        for id in reached {
            let context = translate::Context { module, kernel: &kernel.info, shared: &shared, folds: options.optimize };
            let mut function = translate::function(context, &module.functions[id], room).ok_or(Error::TooLarge)?;
            room = std::mem::replace(&mut function.room, usize::MAX);
            functions.insert(id, function);
        }
        Ok(Self { functions, kernel: kernel.function, indirect_targets, shared })
    }

    fn check(&self, pass: &'static str, options: Options) -> Result<(), Error> {
        self.functions.values().filter(|_| options.verify).try_for_each(|function| {
            verify(function).map_err(|complaint| Error::Broken { pass, function: function.name.clone(), complaint })
        })
    }
}
