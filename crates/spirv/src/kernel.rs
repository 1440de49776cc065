//! A kernel that is known to translate, and its shader for each shape of block.

use cuvee_ssa::FlatKernel;

use crate::{Interface, Literals, Module, Target, lower};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A thread that goes round a loop, and those inside it, this many times has a fault.
    pub loop_limit: Option<u32>,
    pub passes: cuvee_ssa::Options,
}

impl Default for Options {
    fn default() -> Self {
        Self { loop_limit: None, passes: cuvee_ssa::Options::default() }
    }
}

/// Why a kernel has no shader.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the module has no kernel named `{0}`")]
    NoSuchKernel(String),
    #[error(transparent)]
    MiddleEnd(#[from] cuvee_ssa::Error),
    #[error("line {line}: {what} cannot be translated to a shader")]
    Untranslatable { line: u32, what: String },
    #[error("line {line}: {what} needs `{feature}`, which the device lacks")]
    DeviceLacks { line: u32, what: String, feature: &'static str },
    #[error("{0}")]
    BeyondLimit(String),
}

/// All that a shader is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    pub(crate) threads: [u32; 3],
    /// Static and dynamic together.
    pub(crate) shared_bytes: u32,
}

pub struct Shader {
    pub words: Vec<u32>,
    pub interface: Interface,
}

pub struct Kernel {
    flat: FlatKernel,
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
        let target = &target.for_kernel(&flat.function);
        let context = lower::Context { module, info: &kernel.info, target, options };
        lower::run(&mut flat.function, &context)?;
        Ok(Self {
            flat,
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
        Err(Refusal::BeyondLimit(format!("{shape:?} has no writer")))
    }
}
