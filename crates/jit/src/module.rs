//! A loaded module, its kernels and its variables.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cuvee_ptx::{KernelInfo, Position, ir, syntax};

use crate::compile::compile;
use crate::lanes::LANES;
use crate::runtime::Program;
use crate::source::KernelSource;
use crate::variables::{Variable, Variables};
use crate::{CompileError, MAX_SHARED_BYTES, MemoryMap, Options, Vectors, compiler_thread};

/// An entry point. It keeps its module's code and variables alive, and is cheap to clone.
#[derive(Clone)]
pub struct Kernel {
    module: Arc<Loaded>,
    index: usize,
}

/// What a module's kernels share.
struct Loaded {
    ir: ir::Module,
    variables: Variables,
    options: Options,
    /// Each kernel's scalar code and its vector code, once a launch has needed them.
    programs: Vec<[OnceLock<Box<Compiled>>; 2]>,
}

type Compiled = Result<Program, CompileError>;

impl Kernel {
    pub(crate) fn source(&self) -> KernelSource<'_> {
        KernelSource { module: &self.module.ir, kernel: &self.module.ir.kernels[self.index] }
    }

    pub fn info(&self) -> &KernelInfo {
        self.source().info()
    }

    /// Whether its module was loaded [with the checker](Options::with_checker).
    pub fn has_checker(&self) -> bool {
        self.module.options.has_checker()
    }

    /// Says if the kernel uses something that cannot run here. This costs nothing, since it makes no code.
    pub fn check(&self) -> Result<(), CompileError> {
        self.source().kernel.refusal.clone().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// Makes the code for blocks of this shape now, so that the first launch need not.
    pub fn compile(&self, block: [u32; 3]) -> Result<(), CompileError> {
        self.program(block).map(drop)
    }

    pub(crate) fn program(&self, block: [u32; 3]) -> Result<&Program, CompileError> {
        let Loaded { variables, options, programs, .. } = &*self.module;
        // Vector code counts on each group of threads lying in one row of the block.
        let in_vectors = options.allows_vectors() && block[0].is_multiple_of(LANES as u32);
        let options = if in_vectors { *options } else { options.with_vectors(Vectors::Never) };
        let make = || Box::new(compiler_thread::run(|| compile(self.source(), variables, options)));
        programs[self.index][usize::from(in_vectors)].get_or_init(make).as_ref().as_ref().map_err(Clone::clone)
    }
}

/// The kernels and variables of one PTX module.
pub struct Module {
    loaded: Arc<Loaded>,
    kernels: HashMap<String, usize>,
    variables: HashMap<String, Variable>,
}

impl Module {
    /// Checks PTX text, which has no NUL at its end, and makes its variables. It needs no more than 1 MiB of stack.
    /// The variables are in `memory` until the module and all of its kernels are dropped.
    pub fn load(ptx: &str, options: Options, memory: &MemoryMap) -> Result<Self, CompileError> {
        compiler_thread::run(|| {
            require_ascii(ptx)?;
            let mut ir = cuvee_ptx::lower(&syntax::parse(ptx)?)?;
            ir.kernels.iter().try_for_each(|kernel| require_shared_fits(&ir, kernel))?;
            let variables = Variables::new(&mut ir, memory)?;
            // Of two variables with one name, the module's own comes first and wins over a function's.
            let named = ir.variables.iter().enumerate().rev();
            let named = named.filter_map(|(id, variable)| Some((variable.name.clone(), variables.get(id)?))).collect();
            let kernels = ir.kernels.iter().map(|kernel| kernel.info.name.clone()).zip(0..).collect();
            let programs = ir.kernels.iter().map(|_| Default::default()).collect();
            Ok(Self { loaded: Arc::new(Loaded { ir, variables, options, programs }), kernels, variables: named })
        })
    }

    /// In the order of the text.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = Kernel> {
        (0..self.loaded.ir.kernels.len()).map(|index| Kernel { module: self.loaded.clone(), index })
    }

    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        Some(Kernel { module: self.loaded.clone(), index: *self.kernels.get(name)? })
    }

    pub fn variable(&self, name: &str) -> Option<Variable> {
        self.variables.get(name).copied()
    }

    /// The number in the module's `.target`: 80 for `sm_80`.
    pub fn target(&self) -> u32 {
        self.loaded.ir.architecture
    }
}

/// NVIDIA's driver refuses other characters even in a comment, and a module that loads here should load there.
fn require_ascii(ptx: &str) -> Result<(), CompileError> {
    let Some(at) = ptx.bytes().position(|byte| !byte.is_ascii()) else { return Ok(()) };
    let line_start = ptx[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let position = Position { line: ptx[..at].matches('\n').count() as u32 + 1, column: (at - line_start) as u32 + 1 };
    let found = ptx[at..].chars().next().unwrap_or_default();
    Err(CompileError::Invalid(format!("{position}: PTX must be ASCII, but has {found:?}")))
}

fn require_shared_fits(module: &ir::Module, kernel: &ir::Kernel) -> Result<(), CompileError> {
    let (line, KernelInfo { name, shared_bytes, .. }) = (module.functions[kernel.function].line, &kernel.info);
    if *shared_bytes <= MAX_SHARED_BYTES.into() {
        return Ok(());
    }
    let message =
        format!("line {line}: `{name}` has {shared_bytes} bytes of shared memory, but the most is {MAX_SHARED_BYTES}");
    Err(CompileError::Invalid(message))
}
